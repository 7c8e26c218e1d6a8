"""cacheledger records whose cached state served whom, where it was held, and who pays.

This module exports the client for applications and gateways. Each name is imported on first use, so that the
command starts quickly.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cacheledger.client.application import Application
    from cacheledger.client.conversation import Conversation
    from cacheledger.client.hygiene import Hygiene, Selection
    from cacheledger.client.preview import Decision
    from cacheledger.client.segments import Prompt, Segment
    from cacheledger.core.context import Context, Label
    from cacheledger.core.errors import BadInput, Unavailable

__all__ = [
    "Application",
    "BadInput",
    "Context",
    "Conversation",
    "Decision",
    "Hygiene",
    "Label",
    "Prompt",
    "Segment",
    "Selection",
    "Unavailable",
]

_MODULES = {
    "Application": "cacheledger.client.application",
    "BadInput": "cacheledger.core.errors",
    "Context": "cacheledger.core.context",
    "Conversation": "cacheledger.client.conversation",
    "Decision": "cacheledger.client.preview",
    "Hygiene": "cacheledger.client.hygiene",
    "Label": "cacheledger.core.context",
    "Prompt": "cacheledger.client.segments",
    "Segment": "cacheledger.client.segments",
    "Selection": "cacheledger.client.hygiene",
    "Unavailable": "cacheledger.core.errors",
}

if not TYPE_CHECKING:  # so that a type checker still rejects a misspelt name

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module 'cacheledger' has no attribute {name!r}")
        return getattr(import_module(_MODULES[name]), name)
