"""Services for an auditor: verification, proofs, evidence packs and deposited checkpoints."""
