"""The additional hooks on vLLM's HTTP process in enforce mode."""

import asyncio
import secrets
from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import Any

from cacheledger.engine.faults import RequestRefused, refuse_to_start
from cacheledger.engine.frontend.annotator import HttpCall
from cacheledger.engine.frontend.refusals import (
    RefusalMiddleware,
    add_innermost_middleware,
    mark_admitted,
    openai_error_response,
    refuse,
)
from cacheledger.engine.frontend.request_processor import EnforcingRequestProcessor, require_readable_headers
from cacheledger.engine.hooks import Hook
from cacheledger.engine.messages import PipeMessage, encode_message
from vllm_hooks import core_calls
from vllm_hooks.frontend.bodies import names_media
from vllm_hooks.frontend.hooks import ENGINE, FrontendHooks
from vllm_hooks.scheduler.contract import model_name, reuse_key
from vllm_hooks.unsupported_settings import cache_tiers

_WEIGHT_UPDATES = ("update_weights", "finish_weight_update")


class EnforcingFrontendHooks(FrontendHooks):
    _processor: EnforcingRequestProcessor
    _cores_enforce = False

    def hooks(self) -> list[Hook]:
        return [
            *super().hooks(),
            # A server asks this before it listens, and again for each request.
            Hook(f"{ENGINE}.get_supported_tasks", around=self._after_checking_cores),
            *(Hook(f"{ENGINE}.{name}", before=self._on_weight_update) for name in _WEIGHT_UPDATES),
            Hook(f"{ENGINE}.collective_rpc", before=self._on_rpc),
        ]

    def _on_engine_built(self, engine: Any, *_: Any, **__: Any) -> None:
        config = engine.vllm_config
        self._processor.describe_engine(model_name(config), cache_tiers(config), reuse_key(config))
        super()._on_engine_built(engine)

    def _add_middleware(self, app: Any) -> None:
        add_innermost_middleware(app, RefusalMiddleware, _error_response)

    async def _after_checking_cores(self, original: Callable[[Any], Awaitable[Any]], engine: Any) -> Any:
        """A core may run on another host, where the plugin is missing, or with a scheduler of its own."""
        if not self._cores_enforce:
            try:
                modes = await engine.engine_core.call_utility_all_async(core_calls.MODE)
            except Exception:
                modes = [None]
            if set(modes) != {"enforce"}:
                refuse_to_start("an engine core is not enforcing; give it the plugin and the same variables")
            self._cores_enforce = True
            client = engine.engine_core

            def relay(message: PipeMessage) -> None:
                recorder = client.engine_ranks_managed[0]  # A server may reach only some of the replicas.
                core_calls.call_every_core(engine, core_calls.RELAY, encode_message(message), recorder)

            self._processor.relay.connect(asyncio.get_running_loop(), relay, client.client_count)
        return await original(engine)

    def _on_received(self, _engine: Any, request_id: str, prompt: Any, *_: Any, **__: Any) -> None:
        if isinstance(prompt, AsyncGenerator):
            raise refuse(400, "streamed input joins prompts where enforce mode cannot scope them")
        super()._on_received(_engine, request_id, prompt)

    def _on_tokenized(self, request: Any) -> None:
        try:
            super()._on_tokenized(request)
        finally:
            mark_admitted()

    def _validate(self, call: HttpCall, request: Any) -> None:
        require_readable_headers(call)
        if request.block_hashes is not None:
            raise refuse(400, "precomputed block hashes would bypass the isolation of the cache")
        if request.mm_features and names_media(call):
            raise refuse(
                400, "a media uuid or hash is a cache key that any other caller could name; leave it out"
            )

    def _on_weight_update(self, *_: Any, **__: Any) -> None:
        self._processor.record_weight_update(None, secrets.token_hex(8))

    def _on_rpc(self, _engine: Any, method: object, *_: Any, **__: Any) -> None:
        if isinstance(method, str) and "weights" in method:
            self._on_weight_update()


async def _error_response(scope: dict[str, Any], refusal: RequestRefused) -> Any:
    if getattr(scope.get("route"), "path", "") != "/v1/messages":
        return await openai_error_response(scope, refusal)
    from vllm.entrypoints.anthropic.api_router import translate_error_response
    from vllm.entrypoints.serve.engine.protocol import ErrorInfo, ErrorResponse

    error = ErrorInfo(message=str(refusal), type="", code=refusal.status_code)
    return translate_error_response(ErrorResponse(error=error))
