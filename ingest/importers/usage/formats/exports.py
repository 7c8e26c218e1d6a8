"""Reads OpenAI's and Anthropic's organisation usage exports. Each row is the sum of many requests."""

from decimal import Decimal
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from cacheledger.core.events import Aggregate, Count
from ingest.importers.usage.counts import field_names, unknown_counts
from ingest.importers.usage.pages import BucketRow, bucket_rows, decode_page
from ingest.importers.usage.records import ModelCall, Text, UsageLine, UsageRecord

COST_EXPORT = "it is a cost export, which has no token counts; reconcile it instead"
_LONG_PROMPT = 2**40
_Sum = Annotated[int, Meta(ge=0, lt=2**37)]


class _ExportRow(UsageLine, gc=False):
    output_tokens: _Sum | None = None
    num_model_requests: Count | None = None


class _OpenAIRow(_ExportRow, gc=False):
    """`input_tokens` includes cache reads and writes. A count of one kind of media does not."""

    batch: bool | None = None
    input_tokens: Count | None = None
    input_cached_tokens: Count | None = None
    input_uncached_tokens: Count | None = None
    input_cache_write_tokens: Count | None = None
    input_cache_write_30m_tokens: _Sum | None = None
    input_cache_write_12h_tokens: _Sum | None = None
    input_text_tokens: Count | None = None
    input_cached_text_tokens: Count | None = None
    output_text_tokens: Count | None = None
    input_audio_tokens: Count | None = None
    input_cached_audio_tokens: Count | None = None
    output_audio_tokens: Count | None = None
    input_image_tokens: Count | None = None
    input_cached_image_tokens: Count | None = None
    output_image_tokens: Count | None = None


class _CacheWriteSums(Struct, gc=False):
    ephemeral_5m_input_tokens: _Sum | None = None
    ephemeral_1h_input_tokens: _Sum | None = None


class _ToolUseSums(Struct, gc=False):
    web_search_requests: _Sum | None = None


class _AnthropicRow(_ExportRow, gc=False):
    uncached_input_tokens: _Sum | None = None
    cache_read_input_tokens: _Sum | None = None
    cache_creation: _CacheWriteSums | None = None
    server_tool_use: _ToolUseSums | None = None
    context_window: Text | None = None
    inference_geo: Text | None = None
    speed: Text | None = None


_COUNTS = field_names(_OpenAIRow, _AnthropicRow, _CacheWriteSums, _ToolUseSums)
_NOT_GROUPING = ("object", "entity", "project", "note", "notes", "comment")


def is_export(keys: frozenset[str]) -> bool:
    """An embedding's response has `data` too, but beside `usage`."""
    return "usage" not in keys and not keys.isdisjoint(("data", "results"))


def read(provider: str, text: bytes) -> list[UsageRecord]:
    page = decode_page(text)
    records = [_read_row(provider, row) for row in bucket_rows(page)]
    records = [each for each in records if each.calls or each.unknown]
    if page.has_more is not None:
        records.append(UsageRecord(None, [], skipped="more_pages" if page.has_more else "last_page"))
    return records


def _read_row(provider: str, bucket: BucketRow) -> UsageRecord:
    if "amount" in bucket.values:
        raise ValueError(COST_EXPORT)
    if bucket.provider != provider:
        maker = "OpenAI" if bucket.provider == "openai" else "Anthropic"
        raise ValueError(f"it is {maker}'s export; choose the format {bucket.provider}")
    values = {key: float(each) if isinstance(each, Decimal) else each for key, each in bucket.values.items()}
    row: _OpenAIRow | _AnthropicRow
    if bucket.provider == "openai":
        record = _read_openai(row := msgspec.convert(values, _OpenAIRow, strict=False))
    else:
        record = _read_anthropic(row := msgspec.convert(values, _AnthropicRow, strict=False))
    tier = record.tier
    row.apply_to(record)
    record.tier, record.at = tier or record.tier, bucket.start
    batch = row.batch if isinstance(row, _OpenAIRow) else None
    record.id = repr((bucket.provider, bucket.start, bucket.end, tier, batch, _grouping_keys(values)))
    record.aggregate = Aggregate(bucket.end, row.num_model_requests, batch=batch)
    record.unknown = unknown_counts(values, _COUNTS | {"user_id"})
    [call] = record.calls
    call.requests = row.num_model_requests or 0
    if not (call.prompt or call.output or call.searches):
        record.calls = []
    return record


def _grouping_keys(values: dict[str, Any]) -> list[tuple[str, str]]:
    return sorted(
        (key, value)
        for key, value in values.items()
        if value and isinstance(value, str) and key not in _NOT_GROUPING and not key.endswith("_tokens")
    )


def _read_openai(row: _OpenAIRow) -> UsageRecord:
    lifetimes = {"30m": row.input_cache_write_30m_tokens or 0, "12h": row.input_cache_write_12h_tokens or 0}
    cached = row.input_cached_tokens
    written = row.input_cache_write_tokens or sum(lifetimes.values()) or row.input_cache_write_tokens
    parts = (row.input_uncached_tokens or 0) + (cached or 0) + (written or 0)
    prompt = parts if row.input_tokens is None else row.input_tokens
    if parts > prompt or prompt >= 2**40:
        raise ValueError("its cached, written and uncached tokens add up to more than `input_tokens`")
    media = {
        kind: ((fresh or 0) + (read or 0), read or 0, made or 0)
        for kind, fresh, read, made in (
            ("audio", row.input_audio_tokens, row.input_cached_audio_tokens, row.output_audio_tokens),
            ("image", row.input_image_tokens, row.input_cached_image_tokens, row.output_image_tokens),
        )
        if fresh or read or made
    }
    call = ModelCall(prompt, cached, written, row.output_tokens or 0, lifetimes, media or None, prompt_each=0)
    call.unbalanced = row.input_uncached_tokens is not None and parts != prompt
    return UsageRecord(None, [call], tier="batch" if row.batch else None)


def _read_anthropic(row: _AnthropicRow) -> UsageRecord:
    if (row.uncached_input_tokens is None) != (row.output_tokens is None):
        raise ValueError("it lacks `uncached_input_tokens` or `output_tokens`")
    split = row.cache_creation or _CacheWriteSums()
    lifetimes = {"5m": split.ephemeral_5m_input_tokens or 0, "1h": split.ephemeral_1h_input_tokens or 0}
    cached, written = row.cache_read_input_tokens, sum(lifetimes.values())
    prompt = (row.uncached_input_tokens or 0) + (cached or 0) + written
    call = ModelCall(prompt, cached, written, row.output_tokens or 0, lifetimes)
    call.searches = (row.server_tool_use or _ToolUseSums()).web_search_requests or 0
    is_long = (row.context_window or "").replace(" ", "").lower().startswith((">", "200k-", "200k\u2013"))
    call.prompt_each = _LONG_PROMPT if is_long else 0
    region = None if row.inference_geo == "not_available" else row.inference_geo
    return UsageRecord(None, [call], tier="fast" if row.speed == "fast" else None, region=region)
