"""Findings as cases: one row for each cause, and one case with its findings and actions."""

from collections import Counter
from typing import Any

from cacheledger.core.entries import ADMIN_LOG
from cacheledger.core.times import Period
from ledger.analytics.coverage import coverage
from ledger.analytics.reader import NO_FILTERS, Filters, LedgerReader
from ledger.analytics.severity import SEVERITIES
from ledger.reports import columns
from ledger.reports.descriptions import explain_finding
from ledger.reports.display_names import finding_title
from ledger.reports.model import FIRST_PAGE, Column, Figure, Page, Report, Table
from ledger.services.cases.actions import (
    NEEDS_ACTION,
    CaseAccepted,
    CaseAction,
    CaseAssigned,
    CaseCommented,
    CaseHistory,
    CaseReopened,
    CaseResolved,
    case_state,
    read_case_histories,
    read_note,
)
from ledger.services.cases.grouping import Case, find_case, group_findings, query_case_findings

_SERVED = Column("served_tokens", "Served", "tokens", "Served from cache in these findings.")
_TIMES = (Column("first_ms", "First", "time", detail=True), Column("last_ms", "Last", "time"))
_CASES = (
    Column("case", "Case", "id", "It stays the same as findings arrive, and after a rebuild."),
    Column("summary", "What happened"),
    Column(
        "status",
        "Status",
        "text",
        "Open, acknowledged, accepted, lapsed (its acceptance has ended), resolved or reopened. "
        "It is the status now, whatever the period.",
    ),
    Column("cause", "Cause", "text", "Isolation is reuse across a scope, an entity or a cache salt.", True),
    *columns.as_details(columns.CERTAINTY, columns.OUTCOME),
    columns.OWNER,
    columns.WRITER_ENTITY,
    columns.RECIPIENT,
    columns.ENGINE,
    columns.FINDINGS,
    *columns.as_details(_SERVED, Column("stored_tokens", "Stored", "tokens", "Stored in these findings.")),
    *_TIMES,
    Column("assignee", "Assignee"),
    *columns.as_details(
        Column(
            "accepted_until",
            "Accepted until",
            "text",
            "The last day, in UTC, on which the risk is accepted, new findings included.",
        ),
        Column("codes", "Finding codes"),
    ),
    columns.SENSITIVITY._replace(definition="That of the data in its most severe finding."),
    columns.SEVERITY,
)
_CHANCE = (columns.OWNER, columns.RECIPIENT, columns.ENGINE, columns.FINDINGS, _SERVED, *_TIMES)
_ACTIONS = (
    Column("at_ms", "Time", "time"),
    Column("act", "Action"),
    Column("author", "Author"),
    Column("note", "Note", "text", "It can no longer be read once someone in the case is erased."),
    columns.ENTRY,
    *columns.as_details(columns.LOG),
)
_WITHHELD = (
    "Findings that name your entities, in cases of another entity or of a whole engine: {:,}. "
    "They are listed under Findings."
)
_NO_ENTRIES = "This case has no entries: see the report on the ledger's residency."
_CASE_FINDINGS = (
    columns.AT,
    columns.FINDING,
    columns.TOKENS,
    columns.REQUEST,
    columns.WRITER,
    Column("person", "Writer's user", "id", "A reference (handle) that does not reveal who it is."),
    Column(
        "consumer_person", "Recipient's user", "id", "A reference (handle) that does not reveal who it is."
    ),
    Column("guess", "Guess", "flag", "One of a recipient's repeated, growing overlaps with one request."),
    columns.ENTRY,
    *columns.as_details(columns.CERTAINTY, columns.TYPE),
    columns.SENSITIVITY,
    *columns.as_details(columns.POLICY, columns.LOG),
)
_SUMMARIES = {
    "guessing": "Someone may be guessing another's prompt",
    "isolation": "Cached data was served to the wrong recipient",
    "residency": "Data went where it is not permitted",
    "unlabelled": "Requests came with no owner",
}
_CROSSED = {"isolation": "Cached data was served to another entity"}
_UNDECIDED = {
    "isolation": "Cached data may have been served to the wrong recipient",
    "residency": "Data went to or from an unknown jurisdiction",
}
_PREVENTED = {
    "residency": "Data was refused for its jurisdiction",
    "unlabelled": "Requests with no owner were stopped",
}


def cases(reader: LedgerReader, filters: Filters = NO_FILTERS) -> Report:
    """The cases with a finding in the period. Those that need action come first, the most severe on top."""
    grouped, covered = group_findings(reader, filters), coverage(reader, filters)
    with reader.ledger.database.reading() as connection:
        histories = read_case_histories(connection)
    rows, chance = (
        sorted(
            (_case_row(reader, each, histories[each.key.id]) for each in group if each.codes), key=_urgency
        )
        for group in (grouped.cases, grouped.chance)
    )
    statuses = [row["status"] for row in rows]
    figures = [
        Figure(
            "open_cases",
            "Need action",
            sum(each in NEEDS_ACTION for each in statuses),
            "count",
            "Cases that are open, acknowledged or reopened, or whose acceptance has lapsed.",
        ),
        Figure("accepted_cases", "Accepted", statuses.count("accepted")),
        Figure("resolved_cases", "Resolved", statuses.count("resolved")),
        Figure(
            "chance_findings",
            "Chance overlaps",
            sum(row["findings"] for row in chance),
            "count",
            "Two prompts happened to begin with the same few words. That raises no case.",
        ),
    ]
    notes = [_WITHHELD.format(grouped.withheld)] if grouped.withheld else []
    tables = [
        Table(
            "cases",
            "Cases, most urgent first",
            _CASES,
            rows,
            notes[0] if notes else covered.empty_message("cases"),
        ),
        Table(
            "chance",
            "Chance overlaps, which raise no case",
            _CHANCE,
            chance,
            covered.empty_message("chance overlaps"),
        ),
    ]
    return Report("Cases", covered, figures, tables, notes)


def describe_open_cases(report: Report) -> str:
    """Counts the cases of the report `cases` that need action, by severity."""
    counts = Counter(row["severity"] for row in report.table("cases").rows if row["status"] in NEEDS_ACTION)
    if not counts:
        return "No case needs action."
    subject = "1 case needs" if counts.total() == 1 else f"{counts.total():,} cases need"
    return (
        f"{subject} action: {', '.join(f'{counts[each]:,} {each}' for each in SEVERITIES if counts[each])}."
    )


def case_detail(reader: LedgerReader, case: Case | str, page: Page = FIRST_PAGE) -> Report:
    """One case over all time, with a page of its findings."""
    case = find_case(reader, case) if isinstance(case, str) else case
    with reader.ledger.database.reading() as connection:
        history = read_case_histories(connection)[case.key.id]
        actions = [
            {"at_ms": at, "act": _describe_action(action), "entry": entry, "log": ADMIN_LOG}
            | {"author": author, "note": read_note(connection, action) or (action.sealed and "Erased.")}
            for entry, at, author, action in reversed(history)
            if _sees_all_parties(reader, case)
        ]
    members = query_case_findings(
        reader,
        case.key,
        f"""SELECT {", ".join(column.key for column in _CASE_FINDINGS)} FROM members
        ORDER BY at_ms DESC, log, entry DESC, code LIMIT $size OFFSET $skipped""",
        size=page.size,
        skipped=page.offset,
    )
    if (limit := reader.viewer.entities) is not None:
        sides = {"person": case.key.writer_entity, "consumer_person": case.key.consumer}
        hidden = dict.fromkeys(column for column, side in sides.items() if side not in limit)
        members = [row | hidden for row in members]
    row, total = _case_row(reader, case, history), case.findings if case.key.engine else 0
    no_actions = (
        "Nobody has worked on it yet."
        if _sees_all_parties(reader, case)
        else "Its actions concern another entity too."
    )
    tables = [
        Table("entries", "Its findings, newest first", _CASE_FINDINGS, members, _NO_ENTRIES, page, total),
        Table("acts", "Actions, newest first", _ACTIONS, actions, no_actions),
    ]
    figures = [
        Figure.of(column, row)._replace(detail=row[column.key] is None or column.key in ("cause", "codes"))
        for column in _CASES
    ]
    notes = [explain_finding({"code": code, "certainty": case.key.certainty}) for code in case.codes if total]
    covered = coverage(
        reader, Filters(Period(case.first_ms or 0), tuple(sorted(case.key.parties)), reader.zone)
    )
    return Report(f"Case {case.key.id}", covered, figures, tables, notes)


def _sees_all_parties(reader: LedgerReader, case: Case) -> bool:
    return reader.viewer.entities is None or case.key.parties <= reader.viewer.entities


def _case_row(reader: LedgerReader, case: Case, history: CaseHistory) -> dict[str, Any]:
    status, assignee, until = case_state(case, history, reader.now)
    cause = "guessing" if case.guessing else case.key.cause
    summaries = _SUMMARIES | (_CROSSED if case.worst.code == "cross_entity" else {})
    summaries |= _UNDECIDED if case.key.certainty == "unknown" else {}
    summaries |= _PREVENTED if case.key.outcome == "prevented" else {}
    return {
        **case._asdict(),
        **case.key._asdict(),
        "case": case.key.id,
        "cause": cause,
        "severity": case.worst.severity,
        "sensitivity": case.worst.sensitivity,
        "summary": summaries.get(cause) or finding_title(cause, case.key.certainty),
        "status": status,
        "assignee": assignee if _sees_all_parties(reader, case) else None,
        "accepted_until": until and until.isoformat(),
        "findings": sum(case.codes.values()),
        "codes": " ".join(case.codes),
    }


def _urgency(row: dict[str, Any]) -> tuple[object, ...]:
    return row["status"] not in NEEDS_ACTION, row["worst"].rank, -row["last_ms"], row["case"]


def _describe_action(action: CaseAction) -> str:
    if isinstance(action, CaseAssigned):
        return f"Assigned to {action.assignee}"
    if isinstance(action, CaseAccepted):
        return f"Accepted until {action.until}"
    if isinstance(action, CaseCommented):
        return "Commented"
    if isinstance(action, CaseReopened):
        return "Reopened"
    return "Resolved" if isinstance(action, CaseResolved) else "Acknowledged"
