"""Coverage: which of a period's events the ledger has, and which it knows or suspects to be missing."""

from msgspec import Struct
from msgspec.structs import replace

from cacheledger.core.boots import Boot
from cacheledger.core.times import Period, to_datetime
from ledger.analytics.controls_outages import ControlsOutage, controls_outages, describe_outages
from ledger.analytics.coverage_gaps import (
    DEAD_LETTERS_MESSAGE,
    CoverageGap,
    CoverageGapKind,
    boot_gaps,
    ledger_gaps,
    loss_and_conflict_gaps,
    silent_replica_gaps,
    unfinished_import_gaps,
)
from ledger.analytics.coverage_wording import GapWording, pluralize
from ledger.analytics.ledger_state import LedgerState
from ledger.analytics.projections.rollups.sums import roll_up_sql
from ledger.analytics.reader import Filters, LedgerReader
from ledger.analytics.replicas import ReplicaStatus, boots_by_replica, replica_name, replica_state
from ledger.analytics.visible_engines import is_engine_visible
from ledger.store import checkpoints

_OTHER_ENGINE_GAP = "Events may be missing from an engine that has not been seen to serve your entities."
_EXPIRED = (
    "Entries received before {} (UTC) have expired. Totals still count them, but lists, cases and single "
    "requests leave them out."
)
_UNUSED_ENGINES = "Only imported usage is counted. The policy lists {}, but no engine has ever reported."
_ORIGIN_CAVEATS = {
    "generated": "Includes generated data, which describes no real traffic.",
    "trace": "Includes a replayed trace: its labels are made up, and its cache is simulated.",
}


class LogPosition(Struct, frozen=True):
    log: str
    entries: int
    """How many of the log's entries the report is based on."""
    behind: int
    signed: int
    signed_at: int | None


class Coverage(Struct, frozen=True):
    complete: bool
    """Whether nothing is known or suspected to be missing from the period."""
    period: Period
    entities: tuple[str, ...]
    """The entities that the filter or the viewer restricts the report to. Empty if there is no limit."""
    as_of: int
    logs: list[LogPosition]
    last_received: int | None
    replicas: list[ReplicaStatus]
    holes: list[CoverageGap]
    """The coverage gaps. The name is a JSON key."""
    unlabelled_share: float | None
    """The share of the period's requests with no entity. None with no requests, or for a limited viewer."""
    origins: list[str]
    controls_outages: list[ControlsOutage] = []
    """They lose no event, so they leave the coverage complete."""
    expired_before: int | None = None
    """Set if some of the period's entries have expired: those received before this time. Totals still count
    them, so the coverage stays complete."""

    @property
    def behind(self) -> int:
        return sum(log.behind for log in self.logs)

    @property
    def silent(self) -> list[str]:
        return list(
            dict.fromkeys(replica_name(gap.engine, gap.replica) for gap in self.holes if gap.kind == "silent")
        )

    @property
    def unused_engines(self) -> list[str]:
        """The policy's engines, in a ledger that has only ever had imported usage. They are no gap."""
        never_heard = (each.engine for each in self.replicas if each.state == "never_heard")
        return [] if self.silent else list(dict.fromkeys(never_heard))

    @property
    def money_may_be_missing(self) -> bool:
        """A wrong clock loses nothing: it only moves cost between periods."""
        return any(gap.kind != "skew" for gap in self.holes)

    @property
    def money_verdict(self) -> str:
        if self.money_may_be_missing:
            return "Counts and costs may be too low."
        return "Some cost may be in the wrong period." if self.holes else "No cost is known to be missing."

    def events_in(self, kind: CoverageGapKind) -> int:
        return sum(gap.events or 0 for gap in self.holes if gap.kind == kind)

    @property
    def headline(self) -> str:
        """A one-line summary, to show next to any figure."""
        heard = sum(replica.heard for replica in self.replicas)
        imported = "provider" in self.origins
        if self.complete:
            sentences = ["Coverage complete: nothing is known to be missing."]
        else:
            sentences = ["Coverage incomplete: some of this period's events may be missing."]
        if self.replicas and not self.unused_engines:
            sentences.append(f"{heard} of {pluralize(len(self.replicas), 'engine server')} reported.")
        if imported:
            sentences.append("Imported usage is included.")
        if self.unlabelled_share:
            sentences.append(f"{max(self.unlabelled_share, 0.001):.1%} of requests have no known owner.")
        return " ".join(sentences if self.complete else [*sentences, self.money_verdict])

    @property
    def caveats(self) -> list[str]:
        """Warnings about data that did not come from real engines, came in an outage, or has expired."""
        origins = [_ORIGIN_CAVEATS[origin] for origin in self.origins if origin in _ORIGIN_CAVEATS]
        expired = [_EXPIRED.format(to_datetime(self.expired_before).date())] if self.expired_before else []
        unused = [_UNUSED_ENGINES.format(", ".join(self.unused_engines))] if self.unused_engines else []
        return origins + unused + describe_outages(self.controls_outages) + expired

    def empty_message(self, what: str) -> str:
        """Returns the text for an empty result. Reports must use it, so that a gap never reads as none."""
        if self.complete and self.expired_before:
            return f"No {what} are on record, but some of this period's entries have expired."
        if self.complete:
            return f"No {what} are recorded in this period."
        return f"Incomplete: events are missing from this period, so {what} cannot be ruled out."


def coverage(reader: LedgerReader, filters: Filters | None = None) -> Coverage:
    """Returns the period's coverage. The entity filter hides no gap, since a gap's events have no owner."""
    filters = filters or Filters(zone=reader.zone)
    period, words = filters.period, GapWording(reader, filters.zone)
    histories = boots_by_replica(reader)
    only_imports = has_only_imports(reader)
    expected = _expected_replicas(reader, Period(reader.now) if only_imports else period)
    replicas = [
        _replica_status(reader, engine, number, histories.get((engine, number), []), period)
        for engine, number in sorted({*histories, *expected})
    ]
    positions = _log_positions(reader)
    gaps = list(ledger_gaps(reader, sum(log.behind for log in positions), period))
    expected -= {replica for replica, at in reader.retired.items() if at <= period.start}
    for replica in () if only_imports else replicas:
        gaps += silent_replica_gaps(replica, histories, expected, period, reader.now, words)
    for source, boots in histories.items():
        gaps += boot_gaps(boots, period, reader.now, reader.retired.get(source), words)
    gaps += loss_and_conflict_gaps(reader, filters, words)
    gaps += unfinished_import_gaps(reader, period, words)
    if not gaps and not any(period.overlaps(boot.first_at, boot.last_at) for boot in reader.boots):
        absent = "No usage was imported for" if only_imports else "No engine reported in"
        gaps.append(CoverageGap("no_data", f"{absent} this period."))
    limit = reader.viewer.entities
    share = f"""SELECT coalesce(sum(requests) FILTER (entity IS NULL), 0) / nullif(sum(requests), 0) AS share
        FROM {roll_up_sql("traffic", period)}"""
    expired_before = reader.snapshot.expiry.before
    whole = Coverage(
        complete=not gaps,
        period=period,
        entities=filters.entities or tuple(sorted(limit or ())),
        as_of=reader.now,
        logs=positions,
        last_received=max((boot.last_received for boot in reader.boots), default=None),
        replicas=replicas,
        holes=gaps,
        unlabelled_share=reader.row(share, filters)["share"] if limit is None else None,
        origins=sorted(
            {b.origin for b in reader.boots if b.origin and period.overlaps(b.first_at, b.last_at)}
        ),
        controls_outages=controls_outages(reader, filters),
        expired_before=expired_before if period.start < expired_before else None,
    )
    return redact_for_viewer(reader, whole)


def has_only_imports(state: LedgerState) -> bool:
    """Whether the ledger has hosted providers' usage, and has never heard from an engine."""
    return {boot.origin for boot in state.boots} == {"provider"}


def redact_for_viewer(reader: LedgerReader, whole: Coverage) -> Coverage:
    """Tells a limited viewer that other entities' engines have gaps, but not where or when."""
    if reader.viewer.entities is None:
        return whole
    gaps = []
    for gap in whole.holes:
        if gap.kind == "set_aside":
            # A dead letter's reason may quote the record, which may belong to any entity.
            gaps.append(replace(gap, explanation=DEAD_LETTERS_MESSAGE.format(gap.events)))
        elif gap.engine is None or is_engine_visible(reader, gap.engine):
            gaps.append(gap)
    if len(gaps) < len(whole.holes):
        gaps.append(CoverageGap("elsewhere", _OTHER_ENGINE_GAP))
    replicas = [each for each in whole.replicas if is_engine_visible(reader, each.engine)]
    return replace(whole, replicas=replicas, holes=gaps, unlabelled_share=None)


def _expected_replicas(reader: LedgerReader, period: Period) -> set[tuple[str, int]]:
    """Returns the replicas listed by any policy that was in force during the period."""
    expected: set[tuple[str, int]] = set()
    instant: int | None = period.start
    while instant is not None and instant < period.end and instant <= reader.now:
        engines = reader.policies.at(instant).policy.engines
        expected |= {(name, number) for name in engines for number in range(engines[name].replicas)}
        instant = reader.policies.next_change(instant)
    return expected


def _replica_status(
    reader: LedgerReader, engine: str, number: int, boots: list[Boot], period: Period
) -> ReplicaStatus:
    state = replica_state(boots[-1], reader.now) if boots else "never_heard"
    return ReplicaStatus(
        engine,
        number,
        "retired" if (engine, number) in reader.retired else state,
        any(period.overlaps(boot.first_at, boot.last_at) for boot in boots),
        max((boot.last_at for boot in boots), default=None),
    )


def _log_positions(reader: LedgerReader) -> list[LogPosition]:
    with reader.ledger.database.reading() as connection:
        signed = {log: checkpoints.latest(connection, log) for log in reader.sizes}
    return [
        LogPosition(
            log,
            reader.positions[log],
            max(reader.sizes[log] - reader.positions[log], 0),
            last.size if last else 0,
            last.signed_at if last else None,
        )
        for log, last in signed.items()
    ]
