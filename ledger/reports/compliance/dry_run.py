"""Judges a past period under a draft policy. Nothing is written, and old entries keep their verdicts."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import msgspec

from cacheledger.core.events import (
    Caller,
    DecisionEvent,
    EngineStart,
    Event,
    Exposure,
    Hit,
    HostedUsage,
    SegmentLabels,
    Store,
)
from cacheledger.core.fold import PolicyEvaluator
from cacheledger.core.policy.model import Policy, PolicyHistory, PolicyVersion
from cacheledger.core.policy.verdicts import Finding
from cacheledger.core.times import DAY_MS
from ledger.analytics.coverage import coverage
from ledger.analytics.newest_requests import split_into_days
from ledger.analytics.reader import NO_FILTERS, Filters, LedgerReader
from ledger.analytics.residency import residency_findings
from ledger.analytics.visible_engines import is_engine_visible
from ledger.reports import columns
from ledger.reports.compliance.policy_rules import draft_changes, fingerprint, version_name
from ledger.reports.descriptions import explain_finding
from ledger.reports.model import Column, Figure, Report, Table

Row = dict[str, Any]

_KEY = (
    Column("change", "Change", "text", "Gained: only the draft finds this. Lost: the draft no longer does."),
    Column("code", "Finding", "text", "The rule that was broken."),
    Column("certainty", "Verdict", "text", "A violation, or unknown where a fact is missing."),
    Column("outcome", "Outcome", "text", "Detected after it happened, or prevented.", detail=True),
    columns.OWNER,
    columns.RECIPIENT,
    columns.SENSITIVITY,
    columns.ENGINE,
    Column("fields", "Fields", "text", "The cache contract's fields that drifted.", True),
)
_CHANGES = (
    *_KEY,
    Column("findings", "Findings", "count"),
    Column("first_ms", "First", "time", detail=True),
    Column("last_ms", "Last", "time"),
    Column("explanation", "Explanation", detail=True),
    Column(
        "due_to_draft",
        "Due to this draft",
        "count",
        "Where the draft differs from the newest version. The other findings come from earlier changes.",
    ),
)
_REQUESTS_PER_QUERY = 500_000
"""Bounds the memory that counting needs."""
_NOTES = (
    "The draft was tried on the whole period, whatever its date. Each event is compared with its verdict "
    "under the version of its own day. Nothing was recorded.",
    "How requests were labelled, and what engines cached or refused, stay as they were. "
    "So a draft's default labels and limits change no finding here.",
)


def dry_run(
    reader: LedgerReader,
    draft: Policy,
    filters: Filters = NO_FILTERS,
    draft_name: str | None = None,
    drafted_by: str | None = None,
) -> Report:
    """Each distinct set of facts is judged once under the policy of its day, and once under the draft."""
    recorded = {0: Policy()} | {each.version: each.policy for each in reader.ledger.policies().versions}
    evaluators, drafted = (
        {version: PolicyEvaluator(_as_only_version(policy)) for version, policy in recorded.items()},
        PolicyEvaluator(_as_only_version(draft)),
    )
    newest = evaluators[reader.policies.newest.version]
    changes: dict[tuple[Any, ...], Row] = {}
    totals: Counter[str] = Counter()
    for facts, event in _representative_events(reader, filters):
        before, after = (
            _count_findings(evaluators[facts["policy"]], facts, event),
            _count_findings(drafted, facts, event),
        )
        without_draft = _count_findings(newest, facts, event) if before != after else before
        own = {"gained": after - without_draft, "lost": without_draft - after}
        for change, found in (("gained", after - before), ("lost", before - after), ("kept", before & after)):
            for finding, times in found.items():
                row: Row = _finding_row(finding, facts, event) | {"change": change}
                parties = {row["owner"], row["consumer"], facts.get("writer_entity")}
                if filters.entities and parties.isdisjoint(filters.entities):
                    continue
                totals[change] += times * facts["events"]
                if change != "kept":
                    row |= {"findings": 0, "due_to_draft": 0, "first_ms": facts["first_ms"], "last_ms": 0}
                    row = changes.setdefault(tuple(row[column.key] for column in _KEY), row)
                    row["findings"] += times * facts["events"]
                    row["due_to_draft"] += min(own[change][finding], times) * facts["events"]
                    row["first_ms"] = min(row["first_ms"], facts["first_ms"])
                    row["last_ms"] = max(row["last_ms"], facts["last_ms"])
    rows: list[Row] = [
        changes[key] | {"explanation": explain_finding(changes[key])} for key in sorted(changes, key=str)
    ]
    for row in _ledger_residency_changes(reader, draft, filters):
        totals[row["change"]] += 1
        if row["change"] != "kept":
            rows.append(row)
    rows.sort(key=lambda row: (row["change"], -row["findings"]))
    covered = coverage(reader, filters)
    figures = [
        Figure("gained", "Findings gained", totals["gained"], "count", "Findings that only the draft makes."),
        Figure(
            "lost",
            "Findings lost",
            totals["lost"],
            "count",
            "Recorded findings that the draft does not make.",
        ),
        Figure(
            "kept",
            "Findings unchanged",
            totals["kept"],
            "count",
            "Leaves out findings that no policy affects.",
        ),
    ]
    table = Table("changes", "Findings gained and lost", _CHANGES, rows, covered.empty_message("differences"))
    tables = [table, *draft_changes(reader, draft)]
    subject = {
        "Draft": f"{draft_name or 'Unnamed'} (fingerprint {fingerprint(draft)})",
        **({"Drafted by": drafted_by} if drafted_by else {}),
        "Compared with": version_name(reader.policies.newest.version),
    }
    return Report("Policy dry run", covered, figures, tables, _NOTES, subject=subject)


def _as_only_version(policy: Policy) -> PolicyHistory:
    return PolicyHistory([PolicyVersion(1, 0, policy)])


def _ledger_residency_changes(reader: LedgerReader, draft: Policy, filters: Filters) -> Iterator[Row]:
    """The ledger's own residency, as periods in which an entity has a finding under either policy."""
    recorded, drafted = (
        residency_findings(reader, filters),
        residency_findings(reader, filters, _as_only_version(draft)),
    )
    spans: defaultdict[tuple[Any, ...], tuple[list[Row], list[Row]]] = defaultdict(lambda: ([], []))
    for side, found in enumerate((recorded, drafted)):
        for row in found:
            spans[row["owner"], row["certainty"]][side].append(row)
    for sides in spans.values():
        rows = [*sides[0], *sides[1]]
        for first, last in pairwise(sorted({row[end] for row in rows for end in ("first_ms", "last_ms")})):
            before, after = (any(r["first_ms"] <= first < r["last_ms"] for r in side) for side in sides)
            if before or after:
                change = "kept" if before and after else "lost" if before else "gained"
                span = {"change": change, "first_ms": first, "last_ms": last, "due_to_draft": None}
                yield dict.fromkeys(column.key for column in _KEY) | rows[0] | span


def _count_findings(evaluator: PolicyEvaluator, facts: Row, event: Event) -> Counter[Finding]:
    """Counts an event's findings. Those that differ only in the owner's jurisdiction count as the same."""
    verdict = evaluator.verdict(facts["engine"], event)[1]
    return Counter(
        msgspec.structs.replace(each, place=None) for each in (verdict.findings if verdict else ())
    )


def _finding_row(finding: Finding, facts: Row, event: Event) -> Row:
    row = {key: facts.get(key) for key in ("owner", "consumer", "sensitivity", "engine")}
    if isinstance(event, DecisionEvent) and finding.part is not None:
        part = event.unstored[finding.part]
        row |= {"owner": part.owner, "sensitivity": part.sensitivity}
    return row | msgspec.structs.asdict(finding) | {"fields": finding.fields or None}


def _representative_events(reader: LedgerReader, filters: Filters) -> Iterator[tuple[Row, Event]]:
    """One event for each group of a day's events that agree in every field that a verdict depends on."""
    parts = split_into_days(reader, filters.period, _REQUESTS_PER_QUERY)

    def grouped(facts: str, table: str, condition: str = "true", same: str = "log, entry") -> list[Row]:
        """Rows that agree in the `same` columns count once, as they do in the findings."""
        sql = f"""SELECT at_ms // {DAY_MS} AS day, policy, engine, {facts},
            count(DISTINCT hash({same})) AS events, min(at_ms) AS first_ms, max(at_ms) AS last_ms
            FROM {table} WHERE {filters.where()} AND {condition} GROUP BY ALL ORDER BY day"""
        rows = []
        for part in parts:
            with reader.scan_period(part):
                rows += reader.rows(sql, Filters(part, filters.entities))
        return rows

    for row in grouped("owner, writer_entity, sensitivity, tier", "stores", same="boot, writer, segment"):
        labels = SegmentLabels("user", "none", row["sensitivity"], row["owner"])
        yield row, Store(row["first_ms"], "w", 0, 0, 0, labels, row["tier"], row["writer_entity"])
    facts = "owner, sensitivity, scope, consumer, writer_entity, shared, possible, salts_differ"
    one_reuse = "boot, request, writer, segment"
    for row in grouped(f"{facts}, writer IS NOT NULL AS seen", "reuses", "exposure", one_reuse):
        labels = SegmentLabels("user", row["scope"], row["sensitivity"], row["owner"])
        same = {key: row[key] for key in ("writer_entity", "shared", "possible", "salts_differ")}
        writer = "w" if row["seen"] else None
        yield row, Exposure(row["first_ms"], "r", 0, 0, 0, labels, row["consumer"], writer, **same)
    facts = """entity AS consumer, outcome, restrictions ->> '$[*].cause' AS causes,
        [{owner: part.owner, sensitivity: part.sensitivity} FOR part IN unstored] AS unstored"""
    with reader.scan_period(filters.period):
        restricted = reader.rows("SELECT 1 FROM decisions WHERE restrictions IS NOT NULL LIMIT 1")
    for row in grouped(facts, "decisions", "restrictions IS NOT NULL") if restricted else ():
        decided = {
            "at": row["first_ms"],
            "request": "r",
            "entity": row["consumer"],
            "outcome": row["outcome"],
        }
        decided["restrictions"] = [{"segment": 0, "cause": cause} for cause in row["causes"]]
        yield row, msgspec.convert(decided | {"unstored": row["unstored"] or ()}, DecisionEvent)
    facts = "provider, region, retention_s, entity AS owner, entity AS consumer, project"
    for row in grouped(facts, "hits", "provider IS NOT NULL AND entity IS NOT NULL"):
        hosted = HostedUsage(row["provider"], region=row["region"], retention_s=row["retention_s"])
        yield row, Hit(row["first_ms"], "r", "m", Caller(row["owner"], row["project"]), 0, 0, hosted=hosted)
    for row in grouped("origin, mode, route, release, contract", "starts"):
        if not is_engine_visible(reader, row["engine"]):
            continue
        started = {key: row[key] for key in ("origin", "mode", "route", "release")}
        started |= {"at": row["first_ms"], "contract": msgspec.json.decode(row["contract"])}
        yield row, msgspec.convert(started, EngineStart)
