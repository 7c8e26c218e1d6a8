"""Reads kv-cache-tester's agent traces: one JSON file per conversation, with block ids local to the file."""

from array import array
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct, field

from cacheledger.core.errors import BadInput
from cacheledger.core.events import Name
from cacheledger.engine.tracker.radix_tree import CacheKey
from ingest.importers.traces.records import (
    BlockId,
    Tokens,
    TraceRequest,
    TraceSegment,
    TraceTime,
    block_offsets,
    decode_json,
    fit_to_prompt,
)

MAX_FILE_BYTES = 256 * 2**20
MAX_NESTING = 16


class _AgentRecord(Struct):
    """A request, or a sub-agent if it has `requests`. A sub-agent's times count from its own start."""

    t: TraceTime
    prompt_tokens: Tokens | None = field(name="in", default=None)
    output_tokens: Tokens = field(name="out", default=0)
    hash_ids: list[BlockId] | None = None
    model: Name = "agent"
    input_types: tuple[str, ...] = ()
    output_types: tuple[str, ...] = ()
    ttft: Annotated[float, Meta(ge=0, le=86_400)] | None = None
    requests: "list[_AgentRecord] | None" = None
    tool_tokens: Tokens = 0
    system_tokens: Tokens = 0


class _AgentFile(Struct):
    requests: list[_AgentRecord]
    id: Name | None = None
    block_size: Annotated[int, Meta(ge=1, le=2**20)] = 64
    hash_id_scope: Literal["local", "global"] = "local"
    tool_tokens: Tokens = 0
    system_tokens: Tokens = 0


def read(path: Path) -> Iterator[TraceRequest]:
    """Reads one file, or a folder's .json files in name order, each starting when the previous one ends."""
    latest_ms = 0
    for number, file in enumerate(sorted(path.glob("*.json")) if path.is_dir() else [path]):
        trace, started_ms = _load_file(file), latest_ms
        for request in _read_requests(trace, trace, started_ms, f"{file}, $", 0):
            latest_ms = max(latest_ms, request.at_ms)
            key = request.key._replace(namespace=number if trace.hash_id_scope == "local" else None)
            yield request._replace(conversation=trace.id or f"conversation-{number}", key=key)


def _load_file(file: Path) -> _AgentFile:
    try:
        if file.exists() and not file.is_file():
            raise BadInput(f"{file}: not a regular file")
        if file.stat().st_size > MAX_FILE_BYTES:
            raise BadInput(f"{file}: it is larger than the limit of {MAX_FILE_BYTES} bytes")
        text = file.read_text(encoding="utf-8-sig", errors="replace")
    except OSError as error:
        raise BadInput(f"cannot read {file}: {error.strerror}") from None
    return decode_json(msgspec.json.Decoder(_AgentFile, strict=False), text, str(file))


def _read_requests(
    trace: _AgentFile, agent: _AgentFile | _AgentRecord, started_ms: int, parent_location: str, depth: int
) -> Iterator[TraceRequest]:
    if depth > MAX_NESTING:
        raise BadInput(f"{parent_location}: sub-agents are nested past the limit of {MAX_NESTING}")
    preamble = [
        TraceSegment("tools", "public", agent.tool_tokens),
        TraceSegment("system", "public", agent.system_tokens),
    ]
    for index, record in enumerate(agent.requests or ()):
        location, at = f"{parent_location}.requests[{index}]", started_ms + round(record.t * 1000)
        if record.requests is not None:
            yield from _read_requests(trace, record, at, location, depth + 1)
            continue
        if record.prompt_tokens is None or record.hash_ids is None:
            raise BadInput(f"{location}: a request needs `in` and `hash_ids`")
        offsets = block_offsets(len(record.hash_ids), trace.block_size, record.prompt_tokens, location)
        rest = TraceSegment(
            "tool_output" if "tool_result" in record.input_types else "user", "conversation", 0
        )
        yield TraceRequest(
            at,
            "",
            record.model,
            fit_to_prompt(preamble, rest, record.prompt_tokens),
            CacheKey(array("q", record.hash_ids), None, offsets),
            record.output_tokens,
            None if record.ttft is None else round(record.ttft * 1e6),
            record.output_types.count("tool_use"),
        )
