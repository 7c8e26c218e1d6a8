"""What leaves the ledger for an auditor: evidence packs, and checkpoints deposited elsewhere."""
