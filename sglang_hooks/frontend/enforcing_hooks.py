"""The additional hooks on SGLang's HTTP process in enforce mode."""

import asyncio
from typing import Any

from cacheledger.core.events import Tier
from cacheledger.engine.frontend.annotator import HttpCall
from cacheledger.engine.frontend.refusals import mark_admitted, refuse
from cacheledger.engine.frontend.request_processor import (
    EnforcingRequestProcessor,
    require_known_tokens,
    require_readable_headers,
)
from cacheledger.engine.hooks import Hook
from sglang_hooks.frontend.error_responses import install_refusal_middleware
from sglang_hooks.frontend.hooks import MANAGER, TokenizerHooks
from sglang_hooks.rpc import to_rpc_request

_SERVING = "sglang.srt.entrypoints.openai.serving_base.OpenAIServingBase"
_WEIGHT_UPDATES = frozenset(
    {
        "UpdateWeightFromDiskReqInput",
        "UpdateWeightsFromDistributedReqInput",
        "UpdateWeightsFromTensorReqInput",
        "UpdateWeightsFromIPCReqInput",
        "UpdateWeightVersionReqInput",
        "EndWeightUpdateReqInput",
        "PluginWeightUpdateReqInput",
    }
)


class EnforcingTokenizerHooks(TokenizerHooks):
    _processor: EnforcingRequestProcessor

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
            Hook(f"{MANAGER}.attach_hicache_storage", before=_refuse_storage_tier),
            Hook(f"{MANAGER}.update_cache_linker", before=_refuse_storage_tier),
        ]

    def _on_tokenizer_loaded(self, manager: Any) -> None:
        tiers: tuple[Tier, ...] = ("device",)
        if manager.config_value("enable_hierarchical_cache"):
            tiers += ("host",)
        self._processor.describe_engine(str(manager.config_value("served_model_name")), tiers)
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

    def _on_dispatch(self, _manager: Any, obj: Any) -> None:
        """Requests and weight updates share one ordered channel, so all later requests get the new key."""
        if type(obj).__name__ in _WEIGHT_UPDATES:
            version = getattr(obj, "new_version", None) or getattr(obj, "weight_version", None)
            self._processor.record_weight_update(version)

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


def _refuse_storage_tier(*_: Any, **__: Any) -> None:
    raise refuse(
        400, "enforce mode does not support a storage tier, which builds keys from the prompt's own tokens"
    )
