"""OpenAI's Chat Completions and Responses, and DeepSeek's Chat. Input counts include the cache's tokens."""

import msgspec
from msgspec import Struct

from ingest.usage.records import LIFETIMES_S, Call, Line, Moment, Record, Tokens

_ENDS = ("response.completed", "response.incomplete", "response.failed")


class _Lifetimes(Struct, gc=False):
    ttl_30m_tokens: Tokens | None = None
    ttl_12h_tokens: Tokens | None = None


class _Details(Struct, gc=False):
    cached_tokens: Tokens | None = None
    cache_write_tokens: Tokens | None = None
    cache_write_tokens_details: _Lifetimes | None = None
    audio_tokens: Tokens | None = None


class _ChatUsage(Struct, gc=False):
    prompt_tokens: Tokens
    completion_tokens: Tokens | None = None
    prompt_tokens_details: _Details | None = None
    completion_tokens_details: _Details | None = None
    prompt_cache_hit_tokens: Tokens | None = None
    cached_tokens: Tokens | None = None
    num_cached_tokens: Tokens | None = None


class _ChatResult(Struct, gc=False):
    body: "_Chat"


class _Chat(Line, gc=False):
    object: str | None = None
    created: Moment | None = None
    usage: _ChatUsage | None = None
    response: _ChatResult | None = None


class _Usage(Struct, gc=False):
    input_tokens: Tokens
    output_tokens: Tokens
    input_tokens_details: _Details | None = None
    cache_read_input_tokens: Tokens | None = None
    cache_creation_input_tokens: Tokens | None = None


class _CacheOptions(Struct, gc=False):
    ttl: str | None = None


class _Searches(Struct, gc=False):
    num_requests: Tokens | None = None


class _ToolUsage(Struct, gc=False):
    web_search: _Searches | None = None


class _Response(Line, gc=False):
    type: str = ""
    created_at: Moment | None = None
    usage: _Usage | None = None
    tool_usage: _ToolUsage | None = None
    prompt_cache_retention: str | None = None
    prompt_cache_options: _CacheOptions | None = None
    response: "_Response | None" = None
    body: "_Response | None" = None


_decode_chat = msgspec.json.Decoder(_Chat, strict=False).decode
_decode_response = msgspec.json.Decoder(_Response, strict=False).decode
_NO_DETAILS = _Details()


def read_chat(text: str | bytes) -> Record:
    line = _decode_chat(text)
    body = line.response.body if line.response else line
    streamed = body.object == "chat.completion.chunk"
    calls = []
    if usage := body.usage:
        call = _call(usage.prompt_tokens, usage.completion_tokens or 0, usage.prompt_tokens_details)
        # DeepSeek, and other servers of this API, have names of their own for the cached tokens.
        for count in (usage.prompt_cache_hit_tokens, usage.cached_tokens, usage.num_cached_tokens):
            if count is not None and not call.cached:
                call.cached = count
        heard = (usage.prompt_tokens_details or _NO_DETAILS).audio_tokens or 0
        spoken = (usage.completion_tokens_details or _NO_DETAILS).audio_tokens or 0
        if heard or spoken:
            call.media = {"audio": (heard, 0, spoken)}
        calls = [call]
    elif not streamed:
        return body.failure("`usage`")
    record = body.label(Record(None, calls, at=body.created, streamed=streamed))
    if body is not line:
        line.label(record).tier = "batch"
    return record


def read_response(text: str | bytes) -> Record | None:
    line = _decode_response(text)
    body = (line.response.body or line.response) if line.response else line
    event = line.type.startswith("response.")
    if event and body is line:
        return None
    record = Record(None, [], at=body.created_at, streamed=event and line.type not in _ENDS)
    if usage := body.usage:
        if usage.cache_read_input_tokens or usage.cache_creation_input_tokens:
            raise ValueError("its usage has Anthropic's cache counts; is --format right?")
        record.calls = [_call(usage.input_tokens, usage.output_tokens, usage.input_tokens_details)]
        if body.tool_usage and body.tool_usage.web_search:
            record.calls[0].searches = body.tool_usage.web_search.num_requests or 0
    elif not event:
        return Record(None, []) if line.type == "error" else body.failure("`usage`")
    if body.prompt_cache_retention == "24h":
        record.retention_s = 86_400
    elif body.prompt_cache_options:
        record.retention_s = LIFETIMES_S.get(body.prompt_cache_options.ttl or "")
    line.label(body.label(record))
    if line.response and line.response.body:
        record.tier = "batch"
    return record


def _call(prompt: int, output: int, details: _Details | None) -> Call:
    details = details or _NO_DETAILS
    written, lifetimes = details.cache_write_tokens, None
    if split := details.cache_write_tokens_details:
        lifetimes = {"30m": split.ttl_30m_tokens or 0, "12h": split.ttl_12h_tokens or 0}
        written = sum(lifetimes.values()) if written is None else written
    return Call(prompt, details.cached_tokens, written, output, lifetimes)
