"""Recorded traces: a reader for each format, and the replay that runs one through the ledger."""
