"""The consumer: reads engines' events from Kafka or the spool, and writes them to the ledger."""
