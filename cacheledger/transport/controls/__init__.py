"""The signed controls' way to the engines: a compacted Kafka topic, or files when embedded."""
