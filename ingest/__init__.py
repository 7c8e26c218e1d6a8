"""What brings data into the ledger: the consumer of engines' events, and the importers of files."""
