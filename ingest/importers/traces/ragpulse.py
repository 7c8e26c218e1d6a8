"""Reads RAGPulse: a trace of chunk ids, and five tables of the chunks' lengths, all in JSON Lines."""

from array import array
from collections.abc import Iterator
from itertools import accumulate
from pathlib import Path
from typing import Annotated, NamedTuple

from msgspec import Meta, Struct, defstruct

from cacheledger.core.errors import BadInput
from cacheledger.core.events import MAX_SEGMENTS, SegmentType
from cacheledger.core.scopes import DeclaredScope
from cacheledger.engine.tracker.radix_tree import CacheKey
from ingest.importers.traces.records import (
    Tokens,
    TraceRequest,
    TraceSegment,
    TraceTime,
    fit_to_prompt,
    read_json_lines,
)

TRACE_FILE = "0_trace.jsonl"
ChunkId = Annotated[int, Meta(ge=0, lt=2**59)]


class _ChunkKind(NamedTuple):
    field: str
    table: str
    id_field: str
    type: SegmentType
    scope: DeclaredScope


_KINDS_IN_PROMPT_ORDER = (
    _ChunkKind("sys_prompt", "1_sys_prompt.jsonl", "sys_prompt_id", "system", "public"),
    _ChunkKind("passages_ids", "2_passages.jsonl", "passage_id", "document", "entity"),
    _ChunkKind("history", "3_history.jsonl", "history_id", "user", "conversation"),
    _ChunkKind("web_search", "5_web_search.jsonl", "web_search_id", "tool_output", "conversation"),
    _ChunkKind("user_input", "4_user_input.jsonl", "user_input_id", "user", "conversation"),
)


class _ChunkIds(Struct, forbid_unknown_fields=True):
    sys_prompt: tuple[ChunkId, ...] = ()
    passages_ids: tuple[ChunkId, ...] = ()
    history: tuple[ChunkId, ...] = ()
    web_search: tuple[ChunkId, ...] = ()
    user_input: tuple[ChunkId, ...] = ()


class _RagPulseLine(Struct):
    timestamp: TraceTime
    input_length: Tokens
    output_length: Tokens
    hash_ids: _ChunkIds
    session_id: Annotated[str, Meta(min_length=1, max_length=256)]


class _ChunkLength(Struct):
    id: ChunkId
    token_length: Tokens


def read(path: Path) -> Iterator[TraceRequest]:
    """Reads the dataset's folder, or a trace file that lies beside its tables.

    Prompt tokens that no chunk accounts for become a template segment.
    """
    trace = path / TRACE_FILE if path.is_dir() else path
    tables: dict[_ChunkKind, dict[int, int]] = {}
    for location, line in read_json_lines(trace, _RagPulseLine):
        elements, chunks = array("q"), []
        for number, kind in enumerate(_KINDS_IN_PROMPT_ORDER):
            for chunk_id in getattr(line.hash_ids, kind.field):
                if kind not in tables:
                    tables[kind] = _read_lengths(trace.parent, kind)
                if chunk_id not in tables[kind]:
                    raise BadInput(
                        f"{location}: {kind.field} has the id {chunk_id}, which {kind.table} lacks"
                    )
                elements.append(chunk_id * len(_KINDS_IN_PROMPT_ORDER) + number)
                document = f"passage-{chunk_id}" if kind.type == "document" else None
                chunks.append(TraceSegment(kind.type, kind.scope, tables[kind][chunk_id], document))
        if len(chunks) >= MAX_SEGMENTS:
            raise BadInput(f"{location}: it has {len(chunks)} chunks; the limit is {MAX_SEGMENTS - 1}")
        ends = accumulate((chunk.tokens for chunk in chunks), initial=0)
        yield TraceRequest(
            round(line.timestamp * 1000),
            line.session_id,
            "ragpulse",
            fit_to_prompt(chunks, TraceSegment("template", "conversation", 0), line.input_length),
            CacheKey(elements, None, array("q", (min(end, line.input_length) for end in ends))),
            line.output_length,
        )


def _read_lengths(folder: Path, kind: _ChunkKind) -> dict[int, int]:
    """Returns the length in tokens of each chunk of this kind, by id."""
    row_type = defstruct(
        "Length",
        [("id", ChunkId), ("token_length", Tokens)],
        bases=(_ChunkLength,),
        rename={"id": kind.id_field},
    )
    lengths: dict[int, int] = {}
    for location, row in read_json_lines(folder / kind.table, row_type):
        assert isinstance(row, _ChunkLength)
        if lengths.setdefault(row.id, row.token_length) != row.token_length:
            raise BadInput(f"{location}: the id {row.id} has another length earlier in the file")
    return lengths
