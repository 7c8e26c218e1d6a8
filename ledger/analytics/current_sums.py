"""The roll-ups as a reader sees them: with unrolled entries, corrected imports and providers' aggregates."""

from functools import cached_property

import duckdb

from cacheledger.core.times import END_OF_TIME_MS
from ledger.analytics.aggregates import AS_ROLL_UP, create_net_aggregates
from ledger.analytics.imports import ImportCorrections
from ledger.analytics.projections import parquet
from ledger.analytics.projections.rollups.changes import Changes
from ledger.analytics.projections.rollups.definitions import ROLL_UPS
from ledger.analytics.projections.rollups.sums import sums_sql
from ledger.analytics.projections.snapshot import Snapshot
from ledger.analytics.projections.sources import Positions, Sources

_CORRECTED = (*AS_ROLL_UP, "misses")
"""The roll-ups that follow a voided or moved import."""


class CurrentSums:
    """It keeps its work in the connection's temporary tables, so readers of one snapshot can share it."""

    def __init__(
        self,
        duck: duckdb.DuckDBPyConnection,
        sources: Sources,
        snapshot: Snapshot,
        end: Positions,
        corrections: ImportCorrections,
    ) -> None:
        self._duck, self._sources, self._snapshot, self._end = duck, sources, snapshot, end
        self._corrections, rolled = corrections, snapshot.roll_ups
        self._unrolled = Changes(
            duck, sources, rolled.positions, end, rolled.erased_spans, snapshot.expiry.before
        )

    def sql(self, name: str, cuts: list[int]) -> str:
        """A query of every entity's rows from the first cut to the last. An aggregate counts at its start."""
        rows = self._of_single_events(name, cuts)
        if name not in AS_ROLL_UP or not self._has_aggregates:
            return rows
        return f"""{rows} UNION ALL SELECT {ROLL_UPS[name].columns} FROM ({AS_ROLL_UP[name]})
            WHERE at_ms >= {cuts[0]} AND at_ms < {cuts[-1]}"""

    def _of_single_events(self, name: str, cuts: list[int]) -> str:
        snapshot = self._snapshot
        rows = sums_sql(
            name, cuts, self._sources, snapshot.roll_ups.positions, self._unrolled, snapshot.expiry.before
        )
        return f"FROM {corrected(f'({rows})', self._corrections)}" if name in _CORRECTED else rows

    @cached_property
    def _has_aggregates(self) -> bool:
        if not self._sources.listed("aggregates"):
            return False
        recorded = self._sources.events("aggregates", end=self._end)
        single = self._of_single_events("hosted_usage", [0, END_OF_TIME_MS])
        sizes = self._duck.execute(f"SELECT count(*), (SELECT sum(requests) FROM ({single})) FROM {recorded}")
        create_net_aggregates(
            self._duck,
            corrected(recorded, self._corrections),
            lambda cuts: self._of_single_events("hosted_usage", cuts),
            (self._snapshot.generation, self._corrections, sizes.fetchall()),
        )
        return True


def corrected(source: str, corrections: ImportCorrections) -> str:
    """The source without voided imports, and with the owners that moved imports now have."""
    if not any(corrections):
        return source
    kept, entity, project = corrections.sql(parquet.literal)
    return f"(SELECT * REPLACE ({entity} AS entity, {project} AS project) FROM {source} WHERE {kept})"
