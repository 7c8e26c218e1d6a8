"""Tables of daily sums, so that a report on a long period need not read every event.

Each Parquet file sums only its own entries, so a query must sum again. Merging files does the same.
"""

from typing import NamedTuple

from cacheledger.core.times import DAY_MS, Period


class RollUp(NamedTuple):
    rows: str
    """A query on projected tables, each named in braces. It returns `at_ms`, the keys and the sums."""
    keys: str
    sums: tuple[str, ...]
    """A group whose first sum is zero is left out."""
    sides: tuple[str, ...]
    """As in `ProjectedTable`."""
    sources: tuple[str, ...]
    """The tables that `rows` reads."""

    def sum_sql(self, source: str) -> str:
        sums = ", ".join(f"sum({name})::BIGINT AS {name}" for name in self.sums)
        return f"""FROM (SELECT at_ms // {DAY_MS} * {DAY_MS} AS at_ms, {self.keys}, {sums}
            FROM ({source}) GROUP BY ALL) WHERE {self.sums[0]} <> 0 ORDER BY at_ms"""


REUSE_PARTIES = ("consumer", "if(exposure, owner, NULL)", "if(exposure, writer_entity, NULL)")
"""Only the recipient may see a reuse of public state."""

_COPY_KEYS = "boot, engine, replica, writer, segment, tier, owner, sensitivity, type, scope, ttl_s"
_REUSE_KEYS = """engine, tier, exposure, owner, writer_entity, consumer, sensitivity, scope,
    owner_place, engine_place, consumer_place, violation, undecided, out_of_scope"""

ROLL_UPS = {
    # An eviction carries the time of its store, so a copy stored and evicted on one day leaves no row.
    "holdings": RollUp(
        f"""SELECT at_ms, {_COPY_KEYS}, at_ms AS written_ms, tokens AS change FROM {{stores}}
        UNION ALL SELECT at_ms, {_COPY_KEYS}, written_ms, -tokens FROM {{evictions}}""",
        f"{_COPY_KEYS}, written_ms",
        ("change",),
        ("owner",),
        ("stores", "evictions"),
    ),
    "reuse_days": RollUp(
        f"SELECT at_ms, {_REUSE_KEYS}, 1 AS events, tokens FROM {{reuses}}",
        _REUSE_KEYS,
        ("events", "tokens"),
        REUSE_PARTIES,
        ("reuses",),
    ),
}


def roll_up_sql(name: str, period: Period) -> str:
    """Returns a subquery with a roll-up's columns, whose rows add up to exactly the period's totals.

    Whole UTC days come from the roll-up, with the day's start as `at_ms`, and the rest from the events.
    """
    events = ROLL_UPS[name].rows.format_map({table: table for table in ROLL_UPS[name].sources})
    first, last = -(-period.start // DAY_MS) * DAY_MS, period.end // DAY_MS * DAY_MS
    spans = [(f"({events})", period.start, period.end)]
    if first < last:
        spans = [(name, first, last), (f"({events})", period.start, first), (f"({events})", last, period.end)]
    selects = [
        f"FROM {source} WHERE at_ms >= {start} AND at_ms < {end}"
        for number, (source, start, end) in enumerate(spans)
        if start < end or not number
    ]
    return f"({' UNION ALL '.join(selects)})"
