"""Hooks on SGLang's TokenizerManager, through which every route's requests pass."""

import copy
from dataclasses import dataclass
from itertools import count
from typing import Any

from cacheledger.engine.frontend.annotator import SAMPLING_PARAMETERS, HttpCall, TokenizedPrompt
from cacheledger.engine.frontend.request_processor import RequestProcessor
from cacheledger.engine.hooks import Hook
from cacheledger.engine.request_metadata import ID_PARAM, RESERVED_PARAMS, SAMPLE_PARAM, RequestMetadata
from sglang_hooks.frontend.internal_requests import InternalRequests
from sglang_hooks.frontend.message_ids import message_id, message_id_hooks
from sglang_hooks.frontend.workers import HttpWorkers

MANAGER = "sglang.srt.managers.tokenizer_manager.TokenizerManager"


@dataclass
class _PendingCall:
    """What the prompts of one HTTP call share."""

    call: HttpCall
    samples: int
    first_id: str | None = None


@dataclass
class _PendingRequest:
    """One prompt's state. It is kept on SGLang's request object, whose copies for n > 1 share it."""

    shared: _PendingCall
    params: dict[str, Any] | None = None
    sent: int = 0
    turn: int = 0
    id: str | None = None


class TokenizerHooks:
    """Attaches each request's metadata to its `sampling_params.custom_params`."""

    def __init__(self, processor: RequestProcessor) -> None:
        self._processor = processor
        self._turns = count()
        self._workers = HttpWorkers()
        self._internal = InternalRequests(self._workers)

    def hooks(self) -> list[Hook]:
        return [
            Hook(f"{MANAGER}.init_tokenizer_and_processor", after=self._on_tokenizer_loaded, at_startup=True),
            Hook(f"{MANAGER}._init_req_state", before=self._on_received),
            Hook(f"{MANAGER}._send_one_request", before=self._on_send),
            Hook(f"{MANAGER}._send_batch_request", before=self._on_send_batch),
            *message_id_hooks(),
            *self._workers.hooks(),
            *self._internal.hooks(),
        ]

    def _on_tokenizer_loaded(self, manager: Any) -> None:
        """Runs only in an HTTP process, so no scheduler follows the controls."""
        self._processor.start(manager.tokenizer)

    def _on_received(self, manager: Any, obj: Any, request: Any = None) -> None:
        if hasattr(obj, "cacheledger"):
            return
        call = self._processor.read_request(request)
        call.pretokenized = call.body.get("input_ids") is not None
        call.internal = self._internal.includes(manager, obj, call)
        shared = _PendingCall(call, getattr(obj, "parallel_sample_num", 1))
        inputs = [obj] if obj.is_single else [obj[index] for index in range(obj.batch_size)]
        self._validate(manager, call, inputs)
        for each in inputs:
            each.cacheledger = _PendingRequest(shared)

    def _validate(self, manager: Any, call: HttpCall, inputs: list[Any]) -> None:
        """Raises RequestRefused for a call that must not be served. Observe mode refuses nothing."""

    def _annotate(self, call: HttpCall, prompt: TokenizedPrompt) -> RequestMetadata:
        return self._processor.annotator.annotate(call, prompt)

    def _on_send_batch(self, manager: Any, tokenized_objs: list[Any]) -> None:
        for tokenized in tokenized_objs:
            _set_params(tokenized, {})
        for tokenized in tokenized_objs:
            self._on_send(manager, tokenized)

    def _on_send(self, manager: Any, tokenized_obj: Any) -> None:
        _set_params(tokenized_obj, {})  # First, so that no fault below lets a caller's own metadata through.
        state = manager.rid_to_state.get(tokenized_obj.rid)
        if state is None:
            return
        pending: _PendingRequest = state.obj.cacheledger
        samples = pending.shared.samples
        if pending.params is None:
            prompt = _read_prompt(state.obj, tokenized_obj, samples)
            pending.params = self._annotate(pending.shared.call, prompt).to_params()
            pending.turn = next(self._turns)
        own = {ID_PARAM: _response_id(pending, state.obj), SAMPLE_PARAM: pending.sent}
        _set_params(tokenized_obj, pending.params | own)
        pending.sent += 1
        if samples > 1 and tokenized_obj.routed_dp_rank is None and _replica_count() > 1:
            # SGLang would spread the warm-up and the samples over replicas, so no tracker would see them all.
            tokenized_obj.routed_dp_rank = pending.turn % _replica_count()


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
        {name: getattr(tokenized, name, None) for name in ("cache_salt", "extra_key")},
        obj.lora_path,
        samples,
        {name: getattr(tokenized.sampling_params, name, None) for name in SAMPLING_PARAMETERS},
        any(name in RESERVED_PARAMS for name in asked.get("custom_params") or ()),
    )


def _response_id(pending: _PendingRequest, obj: Any) -> str | None:
    """Returns the id that the caller sees: the first sample's, or the first prompt's in a shared response."""
    if pending.shared.samples > 1 and not pending.sent:
        return None
    shared, call = pending.shared, pending.shared.call
    pending.id = pending.id or obj.rid
    shared.first_id = shared.first_id or obj.rid
    if call.endpoint == "/v1/messages":
        return message_id(obj.rid) or obj.rid
    return shared.first_id if call.endpoint == "/v1/completions" and not obj.stream else pending.id


def _set_params(tokenized: Any, ours: dict[str, Any]) -> None:
    """Sets our parameters, and removes any that the caller set. It copies them, since samples share them."""
    theirs = tokenized.sampling_params.custom_params or {}
    if ours or any(name in theirs for name in RESERVED_PARAMS):
        tokenized.sampling_params = copy.copy(tokenized.sampling_params)
        kept = {name: value for name, value in theirs.items() if name not in RESERVED_PARAMS}
        tokenized.sampling_params.custom_params = kept | ours
