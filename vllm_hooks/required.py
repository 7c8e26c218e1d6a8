"""`vllm serve --middleware vllm_hooks.required.RequirePlugin` starts only if the plugin is enforcing.

vLLM logs a plugin that is missing, excluded or broken, and serves on. But a missing middleware stops it.
"""

from typing import Any

from cacheledger.engine.faults import refuse_to_start
from vllm_hooks import plugin


class _PassThrough:
    def __init__(self, app: Any) -> None:
        self._app = app

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        await self._app(scope, receive, send)


def __getattr__(name: str) -> type:
    """Checks as vLLM looks the name up. A middleware is built later, where an error would only be logged."""
    if name != "RequirePlugin":
        raise AttributeError(name)
    if plugin.installed_mode != "enforce":
        refuse_to_start(
            "RequirePlugin: the plugin is not enforcing in this server",
            "Set CACHELEDGER_MODE=enforce, name cacheledger in any VLLM_PLUGINS, and see any error above.",
        )
    return _PassThrough
