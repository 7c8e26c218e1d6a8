"""Reads Anthropic's messages, stream events and batch results. `input_tokens` excludes cache tokens."""

from typing import Annotated

import msgspec
from msgspec import Meta, Raw, Struct

from ingest.importers.usage.counts import field_names, settle_total
from ingest.importers.usage.records import ModelCall, Text, Tokens, UsageLine, UsageRecord

MAX_ITERATIONS = 1000
_EVENTS_WITHOUT_USAGE = {"ping", "content_block_delta", "content_block_stop", "message_stop"}
_UNBILLED_CATEGORIES = (None, "cyber", "cryptanalysis", "general_harms")
"""The categories in which a refusal that comes before any output is not billed."""


class _CacheCreation(Struct, gc=False):
    ephemeral_5m_input_tokens: Tokens | None = None
    ephemeral_1h_input_tokens: Tokens | None = None


class _ServerToolUse(Struct, gc=False):
    web_search_requests: Tokens | None = None


class _AnthropicUsage(Struct, gc=False):
    input_tokens: Tokens | None = None
    output_tokens: Tokens | None = None
    cache_read_input_tokens: Tokens | None = None
    cache_creation_input_tokens: Tokens | None = None
    cache_creation: _CacheCreation | None = None
    server_tool_use: _ServerToolUse | None = None
    service_tier: Text | None = None
    speed: Text | None = None
    inference_geo: Text | None = None
    iterations: "Annotated[list[_AnthropicUsage], Meta(max_length=MAX_ITERATIONS)] | None" = None
    type: str | None = None
    model: Text | None = None
    input_tokens_details: object = None
    total_tokens: Tokens | None = None


class _RefusalDetails(Struct, gc=False):
    category: str | None = None


class _MessageDelta(Struct, gc=False):
    stop_reason: str | None = None
    stop_details: _RefusalDetails | None = None


class _ContentBlock(Struct, gc=False):
    type: str | None = None
    trigger: _RefusalDetails | None = None


class _AnthropicBody(UsageLine, gc=False):
    type: str | None = None
    usage: _AnthropicUsage | None = None
    message: "_AnthropicBody | None" = None
    result: "_AnthropicBody | None" = None
    delta: _MessageDelta | None = None
    stop_reason: str | None = None
    stop_details: _RefusalDetails | None = None
    content_block: _ContentBlock | None = None
    content: Raw = Raw(b"null")
    """Read only after a fallback, for the category of each refusal."""


COUNTS = field_names(_AnthropicUsage, _CacheCreation, _ServerToolUse)
_decode = msgspec.json.Decoder(_AnthropicBody, strict=False).decode
_decode_content = msgspec.json.Decoder(list[_ContentBlock] | str | None).decode


class AnthropicReader:
    """Reads lines in order. A stream's later events have no id, so they join the last `message_start`."""

    def __init__(self) -> None:
        self._open_stream: tuple[str, _AnthropicUsage] | None = None
        self._fallbacks: list[_ContentBlock] = []

    def __call__(self, text: str | bytes) -> UsageRecord | None:
        body = _decode(text)
        if body.type in _EVENTS_WITHOUT_USAGE:
            return None
        if body.type == "content_block_start":
            if body.content_block and body.content_block.type == "fallback":
                self._fallbacks.append(body.content_block)
                del self._fallbacks[MAX_ITERATIONS:]
            return None
        if body.type == "message_delta":
            return self._read_delta(body)
        message = (body.result or body).message or body
        if message.usage is None:
            failed = body.result and body.result.type in ("errored", "canceled", "cancelled", "expired")
            return UsageRecord(None, []) if failed else body.failed_record("`usage`")
        content = _decode_content(message.content) if _used_fallback(message.usage) else None
        fallbacks = [each for each in content if each.type == "fallback"] if isinstance(content, list) else []
        record = message.apply_to(_build_record(message.usage, message, fallbacks))
        if message is not body:
            body.apply_to(record)
        if body.result:
            record.tier = "batch"
        if body.type == "message_start":
            if record.id is None:
                raise ValueError("its `message_start` has no `id`")
            record.streamed, self._open_stream = True, (record.id, message.usage)
            self._fallbacks = []
        return record

    def _read_delta(self, body: _AnthropicBody) -> UsageRecord:
        if self._open_stream is None:
            raise ValueError("its `message_delta` follows no open `message_start`; keep each stream together")
        name, usage = self._open_stream
        for field in _AnthropicUsage.__struct_fields__ if body.usage else ():
            later = getattr(body.usage, field)
            if later or getattr(usage, field) is None:  # Counts are cumulative, and some servers repeat 0.
                setattr(usage, field, later)
        if (
            body.usage
            and body.usage.output_tokens == 0
            and body.delta
            and body.delta.stop_reason == "refusal"
        ):
            usage.output_tokens = 0
        record = _build_record(usage, body.delta, self._fallbacks)
        record.id, record.streamed = name, not (body.delta and body.delta.stop_reason)
        if not record.streamed:
            self._open_stream = None
        return body.apply_to(record)


def _build_record(
    usage: _AnthropicUsage, end: _AnthropicBody | _MessageDelta | None, fallbacks: list[_ContentBlock]
) -> UsageRecord:
    if usage.input_tokens_details:
        raise ValueError("its usage has OpenAI's `input_tokens_details`; check the chosen format")
    # The top-level counts cover the turns of the model that answered, and no other iteration.
    calls = _fallback_calls(usage, fallbacks) if _used_fallback(usage) else [_build_call(usage)]
    if end and end.stop_reason == "refusal":
        _mark_unbilled([call for call in calls if call.model == calls[0].model], end.stop_details)
    uncached = calls[0].cached == calls[0].written == 0
    if usage.iterations:
        calls += [
            _build_call(each) for each in usage.iterations if each.type in ("compaction", "advisor_message")
        ]
        uncached = all(call.cached == call.written == 0 for call in calls)
    tier = usage.speed if usage.speed == "fast" else usage.service_tier
    region = None if usage.inference_geo == "not_available" else usage.inference_geo
    return UsageRecord(None, calls, None, None, tier, region, 0 if uncached else None)


def _used_fallback(usage: _AnthropicUsage) -> bool:
    return any(each.type == "fallback_message" for each in usage.iterations) if usage.iterations else False


def _fallback_calls(usage: _AnthropicUsage, fallbacks: list[_ContentBlock]) -> list[ModelCall]:
    """Returns the answering model's calls, then those of each that declined and left a `fallback` block."""
    turns = [
        _build_call(each) for each in usage.iterations or () if each.type in ("message", "fallback_message")
    ]
    by_model: dict[str | None, list[ModelCall]] = {}
    for turn in turns:
        by_model.setdefault(turn.model, []).append(turn)
    answered = by_model.pop(turns[-1].model)
    if usage.server_tool_use:
        answered[-1].searches = usage.server_tool_use.web_search_requests or 0
    for declined, block in zip(by_model.values(), fallbacks, strict=False):
        _mark_unbilled(declined, block.trigger)
    return [*answered, *(turn for declined in by_model.values() for turn in declined)]


def _mark_unbilled(attempt: list[ModelCall], refusal: _RefusalDetails | None) -> None:
    """Marks the calls of a free refusal. A refusal whose details were not saved counts as billed."""
    if refusal and refusal.category in _UNBILLED_CATEGORIES and not any(call.output for call in attempt):
        for call in attempt:
            call.unbilled = True


def _build_call(usage: _AnthropicUsage) -> ModelCall:
    if usage.input_tokens is None or usage.output_tokens is None:
        raise ValueError("its usage lacks `input_tokens` or `output_tokens`; check the chosen format")
    cached, written, lifetimes = usage.cache_read_input_tokens, usage.cache_creation_input_tokens, None
    if split := usage.cache_creation:
        short, long = split.ephemeral_5m_input_tokens or 0, split.ephemeral_1h_input_tokens or 0
        lifetimes = {"5m": short, "1h": long} if short or long else None
        written = short + long if written is None else written
    searches = usage.server_tool_use.web_search_requests if usage.server_tool_use else 0
    prompt = usage.input_tokens + (cached or 0) + (written or 0)
    call = ModelCall(
        prompt, cached, written, usage.output_tokens, lifetimes, None, searches or 0, usage.model
    )
    if usage.total_tokens and usage.total_tokens != usage.input_tokens + usage.output_tokens:
        settle_total(call, usage.total_tokens)
    return call
