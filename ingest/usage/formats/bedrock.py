"""Amazon Bedrock's Converse responses and stream events. `inputTokens` leaves out the cache's."""

import re
from collections import Counter

import msgspec
from msgspec import Struct, field

from ingest.usage.records import Call, Line, Record, Text, Tokens

_PROFILE = re.compile(r"(?:^|/)(global|us-gov|us|eu|apac|jp|au|ca|in)\.[^/]+\Z")


class _Write(Struct, rename="camel", gc=False):
    ttl: Text
    input_tokens: Tokens


class _Usage(Struct, rename="camel", gc=False):
    input_tokens: Tokens
    output_tokens: Tokens
    cache_read_input_tokens: Tokens | None = None
    cache_write_input_tokens: Tokens | None = None
    cache_details: list[_Write] | None = None


class _Tier(Struct, gc=False):
    type: Text | None = None


class _Transport(Struct, rename="pascal", gc=False):
    request_id: Text | None = None


class _Body(Line, rename="camel", gc=False):
    usage: _Usage | None = None
    metadata: "_Body | None" = None
    model_id: Text | None = None
    tier: _Tier | None = field(default=None, name="serviceTier")
    transport: _Transport | None = field(default=None, name="ResponseMetadata")
    message_start: object = None
    content_block_start: object = None
    content_block_delta: object = None
    content_block_stop: object = None
    message_stop: object = None


_decode = msgspec.json.Decoder(_Body, strict=False).decode


def read(text: str | bytes) -> Record | None:
    line = _decode(text)
    body = line.metadata if line.metadata and not line.usage else line
    if (usage := body.usage) is None:
        block = line.content_block_start or line.content_block_delta or line.content_block_stop
        return None if block or line.message_start or line.message_stop else line.failure("`usage`")
    cached, written = usage.cache_read_input_tokens, usage.cache_write_input_tokens
    lifetimes: Counter[str] = Counter()
    for write in usage.cache_details or ():
        if not write.ttl:
            raise ValueError("a `ttl` in its `cacheDetails` is empty")
        lifetimes[write.ttl] += write.input_tokens
    prompt = usage.input_tokens + (cached or 0) + (written or 0)
    record = Record(
        line.transport.request_id if line.transport else None,
        [Call(prompt, cached, written, usage.output_tokens, dict(lifetimes) or None)],
        line.model_id,
        tier=body.tier.type if body.tier else None,
        retention_s=0 if cached == written == 0 else None,
    )
    line.label(record)
    if profile := _PROFILE.search(record.model or ""):
        record.region = profile[1]  # An inference profile may run anywhere in its geography.
    return record
