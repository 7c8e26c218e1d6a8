"""An import path of version 0.1.0. New code imports from `cacheledger.clock`."""

from cacheledger.clock import now_ms

__all__ = ["now_ms"]
