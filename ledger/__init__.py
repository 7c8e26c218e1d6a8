"""The ledger: a pure core, the store that keeps it, and the reports that read it."""
