"""The Overview's four verdicts: findings, budgets, engines and coverage.

Each is a report whose title is a question. Its `answer` figure replies in a few words, its `level` figure is
one of `StatusLevel`, and its notes give the supporting counts.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from cacheledger.core.times import DAY_MS, to_datetime
from ledger.analytics.coverage import Coverage, coverage, has_only_imports
from ledger.analytics.coverage_wording import GapWording, pluralize
from ledger.analytics.projections.rollups.sums import roll_up_sql
from ledger.analytics.reader import NO_FILTERS, Filters, LedgerReader
from ledger.analytics.severity import SEVERITIES, SEVERITY_RULE
from ledger.reports.compliance.findings import count_findings, finding_groups
from ledger.reports.contracts.current import contracts
from ledger.reports.controls import controls
from ledger.reports.descriptions import describe_worst
from ledger.reports.display_names import DisplayNames
from ledger.reports.finance.budgets import budgets_report
from ledger.reports.model import Figure, Report
from ledger.services.cases.grouping import is_only_chance

StatusLevel = Literal["good", "info", "warning", "bad"]

_MAX_NAMED = 3
"""How many budgets, or providers, the notes name."""


def findings_status(reader: LedgerReader, filters: Filters = NO_FILTERS) -> Report:
    """`worst` and `severity` describe the most severe finding that was neither prevented nor mere chance."""
    groups, covered = finding_groups(reader, filters), coverage(reader, filters)
    counts, names = count_findings(groups), DisplayNames(reader.policies, filters.zone)
    violations, unknowns, prevented = (counts[key] for key in ("violations", "unknowns", "prevented"))
    level: StatusLevel
    if violations:
        level, answer = "bad", pluralize(violations, "violation")
    elif unknowns or not covered.complete:
        level, answer = "warning", "Cannot be ruled out"
    else:
        level, answer = "good", "Nothing got through" if prevented else "No findings"
    notes = _violations_by_severity(groups)
    if unknowns:
        notes.append(f"Undecided, as a fact is missing: {unknowns:,}")
    elif not violations:
        notes.append(covered.empty_message("other findings" if prevented else "findings"))
    if prevented:
        notes.append(f"Prevented by an engine: {prevented:,}")
    detected = [row for row in groups if row["outcome"] == "detected" and row["findings"]]
    worst = next((row for row in detected if not is_only_chance(reader, filters, row)), None)
    if detected and not worst:
        notes.append("All that got through is a chance overlap of a few words, which raises no case.")
    more = (
        Figure("findings", "Findings", counts["findings"]),
        Figure("severity", "Severity", worst and worst["severity"], "text", SEVERITY_RULE),
        Figure("worst", "The most severe finding", worst and _worst_sentence(worst, names), "text"),
    )
    return _status("Is anything wrong?", covered, level, answer, notes, *more)


def budgets_status(reader: LedgerReader, filters: Filters = NO_FILTERS, month: str | None = None) -> Report:
    report = budgets_report(reader, filters, month)
    rows = [row for row in report.table("budgets").rows if row["budget"] is not None]
    notes = [_budget_note(row) for row in rows[:_MAX_NAMED]]
    level: StatusLevel
    if not rows and report.value("closed"):
        level, answer, notes = "info", "No budget was set", ["The month closed with no budget."]
    elif not rows:
        level, answer, notes = "info", "No budget is set", ["Finance can set one for an entity or a project."]
    elif report.value("over"):
        level, answer = "bad", f"{report.value('over'):,} of {len(rows):,} over budget"
    elif report.value("near"):
        level, answer = "warning", f"{report.value('near'):,} of {len(rows):,} near the limit"
    elif report.value("within") < len(rows):
        level, answer = "warning", "Not fully measured"
    else:
        level, answer = "good", "Within every budget"
    measured = Figure("month", "Month", report.value("month"), "text")
    return _status("Are we within budget?", report.coverage, level, answer, notes, measured)


def engines_status(reader: LedgerReader, filters: Filters = NO_FILTERS) -> Report:
    """The `cause` figure says what set the level: silent, drifted, paused, stopped, hosted, or None."""
    report = contracts(reader, filters)
    states = Counter(replica.state for replica in report.coverage.replicas)
    only_imports, drifted = has_only_imports(reader), report.value("drifted_replicas")
    silent = 0 if only_imports else states["silent"] + states["never_heard"]
    switches = controls(reader).table("switches").rows
    unmatched = sum(row["matched"] is False for row in switches)
    level: StatusLevel
    if silent:
        level, cause, answer = "bad", "silent", f"{pluralize(silent, 'server')} silent"
    elif drifted:
        level, cause, answer = "warning", "drifted", f"{pluralize(drifted, 'server')} drifted"
    elif switches:
        level, cause, answer = "warning", "paused", "Reuse is paused"
        if unmatched == len(switches):
            answer = "A pause matches nothing yet"
    elif only_imports:
        level, cause, answer = "info", "hosted", "None is in use"
    elif not states["running"]:
        level, cause, answer = "info", "stopped", "None is running"
    else:
        level, cause, answer = "good", None, f"{pluralize(states['running'], 'server')} running"
    notes = [
        f"Servers running: {states['running']:,} of {states.total():,}",
        f"Stopped: {states['stopped']:,}, silent: {silent:,}",
        f"With drifted settings: {drifted:,}",
        f"Reuse paused: {len(switches):,}" + (f" ({unmatched:,} matching nothing yet)" if unmatched else ""),
    ]
    if only_imports:
        notes = ["All usage is imported from hosted providers.", *(notes[-1:] if switches else ())]
    return _status(
        "Are the engines well?",
        report.coverage,
        level,
        answer,
        notes,
        Figure("cause", "Cause", cause, "text"),
    )


def coverage_status(reader: LedgerReader, filters: Filters = NO_FILTERS) -> Report:
    covered = coverage(reader, filters)
    level: StatusLevel
    if covered.complete:
        level, answer = "good", "Nothing is missing"
    else:
        level, answer = "warning", f"{pluralize(len(covered.holes), 'gap')} in the records"
    unsigned = sum(max(log.entries + log.behind - log.signed, 0) for log in covered.logs)
    notes = [
        covered.money_verdict,
        *_import_notes(reader, filters),
        *([f"Records not yet shown: {covered.behind:,}"] if covered.behind else []),
        *([f"Records not yet signed: {unsigned:,}"] if unsigned else []),
    ]
    last_signed = max((log.signed_at for log in covered.logs if log.signed_at), default=None)
    times = (
        Figure("last_event_ms", "Last event", covered.last_received, "time"),
        Figure("last_checkpoint_ms", "Last signed", last_signed, "time"),
    )
    return _status("Can the figures be trusted?", covered, level, answer, notes, *times)


def _budget_note(row: Mapping[str, Any]) -> str:
    if row["used"] is None:
        return f"{row['name']}: {row['status'].lower()}"
    return f"{row['name']}: {'at least ' if row['lower_bound'] else ''}{row['used']:.0%}"


def _import_notes(reader: LedgerReader, filters: Filters) -> list[str]:
    """No gap shows usage that was never imported, so this says where each provider's records end."""
    if not any(boot.origin == "provider" for boot in reader.boots):
        return []
    newest = reader.rows(
        f"""SELECT engine, max(last_ms) AS last_ms FROM {roll_up_sql("traffic")}
        WHERE hosted AND {filters.entity_condition("entity")} GROUP BY engine ORDER BY last_ms, engine""",
        filters,
    )
    words = GapWording(reader, filters.zone)
    return [
        f"Any {words.engine(row['engine'])} cost after {words.moment(row['last_ms'])} is not imported yet."
        for row in newest
        if row["last_ms"] < min(filters.period.end, reader.now) - DAY_MS
    ][:_MAX_NAMED]


def _violations_by_severity(groups: list[dict[str, Any]]) -> list[str]:
    counts = count_findings(
        [row for row in groups if (row["certainty"], row["outcome"]) == ("violation", "detected")]
    )
    return [f"{each.capitalize()}: {counts[each]:,}" for each in SEVERITIES if counts[each]]


def _worst_sentence(group: dict[str, Any], names: DisplayNames) -> str:
    day = f"{to_datetime(group['last_ms'], names.zone):%-d %B %Y}"
    when = f"on {day}" if group["findings"] == 1 else f"{group['findings']:,} times, last on {day}"
    return f"{group['severity'].capitalize()}: {describe_worst(group, names)}, {when}."


def _status(
    question: str, covered: Coverage, level: StatusLevel, answer: str, notes: Sequence[str], *more: Figure
) -> Report:
    figures = [Figure("level", "Level", level, "text"), Figure("answer", "Answer", answer, "text"), *more]
    return Report(question, covered, figures, notes=notes)
