"""The additional hooks on SGLang's HTTP process in enforce mode."""

import asyncio
from typing import Any

from cacheledger.core.events import Tier
from cacheledger.engine.frontend.annotator import HttpCall, TokenizedPrompt
from cacheledger.engine.frontend.refusals import mark_admitted, refuse
from cacheledger.engine.frontend.request_processor import (
    EnforcingRequestProcessor,
    require_known_tokens,
    require_readable_headers,
)
from cacheledger.engine.hooks import Hook
from cacheledger.engine.request_metadata import RequestMetadata
from sglang_hooks.frontend.error_responses import install_refusal_middleware
from sglang_hooks.frontend.hooks import MANAGER, TokenizerHooks
from sglang_hooks.frontend.weight_updates import is_weight_update, new_weight_version
from sglang_hooks.rpc import to_rpc_request
from sglang_hooks.versions import installed_sglang

_SERVING = "sglang.srt.entrypoints.openai.serving_base.OpenAIServingBase"
_REUSE_KEY_SETTINGS = ("model_path", "revision", "weight_version", "quantization", "kv_cache_dtype")
"""A storage tier outlives the engine and may be shared, so every key depends on these."""


class EnforcingTokenizerHooks(TokenizerHooks):
    _processor: EnforcingRequestProcessor
    _storage_backend: str | None = None

    def hooks(self) -> list[Hook]:
        return [
            *super().hooks(),
            # A server builds its routes in its event loop, before any request. An offline engine has no
            # routes, and makes its loop at the first request.
            Hook(f"{_SERVING}.__init__", after=self._on_route_built, at_startup=True),
            Hook(f"{MANAGER}.auto_create_handle_loop", after=self._on_loop_created),
            Hook(
                "fastapi.applications.FastAPI.build_middleware_stack",
                before=install_refusal_middleware,
                at_startup=True,
            ),
            Hook(f"{MANAGER}._dispatch_to_scheduler", before=self._on_dispatch),
            Hook(f"{MANAGER}.attach_hicache_storage", before=self._on_storage_attach),
            *(Hook(f"{MANAGER}.{name}", before=_refuse_linker) for name in installed_sglang().linker_methods),
        ]

    def _on_tokenizer_loaded(self, manager: Any) -> None:
        tiers: tuple[Tier, ...] = ("device",)
        if manager.config_value("enable_hierarchical_cache"):
            tiers += ("host",)
        self._storage_backend = manager.config_value("hicache_storage_backend")
        if self._storage_backend:
            tiers += ("storage",)
        reuse_key = {name: str(manager.config_value(name)) for name in _REUSE_KEY_SETTINGS}
        self._processor.describe_engine(str(manager.config_value("served_model_name")), tiers, reuse_key)
        super()._on_tokenizer_loaded(manager)

    def _validate(self, manager: Any, call: HttpCall, inputs: list[Any]) -> None:
        require_readable_headers(call)
        for each in inputs:
            if getattr(each, "session_params", None):
                raise refuse(400, "session_params joins prompts where enforce mode cannot scope them")
            require_known_tokens(each.input_ids, manager.model_config.token_id_vocab_size)

    def _on_send(self, manager: Any, tokenized_obj: Any) -> None:
        try:
            super()._on_send(manager, tokenized_obj)
        finally:
            mark_admitted()

    def _annotate(self, call: HttpCall, prompt: TokenizedPrompt) -> RequestMetadata:
        for version in self._workers.new_weight_versions():
            self._processor.record_weight_update(version, self._workers.run_id)
        return super()._annotate(call, prompt)

    def _on_dispatch(self, _manager: Any, obj: Any) -> None:
        """Requests and weight updates share one ordered channel, so all later requests get the new key."""
        if is_weight_update(obj) and not self._workers.several:
            self._processor.record_weight_update(new_weight_version(obj), self._workers.run_id)

    def _on_storage_attach(self, _manager: Any, hicache_storage_backend: str, *_: Any, **__: Any) -> None:
        """State that is already cached was never checked against a tier that the engine started without."""
        if hicache_storage_backend != self._storage_backend:
            raise refuse(
                400,
                "enforce mode does not support a storage tier that the engine did not start with; "
                "restart it with --hicache-storage-backend",
            )

    def _on_route_built(self, serving: Any, *_: Any, **__: Any) -> None:
        self._connect_relay(serving.tokenizer_manager, asyncio._get_running_loop())

    def _on_loop_created(self, manager: Any) -> None:
        self._connect_relay(manager, manager.event_loop)

    def _connect_relay(self, manager: Any, loop: asyncio.AbstractEventLoop | None) -> None:
        from sglang.srt.runtime_context import get_serving

        if loop is not None:
            self._processor.relay.connect(
                loop,
                lambda message: manager._dispatch_to_scheduler(to_rpc_request(message)),
                get_serving().tokenizer_worker_num,
            )


def _refuse_linker(*_: Any, **__: Any) -> None:
    raise refuse(400, "enforce mode does not support a cache linker, which finds state by a path of its own")
