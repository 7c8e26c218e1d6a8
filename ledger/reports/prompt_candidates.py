"""The prompts that several entities send, for the officer who decides whether one is public."""

from dataclasses import replace

from ledger.analytics.reader import NO_FILTERS, Filters, LedgerReader
from ledger.reports.engineering.readiness.report import MAX_CANDIDATES, shared_prompts
from ledger.reports.model import Column, Report, Table

_COLUMNS = (
    Column("types", "Part of the prompt", "text", "A system message, a tool set or both."),
    Column("entities", "Sent by"),
    Column("requests", "Requests", "count"),
    Column("tokens", "Length", "tokens", "The shared part that is not yet public."),
    Column(
        "won_tokens",
        "Work saved",
        "tokens",
        "What engines would not have computed again, had it been public.",
    ),
    Column("request_id", "An example request", "id", "The id that the engine returned to the application."),
)
_PARTS = {"system": "instructions", "tools": "tools"}
_NOTES = (
    "The ledger holds no text. Ask the application's team for the text of the example request, read it, and "
    "then approve it. That several entities send a text does not make it public.",
    f"This lists up to {MAX_CANDIDATES} prompts, from the newest requests to engines that only observe.",
)


def prompt_candidates(reader: LedgerReader, filters: Filters = NO_FILTERS) -> Report:
    """The engineers' list of shared prompts, without its costs."""
    report = shared_prompts(reader, filters)
    rows = [
        {each.key: row[each.key] for each in _COLUMNS}
        | {"types": " and ".join(_PARTS.get(each, each) for each in row["types"].split(" and ")).capitalize()}
        for row in report.tables[0].rows
    ]
    empty = "No private prompt was sent by several entities."
    if not report.value("requests"):
        empty = (
            "No engine that only observes served a request in this period, so there is nothing to compare."
        )
    table = Table("candidates", "Prompts that several entities send", _COLUMNS, rows, empty)
    return replace(
        report,
        title="Candidates for public prompts",
        figures=[],
        tables=[table],
        notes=_NOTES if rows else (),
    )
