"""Anthropic's messages, stream events and batch results. `input_tokens` leaves out the cache's."""

from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from ingest.usage.records import Call, Line, Record, Text, Tokens

MAX_ITERATIONS = 1000
_SILENT = {"ping", "content_block_start", "content_block_delta", "content_block_stop", "message_stop"}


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


class _Delta(Struct, gc=False):
    stop_reason: str | None = None


class _Body(Line, gc=False):
    type: str | None = None
    usage: _Usage | None = None
    message: "_Body | None" = None
    result: "_Body | None" = None
    delta: _Delta | None = None


_decode = msgspec.json.Decoder(_Body, strict=False).decode


class Reader:
    """A stream's later events carry no id, so they belong to the last `message_start`."""

    def __init__(self) -> None:
        self._open: tuple[str, _Usage] | None = None

    def __call__(self, text: str | bytes) -> Record | None:
        body = _decode(text)
        if body.type in _SILENT:
            return None
        if body.type == "message_delta":
            return self._continued(body)
        message = (body.result or body).message or body
        if message.usage is None:
            failed = body.result and body.result.type in ("errored", "canceled", "expired")
            return Record(None, []) if failed else body.failure("`usage`")
        record = message.label(_record(message.usage))
        if message is not body:
            body.label(record)
        if body.result:
            record.tier = "batch"
        if body.type == "message_start":
            if record.id is None:
                raise ValueError("its `message_start` has no `id`")
            record.streamed, self._open = True, (record.id, message.usage)
        return record

    def _continued(self, body: _Body) -> Record:
        if self._open is None:
            raise ValueError("its `message_delta` follows no open `message_start`; keep each stream together")
        name, usage = self._open
        for field in _Usage.__struct_fields__ if body.usage else ():
            later = getattr(body.usage, field)
            if later or getattr(usage, field) is None:  # Counts are cumulative, and some servers repeat 0.
                setattr(usage, field, later)
        record = _record(usage)
        record.id, record.streamed = name, not (body.delta and body.delta.stop_reason)
        if not record.streamed:
            self._open = None
        return body.label(record)


def _record(usage: _Usage) -> Record:
    if usage.input_tokens_details:
        raise ValueError("its usage has OpenAI's `input_tokens_details`; is --format right?")
    # The top-level counts cover the iterations of type `message` alone.
    calls = [_call(usage)]
    uncached = calls[0].cached == calls[0].written == 0
    if usage.iterations:
        calls += [_call(each) for each in usage.iterations if each.type in ("compaction", "advisor_message")]
        uncached = all(call.cached == call.written == 0 for call in calls)
    tier = usage.speed if usage.speed == "fast" else usage.service_tier
    region = None if usage.inference_geo == "not_available" else usage.inference_geo
    return Record(None, calls, None, None, tier, region, 0 if uncached else None)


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
