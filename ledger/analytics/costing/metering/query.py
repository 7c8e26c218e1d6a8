"""The parameters of a costing query, and the SQL that all meters share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import gcd
from typing import Any, NamedTuple

from cacheledger.core.money.pricing import Charge
from cacheledger.core.money.rates import Price, RateBook
from ledger.analytics.projections.tables import BILLED_HITS
from ledger.analytics.reader import Filters, LedgerReader

SEGMENT_LEVELS = ("segment", "segment_type", "scope")

JOIN_CUTS = "ASOF JOIN (SELECT unnest($cuts::BIGINT[]) AS since) ON step_ms >= since"
"""Assigns each row to the last cut at or before it. Summing by `$step` first keeps this join small."""


class MeterReading(NamedTuple):
    """One group's charges, from `since` until the next cut."""

    levels: dict[str, Any]
    since: int
    requests: int
    charges: Sequence[Charge]
    uncached: Price | None = None
    """What a million of its prompt tokens would have cost with no cache."""


@dataclass(frozen=True)
class MeterQuery:
    reader: LedgerReader
    filters: Filters
    levels: Sequence[str]
    cuts: Sequence[int]
    """The instants at which readings are split, ascending from 0."""
    book: RateBook
    sizes: Mapping[str, int] | None = None
    requests: Sequence[str] | None = None

    @property
    def by_segment(self) -> bool:
        return any(level in SEGMENT_LEVELS for level in self.levels)

    @property
    def log_size_condition(self) -> str:
        """An SQL condition that holds for the entries that their log contained at `sizes`."""
        if self.sizes is None:
            return "true"
        return "entry < ($sizes::BIGINT[])[list_position($logs::VARCHAR[], log)]"

    def request_condition(self, request: str) -> str:
        return "true" if self.requests is None else f"{request} IN (SELECT unnest($requests::VARCHAR[]))"

    @property
    def hits(self) -> str:
        """An SQL source of the selected hits, with their route if that is one of the levels."""
        return self._selected("hits")

    @property
    def billed_hits(self) -> str:
        """Like `hits`, with the output of decode nodes too."""
        return self._selected(BILLED_HITS)

    def _selected(self, table: str) -> str:
        where = " AND ".join(
            [self.filters.where("entity"), self.log_size_condition, self.request_condition("request")]
        )
        if "route" not in self.levels:
            return f"(FROM {table} WHERE {where})"
        return f"""(SELECT * REPLACE (coalesce(route, engine) AS route) FROM (FROM {table} WHERE {where})
            LEFT JOIN (
                SELECT boot, min(route) AS route FROM starts WHERE {self.log_size_condition} GROUP BY boot
            ) USING (boot))"""

    def rows(self, sql: str) -> list[dict[str, Any]]:
        return self.reader.rows(
            sql,
            self.filters,
            cuts=list(self.cuts),
            step=gcd(*self.cuts) or 2**62,
            logs=list(self.sizes or ()),
            sizes=list((self.sizes or {}).values()),
            requests=list(self.requests or ()),
            permitted=sorted(self.reader.viewer.entities or ()),
        )

    def level_values(self, row: Mapping[str, Any]) -> dict[str, Any]:
        return {level: row.get(level) for level in self.levels}
