"""Hooks on SGLang's TokenizerManager, through which every route's requests pass."""

import copy
import json
import re
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass
from itertools import count
from typing import Any

import msgspec

from cacheledger.clock import now_ms
from cacheledger.core.controls import Controls
from cacheledger.engine.frontend.annotator import Annotator, HttpCall, TokenizedPrompt
from cacheledger.engine.frontend.token_offsets import Vocabulary
from cacheledger.engine.request_metadata import (
    ID_PARAM,
    METADATA_PARAM,
    RESERVED_PARAMS,
    SAMPLE_PARAM,
    RequestMetadata,
)
from cacheledger.engine.settings import EngineSettings
from cacheledger.transport.controls.receiver import ControlsReceiver
from cacheledger.transport.controls.signed_policy import SignedPolicy
from sglang_hooks.hook_registry import Hook

MANAGER = "sglang.srt.managers.tokenizer_manager.TokenizerManager"
_ANTHROPIC = "sglang.srt.entrypoints.anthropic.serving.AnthropicServing"
_MESSAGE_ID = re.compile(r"msg_[0-9a-f]{32}")
_ENGINE_ID = re.compile(r"[0-9a-f]{32}")
_SAMPLING = (
    "temperature",
    "top_p",
    "top_k",
    "min_p",
    "frequency_penalty",
    "presence_penalty",
    "repetition_penalty",
)


@dataclass
class _PendingRequest:
    """Kept on SGLang's request object, whose copies for n > 1 share it."""

    call: HttpCall
    samples: int
    params: dict[str, Any] | None = None
    sent: int = 0
    replica: int = 0
    id: str | None = None


class TokenizerHooks:
    def __init__(self, settings: EngineSettings) -> None:
        self._settings = settings
        self._receiver = ControlsReceiver(settings.home, settings.keys, self._controls_changed)
        self._signed = SignedPolicy(self._receiver.state)
        self._noter = self._make_noter(None)
        self._turns = count()

    def hooks(self) -> list[Hook]:
        return [
            Hook(f"{MANAGER}.init_tokenizer_and_processor", after=self.tokenizer_loaded),
            Hook(f"{MANAGER}._init_req_state", before=self.received),
            Hook(f"{MANAGER}._send_one_request", before=self.sending),
            Hook(f"{MANAGER}._send_batch_request", before=self.sending_batch),
            Hook(f"{_ANTHROPIC}._convert_response", result=_set_message_id),
            Hook(f"{_ANTHROPIC}._generate_anthropic_stream", result=_set_streamed_message_id),
        ]

    def tokenizer_loaded(self, manager: Any) -> None:
        """Only an HTTP process comes here."""
        if (tokenizer := manager.tokenizer) is not None:
            control = {*getattr(tokenizer, "added_tokens_decoder", ()), *tokenizer.all_special_ids}
            self._noter = self._make_noter(Vocabulary(tokenizer.get_vocab(), control))
        self._receiver.start()

    def _controls_changed(self, controls: Controls) -> None:
        """On the receiver's thread, so that no request waits for the policy to be parsed."""
        self._signed.at(now_ms())

    def _make_noter(self, vocabulary: Vocabulary | None) -> Annotator:
        return Annotator(self._settings, vocabulary, self._signed)

    def _check(self, manager: Any, call: HttpCall, objs: list[Any]) -> None:
        """Observing refuses nothing."""

    def _params(self, note: RequestMetadata) -> dict[str, Any]:
        return {METADATA_PARAM: msgspec.json.encode(note).decode()}

    def received(self, manager: Any, obj: Any, request: Any = None) -> None:
        if hasattr(obj, "cacheledger"):
            return
        now_us = time.time_ns() // 1000
        if request is None or not hasattr(request, "scope"):
            call = HttpCall(now_us)
        else:
            endpoint = getattr(request.scope.get("route"), "path", None)
            call = self._noter.read_call(endpoint, request.headers, _read_body(request), now_us)
        call.internal = _is_internal_request(manager, obj, call)
        samples = getattr(obj, "parallel_sample_num", 1)
        objs = [obj] if obj.is_single else [obj[index] for index in range(obj.batch_size)]
        self._check(manager, call, objs)
        for one in objs:
            one.cacheledger = _PendingRequest(call, samples)

    def sending_batch(self, manager: Any, tokenized_objs: list[Any]) -> None:
        for tokenized in tokenized_objs:
            _set_params(tokenized, {})
        for tokenized in tokenized_objs:
            self.sending(manager, tokenized)

    def sending(self, manager: Any, tokenized_obj: Any) -> None:
        _set_params(tokenized_obj, {})  # first, so that no fault below lets a caller's own note through
        if (state := manager.rid_to_state.get(tokenized_obj.rid)) is None:
            return
        pending: _PendingRequest = state.obj.cacheledger
        if pending.params is None:
            note = self._noter.note(pending.call, _read_prompt(state.obj, tokenized_obj, pending.samples))
            pending.params = self._params(note)
            pending.replica = next(self._turns)
        own = {ID_PARAM: _response_id(pending, state.obj), SAMPLE_PARAM: pending.sent}
        _set_params(tokenized_obj, pending.params | own)
        pending.sent += 1
        if (
            pending.samples > 1
            and tokenized_obj.routed_dp_rank is None
            and (replicas := _replica_count()) > 1
        ):
            # SGLang would deal the warm-up and the samples to different caches, where no one sees them all.
            tokenized_obj.routed_dp_rank = pending.replica % replicas


def _read_body(request: Any) -> dict[str, Any]:
    """Starlette keeps the body that the route has read."""
    body = getattr(request, "_json", None)
    if body is None and getattr(request, "_body", b"").lstrip().startswith(b"{"):
        body = json.loads(request._body)
    return body if isinstance(body, dict) else {}


def _is_internal_request(manager: Any, obj: Any, call: HttpCall) -> bool:
    """SGLang lets no caller use a health check's id. Its warm-up has no mark but its time and shape."""
    from sglang.srt.constants import is_health_check_request

    if obj.is_single and is_health_check_request(obj.rid):
        return True
    if manager.server_status.name != "Starting" or call.reading.status != "missing":
        return False
    sampling = call.body.get("sampling_params")
    return call.endpoint is None or (
        isinstance(sampling, dict)
        and sampling.get("temperature") == 0
        and sampling.get("max_new_tokens") in (1, 8)
    )


def _replica_count() -> int:
    from sglang.srt.runtime_context import get_parallel

    return int(get_parallel().num_dp_ranks)


def _read_prompt(obj: Any, tokenized: Any, samples: int) -> TokenizedPrompt:
    items = getattr(tokenized.mm_inputs, "mm_items", None) or ()
    media = sorted((item.offsets[0][0], item.offsets[-1][1]) for item in items if item.offsets)
    asked = obj.sampling_params if isinstance(obj.sampling_params, dict) else {}
    return TokenizedPrompt(
        tokenized.input_ids or (),
        obj.text if isinstance(obj.text, str) else None,
        media,
        (getattr(tokenized, "cache_salt", None), getattr(tokenized, "extra_key", None)),
        tokenized.lora_name,
        samples,
        {name: getattr(tokenized.sampling_params, name, None) for name in _SAMPLING},
        any(name in RESERVED_PARAMS for name in asked.get("custom_params") or ()),
    )


def _response_id(pending: _PendingRequest, obj: Any) -> str | None:
    """The id in the response: that of the first sample and, where prompts share a response, of the first."""
    if pending.samples > 1 and not pending.sent:
        return None
    call = pending.call
    pending.id = pending.id or obj.rid
    call.first_id = call.first_id or obj.rid
    if call.endpoint == "/v1/messages":
        return _message_id(obj.rid) or obj.rid
    return call.first_id if call.endpoint == "/v1/completions" and not obj.stream else pending.id


def _set_params(tokenized: Any, ours: dict[str, Any]) -> None:
    """Samples share their parameters, so these are replaced, never changed."""
    theirs = tokenized.sampling_params.custom_params or {}
    if ours or any(name in theirs for name in RESERVED_PARAMS):
        tokenized.sampling_params = copy.copy(tokenized.sampling_params)
        tokenized.sampling_params.custom_params = {
            k: v for k, v in theirs.items() if k not in RESERVED_PARAMS
        } | ours


def _message_id(rid: object) -> str | None:
    """/v1/messages makes up an id that the engine never sees. Ours has the same form, and is the engine's."""
    return f"msg_{rid}" if isinstance(rid, str) and _ENGINE_ID.fullmatch(rid) else None


def _set_message_id(message: Any, _serving: Any, response: Any) -> Any:
    message.id = _message_id(response.id) or message.id
    return message


async def _set_streamed_message_id(
    stream: Any, _serving: Any, adapted_request: Any, *_: Any, **__: Any
) -> AsyncIterator[Any]:
    try:
        async for event in stream:
            starts = isinstance(event, str) and event.startswith("event: message_start")
            name = _message_id(adapted_request.rid) if starts else None
            yield _MESSAGE_ID.sub(name, event, count=1) if name else event
    finally:
        await stream.aclose()
