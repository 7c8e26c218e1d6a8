"""An import path of version 0.1.0. New code imports from `cacheledger.home`."""

from cacheledger.home import Home

__all__ = ["Home"]
