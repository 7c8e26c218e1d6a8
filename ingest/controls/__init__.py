"""The signed controls' way from the ledger to its engines: a compacted Kafka topic, or files when embedded."""
