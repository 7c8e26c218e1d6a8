"""An import path of version 0.1.0. New code imports from `cacheledger.core.context`."""

from cacheledger.core.context import CONTEXT_HEADER, Context, sign_context

__all__ = ["CONTEXT_HEADER", "Context", "sign_context"]
