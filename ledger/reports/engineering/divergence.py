"""Where one query got different prompts or answers, and which layer made the difference."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from ledger.reading.coverage import coverage
from ledger.reading.reader import EVERYTHING, Filters, Reader
from ledger.reports import columns as shared
from ledger.reports.engineering.prompts import Piece, Prompt, newest_prompts
from ledger.reports.shape import Column, Figure, Page, Report, Table

_LAYERS = {
    "retrieval": "The documents, or their versions, were not the same.",
    "assembly": "The documents were the same, and the prompt was not.",
    "decoding": "The prompt was the same, and the answer was not.",
}
_DIFFERENCES = {
    "documents": ("retrieval", "Other documents were retrieved."),
    "versions": ("retrieval", "The same documents came in other versions."),
    "passages": ("retrieval", "The same versions of the documents gave other text."),
    "order": ("assembly", "The same segments stood in another order."),
    "template": ("assembly", "The template, system text or tools differed."),
    "history": ("assembly", "Earlier turns, tool results or other carried text differed."),
    "model": ("decoding", "Another model answered the same prompt."),
    "sampling": ("decoding", "The same prompt got another answer from a model of the same name."),
}
_FRAME = ("template", "system", "tools")
_COLUMNS = (
    shared.AT,
    Column("entity", "Entity"),
    Column("project", "Project"),
    shared.REQUEST,
    Column("earlier_request", "Compared with", "id", "The application's last request with the same query."),
    Column("layer", "Layer", "text", "The first that differed: retrieval, then assembly, then decoding."),
    Column("explanation", "What differed"),
    Column("segment", "From segment", "id", "The first place at which the prompts differ."),
    Column("answer_differs", "Answer differs", "flag", "Not known unless both requests finished with one."),
    *shared.details(Column("difference", "Difference"), Column("query", "Query's fingerprint", "id")),
)
_NOTE = (
    "A query is the fingerprint of a prompt's last user turn, so only identical tokens count as the same "
    "query. Each request's lineage has the receipt of its sources and versions."
)


def divergence(reader: Reader, filters: Filters = EVERYTHING, page: Page | None = None) -> Report:
    """Compares each request with the last of the same entity, project and agent that had its query.

    With no page, the table has every row.
    """
    sample = newest_prompts(reader, filters)
    pairs = list(_repeats(sample.prompts))
    rows = [row for pair in reversed(pairs) if (row := _compared(*pair))]
    counts = Counter(row["layer"] for row in rows)
    covered = coverage(reader, filters)
    figures = [
        sample.figure,
        Figure("repeated_queries", "Repeated queries", len(pairs), "count", "Requests that asked again."),
        *(Figure(key, f"{key.capitalize()} diverged", counts[key], "count", _LAYERS[key]) for key in _LAYERS),
    ]
    shown = rows[page.skipped : page.skipped + page.size] if page else rows
    none = covered.none_found("divergences")
    table = Table("divergences", "Newest first", _COLUMNS, shown, none, page, len(rows) if page else None)
    return Report("Same query, different context", covered, figures, [table], [_NOTE, *sample.notes])


def _repeats(prompts: Sequence[Prompt]) -> Iterator[tuple[str, Prompt, Prompt]]:
    latest: dict[tuple[str | None, ...], Prompt] = {}
    for prompt in prompts:
        turns = [place for place, piece in enumerate(prompt.pieces) if piece.type == "user" and piece.tokens]
        # Once the model has spoken after the turn, the request is a further step and not the query again.
        if not turns or any(piece.type in ("output", "tool_input") for piece in prompt.pieces[turns[-1] :]):
            continue
        query = prompt.pieces[turns[-1]].fingerprint
        key = (prompt.entity, prompt.project, prompt.agent, query)
        if key in latest:
            yield query, latest[key], prompt
        latest[key] = prompt


def _compared(query: str, earlier: Prompt, later: Prompt) -> dict[str, Any] | None:
    answer_differs = earlier.answer != later.answer if earlier.answer and later.answer else None
    difference = _retrieval(earlier.pieces, later.pieces) or _assembly(earlier.pieces, later.pieces)
    if not difference and answer_differs:
        difference = "sampling" if earlier.model == later.model else "model"
    if not difference:
        return None
    layer, explanation = _DIFFERENCES[difference]
    before, after = _texts(earlier.pieces), _texts(later.pieces)
    places = range(max(len(before), len(after)))
    return {key: getattr(later, key) for key in ("at_ms", "entity", "project", "request")} | {
        "earlier_request": earlier.request,
        "layer": layer,
        "difference": difference,
        "explanation": explanation,
        "segment": next((at for at in places if before[at : at + 1] != after[at : at + 1]), None),
        "answer_differs": answer_differs,
        "query": query,
    }


def _retrieval(*prompts: Sequence[Piece]) -> str | None:
    """A document with no id is known by its text."""
    before, after = (
        {
            (piece.document or piece.fingerprint, piece.version, piece.fingerprint)
            for piece in pieces
            if piece.document or piece.type == "document"
        }
        for pieces in prompts
    )
    for depth, difference in enumerate(("documents", "versions", "passages"), 1):
        if {source[:depth] for source in before} != {source[:depth] for source in after}:
            return difference
    return None


def _assembly(before: Sequence[Piece], after: Sequence[Piece]) -> str | None:
    if _texts(before) == _texts(after):
        return None
    if sorted(_texts(before)) == sorted(_texts(after)):
        return "order"
    # More turns bring more of the template's marks, so those count only where the turns are the same.
    if _texts(before, ("system", "tools")) != _texts(after, ("system", "tools")):
        return "template"
    carried = {piece.type for piece in (*before, *after)}.difference(_FRAME)
    return "template" if sorted(_texts(before, carried)) == sorted(_texts(after, carried)) else "history"


def _texts(pieces: Sequence[Piece], types: Collection[str] | None = None) -> list[str]:
    return [piece.fingerprint for piece in pieces if types is None or piece.type in types]
