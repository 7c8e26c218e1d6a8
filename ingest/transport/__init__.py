"""Carries records, as bytes, from engines to the consumer: a disk spool, and Kafka."""
