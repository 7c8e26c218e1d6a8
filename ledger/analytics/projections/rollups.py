"""Tables of sums by the day, which spare a report over a long period from reading every event.

Each part sums only its own entries, so a reader sums again. Merging parts does the same.
"""

from typing import NamedTuple

from cacheledger.core.times import DAY_MS, Period


class RollUp(NamedTuple):
    rows: str
    """A query on projected tables, each named in braces. It gives `at_ms`, the keys and the sums."""
    keys: str
    sums: tuple[str, ...]
    """A group whose first sum is zero is left out."""
    sides: tuple[str, ...]

    def sum_sql(self, source: str) -> str:
        sums = ", ".join(f"sum({name})::BIGINT AS {name}" for name in self.sums)
        return f"""FROM (SELECT at_ms // {DAY_MS} * {DAY_MS} AS at_ms, {self.keys}, {sums}
            FROM ({source}) GROUP BY ALL) WHERE {self.sums[0]} <> 0 ORDER BY at_ms"""


REUSE_PARTIES = ("consumer", "if(exposure, owner, NULL)", "if(exposure, writer_entity, NULL)")
"""A reuse of public state is its consumer's business alone."""

_COPY_KEYS = "boot, engine, replica, writer, segment, tier, owner, sensitivity, type, scope, ttl_s"
_REUSE_KEYS = """engine, tier, exposure, owner, writer_entity, consumer, sensitivity, scope,
    owner_place, engine_place, consumer_place, violation, undecided, out_of_scope"""

ROLL_UPS = {
    # An eviction names the instant of its store, so a copy that came and went in one day leaves no row.
    "holdings": RollUp(
        f"""SELECT at_ms, {_COPY_KEYS}, at_ms AS written_ms, tokens AS change FROM {{stores}}
        UNION ALL SELECT at_ms, {_COPY_KEYS}, written_ms, -tokens FROM {{evictions}}""",
        f"{_COPY_KEYS}, written_ms",
        ("change",),
        ("owner",),
    ),
    "reuse_days": RollUp(
        f"SELECT at_ms, {_REUSE_KEYS}, 1 AS events, tokens FROM {{reuses}}",
        _REUSE_KEYS,
        ("events", "tokens"),
        REUSE_PARTIES,
    ),
}
SOURCE_TABLES = ("stores", "evictions", "reuses")


def roll_up_sql(name: str, period: Period) -> str:
    """A subquery with a roll-up's columns, whose sums are exactly those of the period. Sum it again.

    Whole UTC days come from the roll-up, with the day's start as `at_ms`, and the rest from the events.
    """
    events = ROLL_UPS[name].rows.format_map({table: table for table in SOURCE_TABLES})
    first, last = -(-period.start // DAY_MS) * DAY_MS, period.end // DAY_MS * DAY_MS
    spans = [(f"({events})", period.start, period.end)]
    if first < last:
        spans = [(name, first, last), (f"({events})", period.start, first), (f"({events})", last, period.end)]
    pieces = [
        f"FROM {source} WHERE at_ms >= {start} AND at_ms < {end}"
        for number, (source, start, end) in enumerate(spans)
        if start < end or not number
    ]
    return f"({' UNION ALL '.join(pieces)})"
