"""Finds and describes each kind of coverage gap: each way in which a period's events can be missing."""

from collections.abc import Iterator
from typing import Literal

from msgspec import Struct

from cacheledger.core.boots import Boot
from cacheledger.core.times import END_OF_TIME_MS, Period
from ledger.analytics.coverage_wording import GapWording, plain_reason, pluralize
from ledger.analytics.reader import Filters, LedgerReader
from ledger.analytics.replicas import SILENT_AFTER_MS, ReplicaStatus, replica_state

IN_FLIGHT_MS = 600_000
"""A hit is dated at admission but sent at the end, so a lost one may be this much older than its gap."""
CoverageGapKind = Literal[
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
DEAD_LETTERS_MESSAGE = "Deliveries of events that arrived, but could not be read: {:,}."


class CoverageGap(Struct, frozen=True):
    """One reason why the period is incomplete."""

    kind: CoverageGapKind
    explanation: str
    engine: str | None = None
    replica: int | None = None
    boot: str | None = None
    since: int | None = None
    until: int | None = None
    events: int | None = None
    first_sequence: int | None = None
    last_sequence: int | None = None


def ledger_gaps(reader: LedgerReader, behind: int, period: Period) -> Iterator[CoverageGap]:
    if behind:
        yield CoverageGap(
            "behind", f"The newest records, {behind:,} in all, are not yet in this report.", events=behind
        )
    # A record that could not be read may hold events from any time before it arrived.
    if dead_letters := [each for each in reader.dead_letters if each.received >= period.start]:
        message = (
            f"{DEAD_LETTERS_MESSAGE.format(len(dead_letters))} The latest reason: {dead_letters[-1].reason}."
        )
        yield CoverageGap("set_aside", message, until=dead_letters[-1].received, events=len(dead_letters))


def silent_replica_gaps(
    replica: ReplicaStatus,
    histories: dict[tuple[str, int], list[Boot]],
    expected: set[tuple[str, int]],
    period: Period,
    now: int,
    words: GapWording,
) -> Iterator[CoverageGap]:
    """A replica that reported a stop leaves no gap. One that went silent or was never heard from does."""
    source = replica.engine, replica.replica
    name = words.engine(*source)
    earlier = [boot for boot in histories.get(source, []) if boot.first_at < period.end]
    if not earlier and source in expected:
        yield CoverageGap("silent", f"{name} is in the policy, but has not reported.", *source)
    elif earlier and earlier[-1] is histories[source][-1] and replica.state == "silent":
        last = earlier[-1]
        if period.overlaps(last.last_at, END_OF_TIME_MS):
            since = words.moment(last.last_at)
            message = f"{name} has been silent since {since}, and did not say that it was stopping."
            if now - last.last_received <= SILENT_AFTER_MS:
                message = (
                    f"{name} was last heard from at {since}, in events that arrived just now: "
                    "they are delayed, or its clock is slow."
                )
            yield CoverageGap("silent", message, *source, last.boot, last.last_at)


def boot_gaps(
    boots: list[Boot], period: Period, now: int, retired_at: int | None, words: GapWording
) -> Iterator[CoverageGap]:
    for before, boot, after in zip([None, *boots], boots, [*boots[1:], None], strict=False):
        name, source = words.engine(boot.engine, boot.replica), (boot.engine, boot.replica, boot.boot)
        for gap in boot.missing:
            since = gap.since
            if since is None and before:
                since = min(before.last_at, gap.until)
            if period.overlaps((since or 0) - IN_FLIGHT_MS, gap.until):
                count = gap.last - gap.first + 1
                message = f"{name}: {pluralize(count, 'event')} went missing {words.span(since, gap.until)}."
                yield CoverageGap("gap", message, *source, since, gap.until, count, gap.first, gap.last)
        if not boot.stopped and (after or replica_state(boot, now) == "silent"):
            until = max(after.first_at, boot.last_at) if after else retired_at
            if period.overlaps(boot.last_at - IN_FLIGHT_MS, END_OF_TIME_MS if until is None else until):
                message = (
                    f"{name} broke off without warning after {words.moment(boot.last_at)}, "
                    "so its last events may be missing."
                )
                yield CoverageGap("unknown_tail", message, *source, boot.last_at, until)
        if skew := boot.skew_ms:
            first, last = boot.first_at - max(skew, 0), boot.last_at - min(skew, 0)
            if period.overlaps(first, last) and not (first in period and last in period):
                yield CoverageGap("skew", describe_skew(name, skew), *source, first, last)


def unfinished_import_gaps(reader: LedgerReader, period: Period, words: GapWording) -> Iterator[CoverageGap]:
    """An import starts at its file's earliest record, and the rest may come in any order."""
    for boot in reader.boots:
        until = max(boot.last_at, boot.last_received)
        if boot.origin == "provider" and not boot.stopped and period.overlaps(boot.first_at, until):
            message = (
                f"An import of {words.engine(boot.engine)} usage has not finished. "
                "If it was interrupted, import the same file again."
            )
            yield CoverageGap("unknown_tail", message, boot.engine, None, boot.boot, boot.first_at, until)


def describe_skew(replica: str, skew_ms: int) -> str:
    direction = "ahead" if skew_ms > 0 else "behind"
    return f"{replica}: its clock was {abs(skew_ms) // 1000:,} s {direction}, so dates may be wrong."


def loss_and_conflict_gaps(
    reader: LedgerReader, filters: Filters, words: GapWording
) -> Iterator[CoverageGap]:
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
        name = words.engine(row["engine"], row["replica"])
        events, when = pluralize(row["events"], "event"), words.span(row["since"], row["until"])
        facts = [row[key] for key in ("engine", "replica", "boot", "since", "until", "events")]
        if row["kind"] == "loss":
            reason = plain_reason(row["reason"])
            yield CoverageGap("dropped", f"{name} could not report {events} {when}: {reason}.", *facts)
        else:
            yield CoverageGap("conflict", f"{name} sent two different versions of {events} {when}.", *facts)
