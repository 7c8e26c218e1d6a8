"""Where one query got different prompts or answers, and which layer made the difference."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from ledger.analytics.coverage import coverage
from ledger.analytics.reader import NO_FILTERS, Filters, LedgerReader
from ledger.reports import columns
from ledger.reports.engineering.projects import PROJECT, narrow_to_project, whole_entity
from ledger.reports.engineering.prompts import FingerprintedPrompt, FingerprintedSegment, newest_prompts
from ledger.reports.model import Column, Figure, Page, Report, Table

_LAYERS = {
    "retrieval": "The documents, or their versions, were not the same.",
    "assembly": "The documents were the same, and the prompt was not.",
    "decoding": "The prompt was the same, and the answer was not.",
}
_DIFFERENCES = {
    "documents": ("retrieval", "Other documents were retrieved."),
    "versions": ("retrieval", "The same documents came in other versions."),
    "passages": ("retrieval", "The same versions of the documents gave other text."),
    "order": ("assembly", "The same segments were in a different order."),
    "template": ("assembly", "The template, system text or tools differed."),
    "history": ("assembly", "Earlier turns, tool results or other carried text differed."),
    "model": ("decoding", "Another model answered the same prompt."),
    "sampling": ("decoding", "The same prompt got another answer from a model of the same name."),
}
_TEMPLATE_TYPES = ("template", "system", "tools")
_COLUMNS = (
    columns.AT,
    Column("entity", "Entity"),
    PROJECT,
    columns.REQUEST,
    Column("earlier_request", "Compared with", "id", "The application's last request with the same query."),
    Column("layer", "Layer", "text", "The first that differed: retrieval, then assembly, then decoding."),
    Column("explanation", "What differed"),
    Column("segment", "From segment", "id", "The first position at which the prompts differ."),
    Column("answer_differs", "Answer differs", "flag", "Not known unless both requests finished with one."),
    *columns.as_details(
        Column(
            "difference",
            "Difference",
            "text",
            " ".join(f"{key} ({layer}): {meaning}" for key, (layer, meaning) in _DIFFERENCES.items()),
        ),
        Column("query", "Query's fingerprint", "id"),
    ),
)
_NOTE = (
    "A query is the fingerprint of a prompt's last user turn, so only identical tokens count as the same "
    "query. Each request's lineage has the receipt of its sources and versions."
)


def divergence(
    reader: LedgerReader, filters: Filters = NO_FILTERS, page: Page | None = None, project: str | None = None
) -> Report:
    """Compares each request with the last of the same entity, project and agent that had its query.

    With no page, the table has every row.
    """
    filters = narrow_to_project(reader, filters, project)
    sample = newest_prompts(reader, filters)
    pairs = list(_repeated_queries(sample.prompts))
    rows = [row for pair in reversed(pairs) if (row := _compare_requests(*pair))]
    counts = Counter(row["layer"] for row in rows)
    covered = coverage(reader, whole_entity(filters))
    figures = [
        sample.figure,
        Figure(
            "repeated_queries",
            "Repeated queries",
            len(pairs),
            "count",
            "Requests that repeated an earlier query.",
        ),
        *(Figure(key, f"{key.capitalize()} diverged", counts[key], "count", _LAYERS[key]) for key in _LAYERS),
    ]
    shown = rows[page.offset : page.offset + page.size] if page else rows
    empty = covered.empty_message("divergences")
    table = Table("divergences", "Newest first", _COLUMNS, shown, empty, page, len(rows) if page else None)
    return Report("Same query, different context", covered, figures, [table], [_NOTE, *sample.notes])


def _repeated_queries(
    prompts: Sequence[FingerprintedPrompt],
) -> Iterator[tuple[str, FingerprintedPrompt, FingerprintedPrompt]]:
    latest: dict[tuple[str | None, ...], FingerprintedPrompt] = {}
    for prompt in prompts:
        turns = [
            index
            for index, segment in enumerate(prompt.segments)
            if segment.type == "user" and segment.tokens
        ]
        # If model output follows the last user turn, this is a later step of an agent, not a repeat.
        if not turns or any(
            segment.type in ("output", "tool_input") for segment in prompt.segments[turns[-1] :]
        ):
            continue
        query = prompt.segments[turns[-1]].fingerprint
        key = (prompt.entity, prompt.project, prompt.agent, query)
        if key in latest:
            yield query, latest[key], prompt
        latest[key] = prompt


def _compare_requests(
    query: str, earlier: FingerprintedPrompt, later: FingerprintedPrompt
) -> dict[str, Any] | None:
    answer_differs = earlier.answer != later.answer if earlier.answer and later.answer else None
    difference = _retrieval_difference(earlier.segments, later.segments) or _assembly_difference(
        earlier.segments, later.segments
    )
    if not difference and answer_differs:
        difference = "sampling" if earlier.model == later.model else "model"
    if not difference:
        return None
    layer, explanation = _DIFFERENCES[difference]
    before, after = _fingerprints(earlier.segments), _fingerprints(later.segments)
    positions = range(max(len(before), len(after)))
    return {key: getattr(later, key) for key in ("at_ms", "entity", "project", "request")} | {
        "earlier_request": earlier.request,
        "layer": layer,
        "difference": difference,
        "explanation": explanation,
        "segment": next((at for at in positions if before[at : at + 1] != after[at : at + 1]), None),
        "answer_differs": answer_differs,
        "query": query,
    }


def _retrieval_difference(*prompts: Sequence[FingerprintedSegment]) -> str | None:
    """Returns the first difference in retrieval. A document with no id is identified by its text."""
    before, after = (
        {
            (segment.document or segment.fingerprint, segment.version, segment.fingerprint)
            for segment in segments
            if segment.document or segment.type == "document"
        }
        for segments in prompts
    )
    for depth, difference in enumerate(("documents", "versions", "passages"), 1):
        if {source[:depth] for source in before} != {source[:depth] for source in after}:
            return difference
    return None


def _assembly_difference(
    before: Sequence[FingerprintedSegment], after: Sequence[FingerprintedSegment]
) -> str | None:
    if _fingerprints(before) == _fingerprints(after):
        return None
    if sorted(_fingerprints(before)) == sorted(_fingerprints(after)):
        return "order"
    # More turns bring more of the template's markers, so those count only where the turns are the same.
    if _fingerprints(before, ("system", "tools")) != _fingerprints(after, ("system", "tools")):
        return "template"
    carried = {segment.type for segment in (*before, *after)}.difference(_TEMPLATE_TYPES)
    return (
        "template"
        if sorted(_fingerprints(before, carried)) == sorted(_fingerprints(after, carried))
        else "history"
    )


def _fingerprints(
    segments: Sequence[FingerprintedSegment], types: Collection[str] | None = None
) -> list[str]:
    return [segment.fingerprint for segment in segments if types is None or segment.type in types]
