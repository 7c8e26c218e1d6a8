"""Reads OpenAI's Chat Completions and Responses, and DeepSeek's Chat. Input counts include cache tokens."""

import re

import msgspec
from msgspec import Struct

from ingest.importers.usage.formats.openai_usage import ChatUsage, ResponsesUsage
from ingest.importers.usage.records import (
    LIFETIMES_S,
    RawTimestamp,
    Tokens,
    UsageLine,
    UsageRecord,
)

_FINAL_EVENTS = ("response.completed", "response.incomplete", "response.failed", "response.cancelled")
_RESPONSES_MARK = re.compile(rb'"input_tokens"\s*:|"(?:object|type)"\s*:\s*"(?:response|error)|"status"\s*:')
_UNFINISHED = ("cancelled", "failed", "incomplete", "in_progress", "queued")


class _ChatBatchResult(Struct, gc=False):
    body: "_ChatBody | None" = None
    status_code: int = 200


class _ChatBody(UsageLine, gc=False):
    object: str | None = None
    created: RawTimestamp | None = None
    usage: ChatUsage | None = None
    response: _ChatBatchResult | None = None


class _CacheOptions(Struct, gc=False):
    ttl: str | None = None


class _WebSearchUsage(Struct, gc=False):
    num_requests: Tokens | None = None


class _ToolUsage(Struct, gc=False):
    web_search: _WebSearchUsage | None = None


class _ResponsesBody(UsageLine, gc=False):
    type: str = ""
    status: object = None
    status_code: int = 200
    created_at: RawTimestamp | None = None
    usage: ResponsesUsage | None = None
    tool_usage: _ToolUsage | None = None
    prompt_cache_retention: str | None = None
    prompt_cache_options: _CacheOptions | None = None
    response: "_ResponsesBody | None" = None
    body: "_ResponsesBody | None" = None


_decode_chat = msgspec.json.Decoder(_ChatBody, strict=False).decode
_decode_response = msgspec.json.Decoder(_ResponsesBody, strict=False).decode


def read_chat(text: str | bytes) -> UsageRecord | None:
    line = _decode_chat(text)
    body = (line.response.body if line.response else None) or line
    if body.usage is None and line.response and line.response.status_code >= 400:
        return UsageRecord(None, [])
    if body.usage is None and (body.object == "" or body.id == ""):  # Azure's chunks of filter results.
        return None
    streamed = body.object == "chat.completion.chunk"
    calls = []
    if usage := body.usage:
        calls = [usage.call()]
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
        if (usage.cache_read_input_tokens or usage.cache_creation_input_tokens) and not usage.total_tokens:
            raise ValueError("its usage has Anthropic's cache counts; check the chosen format")
        record.calls = [usage.call()]
        if body.tool_usage and body.tool_usage.web_search:
            record.calls[0].searches = body.tool_usage.web_search.num_requests or 0
    elif not is_stream_event:
        failed = (
            line.type == "error" or body.status in _UNFINISHED or (line.response or line).status_code >= 400
        )
        return UsageRecord(None, []) if failed else body.failed_record("`usage`")
    if body.prompt_cache_retention == "24h":
        record.retention_s = 86_400
    elif body.prompt_cache_options:
        record.retention_s = LIFETIMES_S.get(body.prompt_cache_options.ttl or "")
    line.apply_to(body.apply_to(record))
    if line.response and line.response.body:
        record.tier = "batch"
    return record


def read_either(text: str | bytes) -> UsageRecord | None:
    """Reads a line of either API. Within a JSON string the quotation marks of a name are escaped."""
    content = text.encode() if isinstance(text, str) else text
    return read_response(content) if _is_of_responses(content) else read_chat(content)


def _is_of_responses(text: bytes) -> bool:
    if b'"prompt_tokens"' in text or b'"chat.completion' in text:
        return False
    return _RESPONSES_MARK.search(text) is not None
