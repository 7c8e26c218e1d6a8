"""Reads OpenAI's Chat Completions and Responses, and DeepSeek's Chat. Input counts include cache tokens."""

import msgspec
from msgspec import Struct

from ingest.importers.usage.records import (
    LIFETIMES_S,
    ModelCall,
    RawTimestamp,
    Tokens,
    UsageLine,
    UsageRecord,
)

_FINAL_EVENTS = ("response.completed", "response.incomplete", "response.failed")


class _CacheWriteDetails(Struct, gc=False):
    ttl_30m_tokens: Tokens | None = None
    ttl_12h_tokens: Tokens | None = None


class _TokenDetails(Struct, gc=False):
    cached_tokens: Tokens | None = None
    cache_write_tokens: Tokens | None = None
    cache_write_tokens_details: _CacheWriteDetails | None = None
    audio_tokens: Tokens | None = None


class _ChatUsage(Struct, gc=False):
    prompt_tokens: Tokens
    completion_tokens: Tokens | None = None
    prompt_tokens_details: _TokenDetails | None = None
    completion_tokens_details: _TokenDetails | None = None
    prompt_cache_hit_tokens: Tokens | None = None
    cached_tokens: Tokens | None = None
    num_cached_tokens: Tokens | None = None


class _ChatBatchResult(Struct, gc=False):
    body: "_ChatBody"


class _ChatBody(UsageLine, gc=False):
    object: str | None = None
    created: RawTimestamp | None = None
    usage: _ChatUsage | None = None
    response: _ChatBatchResult | None = None


class _ResponsesUsage(Struct, gc=False):
    input_tokens: Tokens
    output_tokens: Tokens
    input_tokens_details: _TokenDetails | None = None
    cache_read_input_tokens: Tokens | None = None
    cache_creation_input_tokens: Tokens | None = None


class _CacheOptions(Struct, gc=False):
    ttl: str | None = None


class _WebSearchUsage(Struct, gc=False):
    num_requests: Tokens | None = None


class _ToolUsage(Struct, gc=False):
    web_search: _WebSearchUsage | None = None


class _ResponsesBody(UsageLine, gc=False):
    type: str = ""
    created_at: RawTimestamp | None = None
    usage: _ResponsesUsage | None = None
    tool_usage: _ToolUsage | None = None
    prompt_cache_retention: str | None = None
    prompt_cache_options: _CacheOptions | None = None
    response: "_ResponsesBody | None" = None
    body: "_ResponsesBody | None" = None


_decode_chat = msgspec.json.Decoder(_ChatBody, strict=False).decode
_decode_response = msgspec.json.Decoder(_ResponsesBody, strict=False).decode
_NO_DETAILS = _TokenDetails()


def read_chat(text: str | bytes) -> UsageRecord:
    line = _decode_chat(text)
    body = line.response.body if line.response else line
    streamed = body.object == "chat.completion.chunk"
    calls = []
    if usage := body.usage:
        call = _build_call(usage.prompt_tokens, usage.completion_tokens or 0, usage.prompt_tokens_details)
        # DeepSeek, and other servers of this API, have names of their own for the cached tokens.
        for count in (usage.prompt_cache_hit_tokens, usage.cached_tokens, usage.num_cached_tokens):
            if count is not None and not call.cached:
                call.cached = count
        audio_in = (usage.prompt_tokens_details or _NO_DETAILS).audio_tokens or 0
        audio_out = (usage.completion_tokens_details or _NO_DETAILS).audio_tokens or 0
        if audio_in or audio_out:
            call.media = {"audio": (audio_in, 0, audio_out)}
        calls = [call]
    elif not streamed:
        return body.failed_record("`usage`")
    record = body.apply_to(UsageRecord(None, calls, at=body.created, streamed=streamed))
    if body is not line:
        line.apply_to(record).tier = "batch"
    return record


def read_response(text: str | bytes) -> UsageRecord | None:
    line = _decode_response(text)
    body = (line.response.body or line.response) if line.response else line
    is_stream_event = line.type.startswith("response.")
    if is_stream_event and body is line:
        return None
    record = UsageRecord(
        None, [], at=body.created_at, streamed=is_stream_event and line.type not in _FINAL_EVENTS
    )
    if usage := body.usage:
        if usage.cache_read_input_tokens or usage.cache_creation_input_tokens:
            raise ValueError("its usage has Anthropic's cache counts; is --format right?")
        record.calls = [_build_call(usage.input_tokens, usage.output_tokens, usage.input_tokens_details)]
        if body.tool_usage and body.tool_usage.web_search:
            record.calls[0].searches = body.tool_usage.web_search.num_requests or 0
    elif not is_stream_event:
        return UsageRecord(None, []) if line.type == "error" else body.failed_record("`usage`")
    if body.prompt_cache_retention == "24h":
        record.retention_s = 86_400
    elif body.prompt_cache_options:
        record.retention_s = LIFETIMES_S.get(body.prompt_cache_options.ttl or "")
    line.apply_to(body.apply_to(record))
    if line.response and line.response.body:
        record.tier = "batch"
    return record


def _build_call(prompt: int, output: int, details: _TokenDetails | None) -> ModelCall:
    details = details or _NO_DETAILS
    written, lifetimes = details.cache_write_tokens, None
    if split := details.cache_write_tokens_details:
        lifetimes = {"30m": split.ttl_30m_tokens or 0, "12h": split.ttl_12h_tokens or 0}
        written = sum(lifetimes.values()) if written is None else written
    return ModelCall(prompt, details.cached_tokens, written, output, lifetimes)
