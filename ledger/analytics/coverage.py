"""How far an answer can be trusted: what the ledger holds of a period, and what it knows to be missing."""

from msgspec import Struct
from msgspec.structs import replace

from cacheledger.core.boots import Boot
from cacheledger.core.times import Period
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
from ledger.analytics.reader import NO_FILTERS, Filters, LedgerReader
from ledger.analytics.replicas import ReplicaStatus, boots_by_replica, replica_name, replica_state
from ledger.analytics.visible_engines import is_engine_visible
from ledger.store import checkpoints

_OTHER_ENGINE_GAP = "Events may be missing from an engine that has not been seen to serve your entities."
_ORIGIN_CAVEATS = {
    "generated": "Includes generated data, which describes no real traffic.",
    "trace": "Includes a replayed trace: its labels are synthetic, and its cache is a model.",
}


class LogPosition(Struct, frozen=True):
    log: str
    entries: int
    """How many this answer rests on."""
    behind: int
    signed: int
    signed_at: int | None


class Coverage(Struct, frozen=True):
    complete: bool
    """Whether nothing is known or suspected to be missing from the period."""
    period: Period
    entities: tuple[str, ...]
    """Those that the answer is cut down to, by filter or by viewer. Empty where it is not."""
    as_of: int
    logs: list[LogPosition]
    last_received: int | None
    replicas: list[ReplicaStatus]
    holes: list[CoverageGap]
    unlabelled_share: float | None
    """Of the period's requests. None where there are none, or the viewer may not see them."""
    origins: list[str]

    @property
    def behind(self) -> int:
        return sum(log.behind for log in self.logs)

    @property
    def silent(self) -> list[str]:
        return list(
            dict.fromkeys(
                replica_name(hole.engine, hole.replica) for hole in self.holes if hole.kind == "silent"
            )
        )

    def events_in(self, kind: CoverageGapKind) -> int:
        return sum(hole.events or 0 for hole in self.holes if hole.kind == kind)

    @property
    def headline(self) -> str:
        """One line, to stand beside any figure."""
        heard = sum(replica.heard for replica in self.replicas)
        facts = [
            f"{sum(log.entries for log in self.logs):,} entries",
            f"{heard} of {len(self.replicas)} engine replicas heard",
        ]
        if "provider" in self.origins:
            facts[1:] = [*(facts[1:] if self.replicas else ()), "with imported usage"]
        if self.unlabelled_share:
            facts.append(f"{max(self.unlabelled_share, 0.001):.1%} of requests unlabelled")
        return f"Coverage {'complete' if self.complete else 'incomplete'}: {', '.join(facts)}."

    @property
    def caveats(self) -> list[str]:
        """Where the data did not come from real engines."""
        return [_ORIGIN_CAVEATS[origin] for origin in self.origins if origin in _ORIGIN_CAVEATS]

    def empty_message(self, what: str) -> str:
        """The only way that a report may say it found nothing."""
        if self.complete:
            return f"No {what} are recorded in this period."
        return f"Incomplete: events are missing from this period, so {what} cannot be ruled out."


def coverage(reader: LedgerReader, filters: Filters = NO_FILTERS) -> Coverage:
    """Holes are never cut down by entity, since nobody knows whose events fell into one."""
    period = filters.period
    histories = boots_by_replica(reader)
    expected = _expected_replicas(reader, period)
    replicas = [
        _replica_status(*place, histories.get(place, []), period, reader.now)
        for place in sorted({*histories, *expected})
    ]
    positions = _log_positions(reader)
    holes = [
        *ledger_gaps(reader, sum(log.behind for log in positions), period),
        *(
            hole
            for each in replicas
            for hole in silent_replica_gaps(each, histories, expected, period, reader.now)
        ),
        *(hole for boots in histories.values() for hole in boot_gaps(boots, period, reader.now)),
        *loss_and_conflict_gaps(reader, filters),
        *unfinished_import_gaps(reader, period),
    ]
    if not holes and not any(period.overlaps(boot.first_at, boot.last_at) for boot in reader.boots):
        holes.append(CoverageGap("no_data", "No engine was heard in this period."))
    limit = reader.viewer.entities
    share = f"SELECT avg((entity IS NULL)::INT) AS share FROM hits WHERE {filters.where()}"
    whole = Coverage(
        complete=not holes,
        period=period,
        entities=filters.entities or tuple(sorted(limit or ())),
        as_of=reader.now,
        logs=positions,
        last_received=max((boot.last_received for boot in reader.boots), default=None),
        replicas=replicas,
        holes=holes,
        unlabelled_share=reader.row(share, filters)["share"] if limit is None else None,
        origins=sorted(
            {b.origin for b in reader.boots if b.origin and period.overlaps(b.first_at, b.last_at)}
        ),
    )
    return redact_for_viewer(reader, whole)


def redact_for_viewer(reader: LedgerReader, whole: Coverage) -> Coverage:
    """A limited viewer is told that there are holes on others' engines, but not where or when."""
    if reader.viewer.entities is None:
        return whole
    named = [
        # The reason why a record was set aside may quote it, and it may be anyone's.
        replace(hole, explanation=DEAD_LETTERS_MESSAGE.format(hole.events))
        if hole.kind == "set_aside"
        else hole
        for hole in whole.holes
        if hole.engine is None or is_engine_visible(reader, hole.engine)
    ]
    return replace(
        whole,
        replicas=[each for each in whole.replicas if is_engine_visible(reader, each.engine)],
        holes=named
        if len(named) == len(whole.holes)
        else [*named, CoverageGap("elsewhere", _OTHER_ENGINE_GAP)],
        unlabelled_share=None,
    )


def _expected_replicas(reader: LedgerReader, period: Period) -> set[tuple[str, int]]:
    """The replicas that any policy in force during the period lists."""
    expected: set[tuple[str, int]] = set()
    instant: int | None = period.start
    while instant is not None and instant < period.end and instant <= reader.now:
        engines = reader.policies.at(instant).policy.engines
        expected |= {(name, number) for name in engines for number in range(engines[name].replicas)}
        instant = reader.policies.next_change(instant)
    return expected


def _replica_status(engine: str, number: int, boots: list[Boot], period: Period, now: int) -> ReplicaStatus:
    if not boots:
        return ReplicaStatus(engine, number, "never_heard", False, None)
    heard = any(period.overlaps(boot.first_at, boot.last_at) for boot in boots)
    return ReplicaStatus(
        engine, number, replica_state(boots[-1], now), heard, max(boot.last_at for boot in boots)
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
