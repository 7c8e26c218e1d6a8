"""An import path of version 0.1.0. New code imports from `ingest.consumer.pipeline`."""

from ingest.consumer.pipeline import drain_spool

__all__ = ["drain_spool"]
