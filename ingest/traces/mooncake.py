"""Mooncake's traces: JSON Lines, with prompts as prefix-chained blocks of 512 tokens."""

from array import array
from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct

from ingest.traces.reading import BlockId, Chunk, Time, Tokens, Traced, block_offsets, fitted, json_lines
from ingest.tracking.tree import CacheKey
from ledger.core.errors import BadInput

BLOCK_TOKENS = 512


class _Line(Struct):
    timestamp: Time
    input_length: Tokens
    output_length: Tokens
    hash_ids: list[BlockId]


def read(path: Path) -> Iterator[Traced]:
    """The first block counts as a public system prompt, and the first two name the conversation."""
    for place, line in json_lines(_only_trace(path) if path.is_dir() else path, _Line):
        offsets = block_offsets(len(line.hash_ids), BLOCK_TOKENS, line.input_length, place)
        yield Traced(
            round(line.timestamp),
            "-".join(map(str, line.hash_ids[:2])) or "empty",
            "mooncake",
            fitted(
                [Chunk("system", "public", BLOCK_TOKENS)], Chunk("user", "conversation", 0), line.input_length
            ),
            CacheKey(array("q", line.hash_ids), None, offsets),
            line.output_length,
        )


def _only_trace(folder: Path) -> Path:
    files = list(folder.glob("*.jsonl"))
    if len(files) != 1:
        raise BadInput(f"{folder} holds {len(files)} .jsonl files; name the one to replay")
    return files[0]
