"""Tells the server's own warm-ups and health checks, which are no tenant's, from callers' requests."""

from collections.abc import Awaitable, Callable
from typing import Any

from cacheledger.engine.frontend.annotator import HttpCall
from cacheledger.engine.hooks import Hook
from sglang_hooks.frontend.workers import HttpWorkers


class InternalRequests:
    def __init__(self, workers: HttpWorkers) -> None:
        self._workers = workers
        self._in_custom_warmup = False

    def hooks(self) -> list[Hook]:
        return [Hook("sglang.srt.entrypoints.warmup.execute_warmups", around=self._run_custom_warmups)]

    def includes(self, manager: Any, obj: Any, call: HttpCall) -> bool:
        """An offline `Engine` has no warm-up or health check, though its status stays at "Starting"."""
        from sglang.srt.constants import HEALTH_CHECK_RID_PREFIX

        if self._in_custom_warmup:
            return True
        if call.endpoint is None:
            return False
        if call.endpoint in ("/health", "/health_generate"):
            return bool(obj.is_single and obj.rid.startswith(HEALTH_CHECK_RID_PREFIX))
        sampling = call.body.get("sampling_params")
        return (
            call.identity.status == "missing"
            and isinstance(sampling, dict)
            and sampling.get("temperature") == 0
            and sampling.get("max_new_tokens") in (1, 8)
            and (manager.server_status.name == "Starting" or self._workers.any_warming_up())
        )

    async def _run_custom_warmups(self, original: Callable[..., Awaitable[None]], *args: Any) -> None:
        """Those of --warmups. The process accepts no HTTP request until they have ended."""
        self._in_custom_warmup = True
        try:
            await original(*args)
        finally:
            self._in_custom_warmup = False
