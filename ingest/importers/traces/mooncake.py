"""Reads Mooncake's traces: JSON Lines, with each prompt as a chain of 512-token blocks."""

from array import array
from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct

from cacheledger.core.errors import BadInput
from cacheledger.engine.tracker.radix_tree import CacheKey
from ingest.importers.traces.records import (
    BlockId,
    Tokens,
    TraceRequest,
    TraceSegment,
    TraceTime,
    block_offsets,
    fit_to_prompt,
    read_json_lines,
)

BLOCK_TOKENS = 512


class _MooncakeLine(Struct):
    timestamp: TraceTime
    input_length: Tokens
    output_length: Tokens
    hash_ids: list[BlockId]


def read(path: Path) -> Iterator[TraceRequest]:
    """Treats the first block as a public system prompt, and the first two as the conversation's id."""
    for location, line in read_json_lines(_find_trace_file(path) if path.is_dir() else path, _MooncakeLine):
        offsets = block_offsets(len(line.hash_ids), BLOCK_TOKENS, line.input_length, location)
        yield TraceRequest(
            round(line.timestamp),
            "-".join(map(str, line.hash_ids[:2])) or "empty",
            "mooncake",
            fit_to_prompt(
                [TraceSegment("system", "public", BLOCK_TOKENS)],
                TraceSegment("user", "conversation", 0),
                line.input_length,
            ),
            CacheKey(array("q", line.hash_ids), None, offsets),
            line.output_length,
        )


def _find_trace_file(folder: Path) -> Path:
    files = list(folder.glob("*.jsonl"))
    if len(files) != 1:
        raise BadInput(f"{folder} holds {len(files)} .jsonl files; name the one to replay")
    return files[0]
