"""Everything that carries events to the ledger: tracking, transports, the consumer and importers."""
