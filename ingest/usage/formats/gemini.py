"""Gemini's responses, stream chunks and batch results. `promptTokenCount` includes the cached tokens."""

import re

import msgspec
from msgspec import Struct, field

from ingest.usage.records import Call, Line, Moment, Record, Text, Tokens

_MEDIA = {"AUDIO": "audio", "IMAGE": "image", "DOCUMENT": "image", "VIDEO": "video"}


class _Share(Struct, rename="camel", gc=False):
    modality: str | None = None
    token_count: Tokens | None = None


class _Usage(Struct, rename="camel", gc=False):
    prompt_token_count: Tokens | None = None
    cached_content_token_count: Tokens | None = 0
    """Gemini leaves out a count that is zero."""
    tool_use_prompt_token_count: Tokens | None = None
    candidates_token_count: Tokens | None = None
    thoughts_token_count: Tokens | None = None
    prompt_tokens_details: list[_Share] | None = None
    tool_use_prompt_tokens_details: list[_Share] | None = None
    cache_tokens_details: list[_Share] | None = None
    candidates_tokens_details: list[_Share] | None = None
    tier: Text | None = field(default=None, name="serviceTier")
    traffic_type: Text | None = None


class _Candidate(Struct, rename="camel", gc=False):
    finish_reason: object = None


class _Body(Line, rename="camel", gc=False):
    response_id: Text | None = None
    model_version: Text | None = None
    create_time: Moment | None = None
    candidates: list[_Candidate] | None = None
    usage_metadata: _Usage | None = None
    response: "_Body | None" = None
    from_python: object = field(default=None, name="usage_metadata")


_decode = msgspec.json.Decoder(_Body, strict=False).decode


def read(text: str | bytes) -> Record:
    line = _decode(text)
    if (line.response or line).from_python:
        line = msgspec.convert(_camel(msgspec.json.decode(text)), _Body, strict=False)
    body = line.response or line
    usage, calls = body.usage_metadata, []
    streamed = bool(body.response_id and body.candidates and not body.candidates[0].finish_reason)
    if usage and usage.prompt_token_count is not None:
        prompt = usage.prompt_token_count + (usage.tool_use_prompt_token_count or 0)
        output = (usage.candidates_token_count or 0) + (usage.thoughts_token_count or 0)
        calls = [Call(prompt, usage.cached_content_token_count, None, output, None, _media(usage))]
    elif not streamed and not (usage and usage.traffic_type):  # Vertex AI, for a blocked prompt.
        return line.failure("`usageMetadata.promptTokenCount`")
    tier = (usage.tier or (usage.traffic_type or "").removeprefix("ON_DEMAND_")) if usage else None
    record = Record(body.response_id, calls, body.model_version, body.create_time, tier, streamed=streamed)
    if body is not line:
        record.tier = "batch"
    return line.label(record)


def _media(usage: _Usage) -> dict[str, tuple[int, int, int]] | None:
    counts: dict[str, list[int]] = {}
    for place, shares in (
        (0, usage.prompt_tokens_details),
        (0, usage.tool_use_prompt_tokens_details),
        (1, usage.cache_tokens_details),
        (2, usage.candidates_tokens_details),
    ):
        for share in shares or ():
            if kind := _MEDIA.get(share.modality or ""):
                counts.setdefault(kind, [0, 0, 0])[place] += share.token_count or 0
    return {kind: (prompt, cached, output) for kind, (prompt, cached, output) in counts.items()} or None


def _camel(value: object) -> object:
    """Google's Python library saves a response with its keys in snake case, and null for those left out."""
    if isinstance(value, dict):
        return {
            key if key in Line.__struct_fields__ and "usage_metadata" in value else _hump(key): _camel(item)
            for key, item in value.items()
            if item is not None
        }
    return [_camel(item) for item in value] if isinstance(value, list) else value


def _hump(key: str) -> str:
    return re.sub(r"_(.)", lambda letter: letter[1].upper(), key)
