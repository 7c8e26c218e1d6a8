"""The results of live probes, and whether each result still applies to its route."""

from collections.abc import Collection, Sequence
from typing import Any

from msgspec.structs import asdict

from cacheledger.core.errors import NotFound
from cacheledger.core.money.pricing import trim_for_display
from cacheledger.core.probes import ProbeRecorded
from ledger.analytics.coverage import coverage
from ledger.analytics.reader import NO_FILTERS, Filters, LedgerReader
from ledger.reports.contracts.boot_contracts import RELEASE, ROUTE, boot_contracts
from ledger.reports.model import FIRST_PAGE, Column, Figure, Page, Report, Table
from ledger.store.admin_log import RecordedAction

_CLOCK_SKEW_MS = 3_600_000
_PROBE = Column("probe", "Probe")
_RESULT = Column("result", "Result", "text", "Passed, failed or not checked. Not checked is not a pass.")
_ENTRY = Column("entry", "Admin entry", "id", "The result's index in the admin log.")
_RUNS = (
    ROUTE,
    _PROBE,
    _RESULT,
    Column("at_ms", "Ran", "time"),
    RELEASE,
    Column(
        "standing",
        "Validity",
        "text",
        "Current where the route's own events show the probe, and no replica has started since. Not seen: "
        "the events are not consumed yet, or the engine reports to another ledger or none. Served by "
        "another route: the probed URL belongs to that route.",
    ),
    Column("not_passed", "Checks not passed"),
    _ENTRY,
)
_CHECKS = (Column("name", "Check"), _RESULT, Column("seen", "Seen", "text", "What the check observed."))
_ARMS = (
    Column("arm", "Arm"),
    Column("requests", "Requests", "count"),
    Column("prompt_tokens", "Prompt", "tokens"),
    Column("cached_tokens", "Cached", "tokens"),
    Column("output_tokens", "Output", "tokens"),
    Column("tool_calls", "Tool calls", "count"),
    Column("latency_ms", "Latency", "duration", "The median, to the end of the answer."),
    Column("cost", "Cost", "money", "At the input, cache read and output rates."),
    Column("currency", "Currency"),
)
_NO_PROBES = "No probe has run. See `cacheledger probe`."


def probe_result(reader: LedgerReader, entry: int) -> Report:
    """One run of a probe, with each of its checks."""
    recorded = next((each for each in _visible_runs(reader, NO_FILTERS) if each.entry == entry), None)
    if recorded is None:
        raise NotFound(f"there is no probe result {entry}; the report `probes` lists them")
    run = recorded.act
    figures = [
        Figure("probe", "Probe", run.probe, "text"),
        Figure("route", "Route", run.route, "text"),
        Figure("result", "Result", run.result, "text"),
        Figure("at_ms", "Ran", recorded.at, "time"),
        Figure("requests", "Requests", run.requests),
        Figure("tokens", "Tokens", run.tokens, "tokens"),
        Figure("entry", "Recorded as admin entry", entry, "id"),
    ]
    arms = [asdict(arm) | {"cost": arm.cost and trim_for_display(arm.cost)} for arm in run.arms]
    tables = [
        Table("checks", "Checks", _CHECKS, [asdict(check) for check in run.checks]),
        Table("arms", "Cold and warm", _ARMS, arms, detail=not arms),
    ]
    unpriced = any(arm.cost is None for arm in run.arms)
    notes = [f"The rates do not price every token of {run.model}, so a cost is missing."] if unpriced else []
    return Report("Probe", coverage(reader), figures, tables, notes)


def probes(reader: LedgerReader, filters: Filters = NO_FILTERS, page: Page = FIRST_PAGE) -> Report:
    """Every run in the period, newest first."""
    runs = _visible_runs(reader, filters)
    shown = runs[page.offset : page.offset + page.size]
    checks = [
        {"entry": each.entry, "probe": each.act.probe, **asdict(check)}
        for each in shown
        for check in each.act.checks
    ]
    figures = [
        Figure("runs", "Runs", len(runs)),
        Figure("runs_not_passed", "Not passed", sum(each.act.result != "passed" for each in runs)),
    ]
    tables = [
        Table("probes", "Probes", _RUNS, _run_rows(reader, filters, shown), _NO_PROBES, page, len(runs)),
        Table("checks", "Their checks", (_ENTRY, _PROBE, *_CHECKS), checks, _NO_PROBES, detail=True),
    ]
    return Report("Live probes", coverage(reader, filters), figures, tables)


def latest_probes(reader: LedgerReader, filters: Filters, routes: Collection[str]) -> Table:
    """Each route's last run of each probe, before the period's end."""
    last = {
        (each.act.route, each.act.probe): each
        for each in reader.ledger.admin_actions(ProbeRecorded)
        if each.at < filters.period.end and each.act.route in routes
    }
    rows = _run_rows(reader, filters, [last[key] for key in sorted(last)])
    return Table("probes", "Probe evidence", _RUNS, rows, _NO_PROBES)


def _visible_runs(reader: LedgerReader, filters: Filters) -> list[RecordedAction[ProbeRecorded]]:
    """Returns the period's runs, newest first. A limited viewer sees only those on its engines' routes."""
    runs = [each for each in reader.ledger.admin_actions(ProbeRecorded) if each.at in filters.period]
    if reader.viewer.entities is not None:
        routes = {each.route for each in boot_contracts(reader, filters)}
        runs = [each for each in runs if each.act.route in routes]
    return runs[::-1]


def _run_rows(
    reader: LedgerReader, filters: Filters, runs: Sequence[RecordedAction[ProbeRecorded]]
) -> list[dict[str, Any]]:
    if not runs:
        return []
    boots = {each.boot: each for each in boot_contracts(reader, filters)}
    with reader.unrestricted() as whole:  # A probe runs as an entity of its own.
        served = whole.rows(
            """SELECT request_id, boot FROM (SELECT log, entry, request_id FROM private
            WHERE at_ms >= $since AND request_id IN (SELECT unnest($ids::VARCHAR[])))
        JOIN (SELECT log, entry, boot FROM hits WHERE at_ms >= $since) USING (log, entry)""",
            since=min(each.act.started for each in runs) - _CLOCK_SKEW_MS,
            ids=[each.act.request_id for each in runs],
        )
    served_by = {row["request_id"]: boots.get(row["boot"]) for row in served}
    rows = []
    for entry, at, _, run in runs:
        boot = served_by.get(run.request_id)
        if boot and boot.route != run.route:
            validity = f"served by the route {boot.route}"
        elif any(each.route == run.route and each.at > run.started for each in boots.values()):
            validity = "a replica has started since"
        else:
            validity = "current" if boot else "not seen in the route's events"
        rows.append(
            {
                "route": run.route,
                "probe": run.probe,
                "result": run.result,
                "at_ms": at,
                "release": boot.release if boot else None,
                "standing": validity,
                "not_passed": [check.name for check in run.checks if check.result != "passed"],
                "entry": entry,
            }
        )
    return rows
