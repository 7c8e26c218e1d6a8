"""Anthropic's messages, stream events and batch results. `input_tokens` leaves out the cache's."""

from typing import Annotated

import msgspec
from msgspec import Meta, Raw, Struct

from ingest.usage.records import Call, Line, Record, Text, Tokens

MAX_ITERATIONS = 1000
_SILENT = {"ping", "content_block_delta", "content_block_stop", "message_stop"}
_UNBILLED = (None, "cyber", "cryptanalysis", "general_harms")
"""The categories in which a refusal before any output costs nothing."""


class _Lifetimes(Struct, gc=False):
    ephemeral_5m_input_tokens: Tokens | None = None
    ephemeral_1h_input_tokens: Tokens | None = None


class _Tools(Struct, gc=False):
    web_search_requests: Tokens | None = None


class _Usage(Struct, gc=False):
    input_tokens: Tokens | None = None
    output_tokens: Tokens | None = None
    cache_read_input_tokens: Tokens | None = None
    cache_creation_input_tokens: Tokens | None = None
    cache_creation: _Lifetimes | None = None
    server_tool_use: _Tools | None = None
    service_tier: Text | None = None
    speed: Text | None = None
    inference_geo: Text | None = None
    iterations: "Annotated[list[_Usage], Meta(max_length=MAX_ITERATIONS)] | None" = None
    type: str | None = None
    model: Text | None = None
    input_tokens_details: object = None


class _Refusal(Struct, gc=False):
    category: str | None = None


class _Delta(Struct, gc=False):
    stop_reason: str | None = None
    stop_details: _Refusal | None = None


class _Block(Struct, gc=False):
    type: str | None = None
    trigger: _Refusal | None = None


class _Body(Line, gc=False):
    type: str | None = None
    usage: _Usage | None = None
    message: "_Body | None" = None
    result: "_Body | None" = None
    delta: _Delta | None = None
    stop_reason: str | None = None
    stop_details: _Refusal | None = None
    content_block: _Block | None = None
    content: Raw = Raw(b"null")
    """Read only after a fallback, for the category of each refusal."""


_decode = msgspec.json.Decoder(_Body, strict=False).decode
_decode_content = msgspec.json.Decoder(list[_Block] | str | None).decode


class Reader:
    """A stream's later events carry no id, so they belong to the last `message_start`."""

    def __init__(self) -> None:
        self._open: tuple[str, _Usage] | None = None
        self._fallbacks: list[_Block] = []

    def __call__(self, text: str | bytes) -> Record | None:
        body = _decode(text)
        if body.type in _SILENT:
            return None
        if body.type == "content_block_start":
            if body.content_block and body.content_block.type == "fallback":
                self._fallbacks.append(body.content_block)
                del self._fallbacks[MAX_ITERATIONS:]
            return None
        if body.type == "message_delta":
            return self._continued(body)
        message = (body.result or body).message or body
        if message.usage is None:
            failed = body.result and body.result.type in ("errored", "canceled", "expired")
            return Record(None, []) if failed else body.failure("`usage`")
        content = _decode_content(message.content) if _fell_back(message.usage) else None
        fallbacks = [each for each in content if each.type == "fallback"] if isinstance(content, list) else []
        record = message.label(_record(message.usage, message, fallbacks))
        if message is not body:
            body.label(record)
        if body.result:
            record.tier = "batch"
        if body.type == "message_start":
            if record.id is None:
                raise ValueError("its `message_start` has no `id`")
            record.streamed, self._open = True, (record.id, message.usage)
            self._fallbacks = []
        return record

    def _continued(self, body: _Body) -> Record:
        if self._open is None:
            raise ValueError("its `message_delta` follows no open `message_start`; keep each stream together")
        name, usage = self._open
        for field in _Usage.__struct_fields__ if body.usage else ():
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
        record = _record(usage, body.delta, self._fallbacks)
        record.id, record.streamed = name, not (body.delta and body.delta.stop_reason)
        if not record.streamed:
            self._open = None
        return body.label(record)


def _record(usage: _Usage, end: _Body | _Delta | None, fallbacks: list[_Block]) -> Record:
    if usage.input_tokens_details:
        raise ValueError("its usage has OpenAI's `input_tokens_details`; is --format right?")
    # The top-level counts cover the turns of the model that answered, and no other iteration.
    calls = _attempts(usage, fallbacks) if _fell_back(usage) else [_call(usage)]
    if end and end.stop_reason == "refusal":
        _excuse([call for call in calls if call.model == calls[0].model], end.stop_details)
    uncached = calls[0].cached == calls[0].written == 0
    if usage.iterations:
        calls += [_call(each) for each in usage.iterations if each.type in ("compaction", "advisor_message")]
        uncached = all(call.cached == call.written == 0 for call in calls)
    tier = usage.speed if usage.speed == "fast" else usage.service_tier
    region = None if usage.inference_geo == "not_available" else usage.inference_geo
    return Record(None, calls, None, None, tier, region, 0 if uncached else None)


def _fell_back(usage: _Usage) -> bool:
    return any(each.type == "fallback_message" for each in usage.iterations) if usage.iterations else False


def _attempts(usage: _Usage, fallbacks: list[_Block]) -> list[Call]:
    """The turns of the model that answered, then those of each that declined and left a `fallback` block."""
    turns = [_call(each) for each in usage.iterations or () if each.type in ("message", "fallback_message")]
    by_model: dict[str | None, list[Call]] = {}
    for turn in turns:
        by_model.setdefault(turn.model, []).append(turn)
    answered = by_model.pop(turns[-1].model)
    if usage.server_tool_use:
        answered[-1].searches = usage.server_tool_use.web_search_requests or 0
    for declined, block in zip(by_model.values(), fallbacks, strict=False):
        _excuse(declined, block.trigger)
    return [*answered, *(turn for declined in by_model.values() for turn in declined)]


def _excuse(attempt: list[Call], refusal: _Refusal | None) -> None:
    """A refusal whose details were not saved is taken as billed."""
    if refusal and refusal.category in _UNBILLED and not any(call.output for call in attempt):
        for call in attempt:
            call.unbilled = True


def _call(usage: _Usage) -> Call:
    if usage.input_tokens is None or usage.output_tokens is None:
        raise ValueError("its usage lacks `input_tokens` or `output_tokens`; is --format right?")
    cached, written, lifetimes = usage.cache_read_input_tokens, usage.cache_creation_input_tokens, None
    if split := usage.cache_creation:
        short, long = split.ephemeral_5m_input_tokens or 0, split.ephemeral_1h_input_tokens or 0
        lifetimes = {"5m": short, "1h": long} if short or long else None
        written = short + long if written is None else written
    searches = usage.server_tool_use.web_search_requests if usage.server_tool_use else 0
    prompt = usage.input_tokens + (cached or 0) + (written or 0)
    return Call(prompt, cached, written, usage.output_tokens, lifetimes, None, searches or 0, usage.model)
