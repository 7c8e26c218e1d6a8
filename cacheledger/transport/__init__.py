"""Moves data between engines and the ledger: events through the spool and Kafka, and controls back."""
