"""How far an answer can be trusted: what the ledger holds of a period, and what it knows to be missing."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from ledger.core.boots import Boot
from ledger.core.times import END_OF_TIME_MS, Period, iso
from ledger.reports.own_engines import is_own
from ledger.reports.reader import EVERYTHING, Filters, Reader
from ledger.store import checkpoints

QUIET_HEARTBEATS = 6
"""An engine is silent once it has missed this many heartbeats."""
QUIET_MS = 30_000
"""The same, for a boot that promised no heartbeat or whose start is missing."""
IN_FLIGHT_MS = 600_000
"""A hit is dated at admission and sent at its end, so what a hole lost may be this much older than it."""

State = Literal["running", "stopped", "silent", "never_heard"]
HoleKind = Literal[
    "behind",
    "silent",
    "gap",
    "unknown_tail",
    "dropped",
    "set_aside",
    "conflict",
    "skew",
    "no_data",
    "elsewhere",
]

_ELSEWHERE = "Events may be missing from an engine that has not been seen to serve your entities."
_SET_ASIDE = "Records set aside unread: {:,}."
_ORIGINS = {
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


class Replica(Struct, frozen=True):
    engine: str
    replica: int
    state: State
    """As of now, whatever the period."""
    heard: bool
    """Whether any of its boots reaches into the period."""
    last_at: int | None

    @property
    def name(self) -> str:
        return _name(self.engine, self.replica)


class Hole(Struct, frozen=True):
    """One reason why the period is incomplete."""

    kind: HoleKind
    explanation: str
    engine: str | None = None
    replica: int | None = None
    boot: str | None = None
    since: int | None = None
    until: int | None = None
    events: int | None = None
    first_sequence: int | None = None
    last_sequence: int | None = None


class Coverage(Struct, frozen=True):
    complete: bool
    """Whether nothing is known or suspected to be missing from the period."""
    period: Period
    entities: tuple[str, ...]
    """Those that the answer is cut down to, by filter or by viewer. Empty where it is not."""
    as_of: int
    logs: list[LogPosition]
    last_received: int | None
    replicas: list[Replica]
    holes: list[Hole]
    unlabelled_share: float | None
    """Of the period's requests. None where there are none, or the viewer may not see them."""
    origins: list[str]

    @property
    def behind(self) -> int:
        return sum(log.behind for log in self.logs)

    @property
    def silent(self) -> list[str]:
        return list(
            dict.fromkeys(_name(hole.engine, hole.replica) for hole in self.holes if hole.kind == "silent")
        )

    def events_in(self, kind: HoleKind) -> int:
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
        return [_ORIGINS[origin] for origin in self.origins if origin in _ORIGINS]

    def none_found(self, what: str) -> str:
        """The only way that a report may say it found nothing."""
        if self.complete:
            return f"No {what} are recorded in this period."
        return f"Incomplete: events are missing from this period, so {what} cannot be ruled out."


def coverage(reader: Reader, filters: Filters = EVERYTHING) -> Coverage:
    """Holes are never cut down by entity, since nobody knows whose events fell into one."""
    period = filters.period
    histories = boots_by_replica(reader)
    expected = _expected(reader, period)
    replicas = [
        _replica(*place, histories.get(place, []), period, reader.now)
        for place in sorted({*histories, *expected})
    ]
    positions = _positions(reader)
    holes = [
        *_ledger_holes(reader, positions, period),
        *(hole for each in replicas for hole in _silences(each, histories, expected, period, reader.now)),
        *(hole for boots in histories.values() for hole in _boot_holes(boots, period, reader.now)),
        *_noticed_holes(reader, filters),
        *_unfinished_imports(reader, period),
    ]
    if not holes and not any(period.touches(boot.first_at, boot.last_at) for boot in reader.boots):
        holes.append(Hole("no_data", "No engine was heard in this period."))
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
            {b.origin for b in reader.boots if b.origin and period.touches(b.first_at, b.last_at)}
        ),
    )
    return for_viewer(reader, whole)


def for_viewer(reader: Reader, whole: Coverage) -> Coverage:
    """A limited viewer is told that there are holes on others' engines, but not where or when."""
    if reader.viewer.entities is None:
        return whole
    named = [
        # The reason why a record was set aside may quote it, and it may be anyone's.
        replace(hole, explanation=_SET_ASIDE.format(hole.events)) if hole.kind == "set_aside" else hole
        for hole in whole.holes
        if hole.engine is None or is_own(reader, hole.engine)
    ]
    return replace(
        whole,
        replicas=[each for each in whole.replicas if is_own(reader, each.engine)],
        holes=named if len(named) == len(whole.holes) else [*named, Hole("elsewhere", _ELSEWHERE)],
        unlabelled_share=None,
    )


def boots_by_replica(reader: Reader) -> dict[tuple[str, int], list[Boot]]:
    """Each replica's boots, the oldest first. An import of usage is no replica."""
    histories = defaultdict(list)
    for boot in reader.boots:
        if boot.origin != "provider":
            histories[boot.engine, boot.replica].append(boot)
    return dict(histories)


def state_of(boot: Boot, now: int) -> State:
    """Of a replica whose newest boot this is. Old events that arrived just now do not show that it runs."""
    if boot.stopped:
        return "stopped"
    patience = boot.heartbeat_ms * QUIET_HEARTBEATS if boot.heartbeat_ms else QUIET_MS
    last_sign = min(boot.last_received, boot.last_at - min(boot.skew_ms or 0, 0))
    return "running" if now - last_sign <= patience else "silent"


def _name(engine: str | None, replica: int | None) -> str:
    return f"{engine} replica {replica}"


def _expected(reader: Reader, period: Period) -> set[tuple[str, int]]:
    """The replicas that any policy in force during the period lists."""
    expected: set[tuple[str, int]] = set()
    instant: int | None = period.start
    while instant is not None and instant < period.end and instant <= reader.now:
        engines = reader.policies.at(instant).policy.engines
        expected |= {(name, number) for name in engines for number in range(engines[name].replicas)}
        instant = reader.policies.next_change(instant)
    return expected


def _replica(engine: str, number: int, boots: list[Boot], period: Period, now: int) -> Replica:
    if not boots:
        return Replica(engine, number, "never_heard", False, None)
    heard = any(period.touches(boot.first_at, boot.last_at) for boot in boots)
    return Replica(engine, number, state_of(boots[-1], now), heard, max(boot.last_at for boot in boots))


def _positions(reader: Reader) -> list[LogPosition]:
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


def _ledger_holes(reader: Reader, positions: list[LogPosition], period: Period) -> Iterator[Hole]:
    if behind := sum(log.behind for log in positions):
        yield Hole("behind", f"The newest {behind:,} entries are not yet in this answer.", events=behind)
    # A record that could not be read may hold events of any time before it came.
    if kept := [each for each in reader.set_aside if each.received >= period.start]:
        words = f"{_SET_ASIDE.format(len(kept))} The latest: {kept[-1].reason}."
        yield Hole("set_aside", words, until=kept[-1].received, events=len(kept))


def _silences(
    replica: Replica,
    histories: dict[tuple[str, int], list[Boot]],
    expected: set[tuple[str, int]],
    period: Period,
    now: int,
) -> Iterator[Hole]:
    """A replica that said it stopped is accounted for. One that was never heard from is not."""
    place = replica.engine, replica.replica
    earlier = [boot for boot in histories.get(place, []) if boot.first_at < period.end]
    if not earlier and place in expected:
        yield Hole("silent", f"{replica.name} is in the policy, and was not heard.", *place)
    elif earlier and earlier[-1] is histories[place][-1] and replica.state == "silent":
        last = earlier[-1]
        if period.touches(last.last_at, END_OF_TIME_MS):
            words = f"{replica.name} has been silent since {iso(last.last_at)}, and did not report a stop."
            if now - last.last_received <= QUIET_MS:
                words = (
                    f"{replica.name} was last heard of at {iso(last.last_at)}, in events that came just now: "
                    "they are delayed, or its clock is slow."
                )
            yield Hole("silent", words, *place, last.boot, last.last_at)


def _boot_holes(boots: list[Boot], period: Period, now: int) -> Iterator[Hole]:
    for before, boot, after in zip([None, *boots], boots, [*boots[1:], None], strict=False):
        name, place = _name(boot.engine, boot.replica), (boot.engine, boot.replica, boot.boot)
        for gap in boot.missing:
            since = gap.since if gap.since is not None else min(before.last_at, gap.until) if before else None
            if period.touches((since or 0) - IN_FLIGHT_MS, gap.until):
                span = f"events {gap.first} to {gap.last}" if gap.last > gap.first else f"event {gap.first}"
                words = f"{name}: {span} of boot {boot.boot} did not arrive."
                yield Hole(
                    "gap", words, *place, since, gap.until, gap.last - gap.first + 1, gap.first, gap.last
                )
        if not boot.stopped and (after or state_of(boot, now) == "silent"):
            until = max(after.first_at, boot.last_at) if after else None
            if period.touches(boot.last_at - IN_FLIGHT_MS, END_OF_TIME_MS if until is None else until):
                words = f"{name}: boot {boot.boot} has no stop event, so its last events may be lost."
                yield Hole("unknown_tail", words, *place, boot.last_at, until)
        if skew := boot.skew_ms:
            first, last = boot.first_at - max(skew, 0), boot.last_at - min(skew, 0)
            if period.touches(first, last) and not (first in period and last in period):
                yield Hole("skew", skew_in_words(name, skew), *place, first, last)


def _unfinished_imports(reader: Reader, period: Period) -> Iterator[Hole]:
    """An import starts at its file's earliest record, and the rest may come in any order."""
    for boot in reader.boots:
        until = max(boot.last_at, boot.last_received)
        if boot.origin == "provider" and not boot.stopped and period.touches(boot.first_at, until):
            words = f"An import of {boot.engine} usage has not finished. If it was interrupted, run it again."
            yield Hole("unknown_tail", words, boot.engine, None, boot.boot, boot.first_at, until)


def skew_in_words(replica: str, skew_ms: int) -> str:
    way = "ahead" if skew_ms > 0 else "behind"
    return f"{replica}: its clock was {abs(skew_ms) // 1000:,} s {way}, so periods may be wrong."


def _noticed_holes(reader: Reader, filters: Filters) -> Iterator[Hole]:
    found = reader.rows(
        """SELECT kind, engine, replica, boot, reason, min(coalesce(since_ms, at_ms)) AS since,
            max(at_ms) AS until, sum(events) AS events
        FROM notices
        WHERE kind IN ('loss', 'conflict') AND coalesce(since_ms, at_ms) - $in_flight_ms < $end_ms
            AND at_ms >= $start_ms
        GROUP BY ALL ORDER BY ALL""",
        filters,
        in_flight_ms=IN_FLIGHT_MS,
    )
    for row in found:
        name = _name(row["engine"], row["replica"])
        facts = [row[key] for key in ("engine", "replica", "boot", "since", "until", "events")]
        if row["kind"] == "loss":
            yield Hole(
                "dropped", f"{name} could not report {row['events']:,} events: {row['reason']}.", *facts
            )
        else:
            yield Hole("conflict", f"{name}: {row['events']:,} events came again with other content.", *facts)
