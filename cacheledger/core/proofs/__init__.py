"""Merkle trees (RFC 6962) and signed checkpoints (C2SP). A verifier here needs no store."""
