"""Carries the signed controls to the engines: by a compacted Kafka topic, or by files when embedded."""
