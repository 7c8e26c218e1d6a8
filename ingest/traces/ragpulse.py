"""RAGPulse: a trace of chunk ids, and five tables of the chunks' lengths, all JSON Lines."""

from array import array
from collections.abc import Iterator
from itertools import accumulate
from pathlib import Path
from typing import Annotated, NamedTuple

from msgspec import Meta, Struct, defstruct

from ingest.traces.reading import Chunk, Time, Tokens, Traced, fitted, json_lines
from ingest.tracking.tree import CacheKey
from ledger.core.errors import BadInput
from ledger.core.events import MAX_SEGMENTS, SegmentType
from ledger.core.scopes import DeclaredScope

TRACE_FILE = "0_trace.jsonl"
ChunkId = Annotated[int, Meta(ge=0, lt=2**59)]


class _Kind(NamedTuple):
    field: str
    table: str
    id_field: str
    type: SegmentType
    scope: DeclaredScope


_IN_PROMPT_ORDER = (
    _Kind("sys_prompt", "1_sys_prompt.jsonl", "sys_prompt_id", "system", "public"),
    _Kind("passages_ids", "2_passages.jsonl", "passage_id", "document", "entity"),
    _Kind("history", "3_history.jsonl", "history_id", "user", "conversation"),
    _Kind("web_search", "5_web_search.jsonl", "web_search_id", "tool_output", "conversation"),
    _Kind("user_input", "4_user_input.jsonl", "user_input_id", "user", "conversation"),
)


class _Ids(Struct, forbid_unknown_fields=True):
    sys_prompt: tuple[ChunkId, ...] = ()
    passages_ids: tuple[ChunkId, ...] = ()
    history: tuple[ChunkId, ...] = ()
    web_search: tuple[ChunkId, ...] = ()
    user_input: tuple[ChunkId, ...] = ()


class _Line(Struct):
    timestamp: Time
    input_length: Tokens
    output_length: Tokens
    hash_ids: _Ids
    session_id: Annotated[str, Meta(min_length=1, max_length=256)]


class _Length(Struct):
    id: ChunkId
    token_length: Tokens


def read(path: Path) -> Iterator[Traced]:
    """`path` is the folder, or the trace beside its tables. What the chunks leave of a prompt is template."""
    trace = path / TRACE_FILE if path.is_dir() else path
    tables: dict[_Kind, dict[int, int]] = {}
    for place, line in json_lines(trace, _Line):
        elements, chunks = array("q"), []
        for number, kind in enumerate(_IN_PROMPT_ORDER):
            for chunk_id in getattr(line.hash_ids, kind.field):
                if kind not in tables:
                    tables[kind] = _lengths(trace.parent, kind)
                if chunk_id not in tables[kind]:
                    raise BadInput(f"{place}: {kind.field} has the id {chunk_id}, which {kind.table} lacks")
                elements.append(chunk_id * len(_IN_PROMPT_ORDER) + number)
                document = f"passage-{chunk_id}" if kind.type == "document" else None
                chunks.append(Chunk(kind.type, kind.scope, tables[kind][chunk_id], document))
        if len(chunks) >= MAX_SEGMENTS:
            raise BadInput(f"{place}: it has {len(chunks)} chunks; the limit is {MAX_SEGMENTS - 1}")
        ends = accumulate((chunk.tokens for chunk in chunks), initial=0)
        yield Traced(
            round(line.timestamp * 1000),
            line.session_id,
            "ragpulse",
            fitted(chunks, Chunk("template", "conversation", 0), line.input_length),
            CacheKey(elements, None, array("q", (min(end, line.input_length) for end in ends))),
            line.output_length,
        )


def _lengths(folder: Path, kind: _Kind) -> dict[int, int]:
    shape = defstruct(
        "Length", [("id", ChunkId), ("token_length", Tokens)], bases=(_Length,), rename={"id": kind.id_field}
    )
    lengths: dict[int, int] = {}
    for place, row in json_lines(folder / kind.table, shape):
        assert isinstance(row, _Length)
        if lengths.setdefault(row.id, row.token_length) != row.token_length:
            raise BadInput(f"{place}: the id {row.id} has another length earlier in the file")
    return lengths
