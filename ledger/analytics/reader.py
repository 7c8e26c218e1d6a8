"""Queries a snapshot of the ledger, restricted to the entities that a viewer may see."""

import re
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple, Self
from zoneinfo import ZoneInfo

import duckdb

from cacheledger.core.entries import ADMIN_LOG
from cacheledger.core.errors import Unavailable
from cacheledger.core.times import END_OF_TIME_MS, Period
from ledger.access import EVERYONE, Viewer
from ledger.analytics.current_sums import CurrentSums, corrected
from ledger.analytics.ledger_state import LedgerState
from ledger.analytics.projections import catch_up, current_snapshot, duckdb_pool, repair
from ledger.analytics.projections.files import DamagedProjection, ProjectionFiles, using_files
from ledger.analytics.projections.generations import read_only_error
from ledger.analytics.projections.rollups.definitions import ROLL_UPS
from ledger.analytics.projections.rollups.sums import expand_roll_ups
from ledger.analytics.projections.sources import Positions, Sources, empty_sql
from ledger.analytics.projections.tables import TABLES
from ledger.analytics.projections.updates import MAX_UNROLLED_ENTRIES, with_snapshot
from ledger.ledger import Ledger

_ATTEMPTS = 3


@dataclass(frozen=True)
class Filters:
    """The period and entities that the user asked for. Unlike a `Viewer`, this is not access control."""

    period: Period = field(default_factory=Period)
    entities: tuple[str, ...] = ()
    zone: ZoneInfo = field(default_factory=lambda: ZoneInfo("UTC"))
    """The time zone whose days a report groups by."""

    def where(self, *entity_columns: str, at: str = "at_ms") -> str:
        """Returns an SQL condition: the row is in the period, and one of the columns is a chosen entity."""
        return f"({at} >= $start_ms AND {at} < $end_ms AND {self.entity_condition(*entity_columns)})"

    def entity_condition(self, *entity_columns: str) -> str:
        """Returns the entity part of `where`."""
        conditions = [f"list_contains($entities, {column})" for column in entity_columns if self.entities]
        return f"({' OR '.join(conditions) or 'true'})"

    @property
    def parameters(self) -> dict[str, object]:
        return {"start_ms": self.period.start, "end_ms": self.period.end, "entities": list(self.entities)}


NO_FILTERS = Filters()


class _Scan(NamedTuple):
    """Which files of the event tables a query needs."""

    first_ms: int = 0
    last_ms: int = END_OF_TIME_MS
    received_since: int = 0
    start: tuple[tuple[str, int], ...] = ()


class LedgerReader(LedgerState):
    """Updates the projections, then queries one snapshot of them. Use it from one thread, and close it.

    With `wait=False` it does not wait for another process that is projecting, unless the existing files
    would be wrong and not just out of date. Coverage then says how far behind the report is.
    """

    def __init__(self, ledger: Ledger, viewer: Viewer, *, wait: bool = True) -> None:
        super().__init__(ledger, viewer)
        self._resources, self._scan, self._wait = ExitStack(), _Scan(), wait
        self._files = ProjectionFiles(ledger)
        self._substitutes: dict[str, tuple[Any, Positions]] = {}
        self._open()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._resources.close()

    def unrestricted(self) -> AbstractContextManager["LedgerReader"]:
        """Opens a reader of every entity. The caller must not show this viewer what it may not see."""
        return self.for_viewer(EVERYONE)

    def for_viewer(self, viewer: Viewer) -> AbstractContextManager["LedgerReader"]:
        """Opens a reader of that viewer's entities, for the part of a report that needs another right."""
        return nullcontext(self) if viewer == self.viewer else LedgerReader(self.ledger, viewer, wait=False)

    def rows(self, sql: str, filters: Filters = NO_FILTERS, /, **parameters: object) -> list[dict[str, Any]]:
        """Queries the event tables, and the roll-ups through `roll_up_sql`.

        The SQL may use `$name` for any parameter, the filters' included.
        """
        for attempt in range(_ATTEMPTS):
            try:
                return self._run(sql, filters.parameters | parameters)
            except (DamagedProjection, duckdb.IOException) as error:
                self._reopen_after(error, attempt)
        raise Unavailable("the projections cannot be read; run `cacheledger rebuild`")

    def paths(self, table: str) -> list[Path]:
        """A table's local files, checked. They hold every entity's rows."""
        for attempt in range(_ATTEMPTS):
            try:
                return self._files.paths(self.snapshot.files(table))
            except DamagedProjection as error:
                self._reopen_after(error, attempt)
        raise Unavailable("the projections cannot be read; run `cacheledger rebuild`")

    empty_sql = staticmethod(empty_sql)

    def row(self, sql: str, filters: Filters = NO_FILTERS, /, **parameters: object) -> dict[str, Any]:
        """Like `rows`, for a query that returns exactly one row."""
        [only] = self.rows(sql, filters, **parameters)
        return only

    def scan_between(self, first_ms: int, last_ms: int = END_OF_TIME_MS) -> AbstractContextManager[None]:
        """Makes queries skip the files that have no row in this span. They still need their own condition.

        It does not affect the roll-ups, or the small tables about engines.
        """
        return self._scanning(_Scan(first_ms, last_ms))

    def scan_period(self, period: Period) -> AbstractContextManager[None]:
        return self.scan_between(period.start, period.end - 1)

    def scan_arrivals(
        self, received_since: int = 0, after: Positions | None = None, before_ms: int = END_OF_TIME_MS
    ) -> AbstractContextManager[None]:
        """Like `scan_between`, by time of receipt. Queries see only entries `after` those positions."""
        return self._scanning(_Scan(0, before_ms, received_since, tuple((after or {}).items())))

    @contextmanager
    def substituting(self, table: str, rows: Any, positions: Positions) -> Iterator[None]:
        """Makes an Arrow table stand for the rows of an event table before `positions`."""
        self._substitutes[table] = rows, positions
        try:
            yield
        finally:
            del self._substitutes[table]
            if hasattr(self, "_instance"):
                self._duck.unregister(f"substitute_{table}")

    def start_of_last_rows(self, table: str, rows: int, until_ms: int) -> int:
        """Returns a time from which the table has at least `rows` rows, of any entity, up to `until_ms`."""
        files = [file for file in self.snapshot.files(table) if file.last_ms <= until_ms]
        for file in sorted(files, key=lambda file: -file.first_ms):
            rows -= file.rows
            if rows <= 0:
                return file.first_ms
        return 0

    @contextmanager
    def fixed_join_order(self) -> Iterator[None]:
        """Makes each join keep its right side in memory, for deep queries whose sizes DuckDB misjudges."""
        self._duck.execute("SET disabled_optimizers = 'join_order,build_side_probe_side,common_subplan'")
        try:
            yield
        finally:
            self._duck.execute("RESET disabled_optimizers")

    @property
    def _duck(self) -> duckdb.DuckDBPyConnection:
        return self._instance.duck

    @contextmanager
    def _scanning(self, scan: _Scan) -> Iterator[None]:
        before, self._scan = self._scan, scan
        try:
            yield
        finally:
            self._scan = before

    def _open(self) -> None:
        ledger = self.ledger
        catch_up(ledger, wait=self._wait)
        with ExitStack() as resources:
            resources.enter_context(using_files(ledger))
            snapshot = (
                current_snapshot(ledger) if ledger.read_only else with_snapshot(ledger, lambda each: each)
            )
            if not snapshot.is_current:
                raise read_only_error(ledger)
            self._instance = resources.enter_context(
                duckdb_pool.borrow(ledger.home.folder, snapshot.erasures)
            )
            resources.callback(delattr, self, "_instance")  # Another reader may borrow it next.
            self._duck.execute("SET VARIABLE permitted = $1::VARCHAR[]", [sorted(self.viewer.entities or ())])
            self._resources = resources.pop_all()
        self.snapshot, self._sources = snapshot, Sources(self._files, snapshot.files)
        # While another process rolls up a long backlog, a reader that does not wait stays with the roll-ups.
        is_far_behind = not self._wait and snapshot.unrolled_entries > MAX_UNROLLED_ENTRIES
        self._end = snapshot.roll_ups.positions if is_far_behind else snapshot.positions
        self.positions = {log: self._end.get(log, 0) for log in (*self.sizes, *self._end)}
        if ADMIN_LOG in self.sizes:
            self.positions[ADMIN_LOG] = self.sizes[ADMIN_LOG]

    def _reopen_after(self, error: Exception, attempt: int) -> None:
        """An erasure deletes files without waiting for their readers, so an error need not be damage."""
        self.close()
        if self.ledger.read_only:
            raise read_only_error(self.ledger)
        if isinstance(error, DamagedProjection) and not attempt:
            if error.file in current_snapshot(self.ledger).files(error.file.table):
                repair(self.ledger, error.file.table)
        elif attempt:
            repair(self.ledger)
        self._open()

    def _run(self, sql: str, values: Mapping[str, object]) -> list[dict[str, Any]]:
        values = self._used_parameters(sql, values)
        try:
            for view in referenced_views(sql):  # Creating a view opens a file, so only these are created.
                self._prepare_view(view)
            result = self._duck.execute(expand_roll_ups(sql, self._roll_up_source), values)
            names, rows = [column[0] for column in result.description], result.fetchall()
        except duckdb.OutOfMemoryException:
            raise Unavailable(
                f"the report needs more than the limit of {duckdb_pool.MEMORY_MB:,} MB of memory; "
                "ask for a shorter period or fewer entities"
            ) from None
        return [dict(zip(names, row, strict=True)) for row in rows]

    def _used_parameters(self, sql: str, values: Mapping[str, object]) -> dict[str, object]:
        """Returns the values of the parameters that the query names. DuckDB rejects any others."""
        [statement] = self._duck.extract_statements(sql)
        return {name: values[name] for name in sorted(statement.named_parameters)}

    def _prepare_view(self, view: str) -> None:
        """Points a view at this reader's files and viewer. An earlier borrower may have left its own."""
        name = _TABLE_BY_VIEW[view]
        table = TABLES[name]
        scan = self._scan if table.sides else _Scan()
        substitute, start = self._substitutes.get(name, (None, dict(scan.start) or None))
        spans = [(scan.first_ms, scan.last_ms + 1)]
        source = self._sources.events(name, start, self._end, spans, scan.received_since)
        if substitute is not None:
            self._duck.register(f"substitute_{name}", substitute)
            source = f"(FROM {source} UNION ALL BY NAME FROM substitute_{name})"
        if name in _IMPORTED_TABLES and view != recorded_table(name):
            source = corrected(source, self.corrections)
        viewer = EVERYONE if view == unrestricted_table(name) else self.viewer
        self._instance.define_view(view, _limited_sql(source, viewer, table.sides, table.masked))

    def _roll_up_source(self, name: str, cuts: list[int]) -> str:
        snapshot, instance = self.snapshot, self._instance
        state = self._files.root, snapshot.generation, snapshot.digests, self._end, self.corrections
        if instance.sums is None or instance.sums[0] != state:
            instance.sums = (
                state,
                CurrentSums(self._duck, self._sources, snapshot, self._end, self.corrections),
            )
        source = instance.sums[1].sql(name, cuts)
        return f"({_limited_sql(f'({source})', self.viewer, ROLL_UPS[name].sides, {})})"


def unrestricted_table(name: str) -> str:
    """Returns the name of a view of every entity's rows. The query must apply the viewer's limit itself."""
    return f"unrestricted_{name}"


def recorded_table(name: str) -> str:
    """Returns the name of a view of the rows as their entries have them, with no import voided or moved."""
    return f"recorded_{name}"


_IMPORTED_TABLES = ("hits", "aggregates", "misses")
_TABLE_BY_VIEW = {
    view: name for name in TABLES for view in (name, unrestricted_table(name), recorded_table(name))
}
_WORD_TOKENS = (duckdb.token_type.identifier, duckdb.token_type.keyword)
_IDENTIFIER = re.compile(rb'"?(\w+)')


@lru_cache(maxsize=512)
def referenced_views(sql: str) -> frozenset[str]:
    """Returns the projected views that are among a query's identifiers, by DuckDB's own tokenizer.

    A column that shares a table's name also counts, which only prepares a view that is not used. DuckDB's
    `get_table_names` cannot serve here: it rejects queries with parameters.
    """
    text = sql.encode()  # The tokenizer's offsets count bytes.
    words = (_IDENTIFIER.match(text, offset) for offset, kind in duckdb.tokenize(sql) if kind in _WORD_TOKENS)
    return frozenset(word[1].decode().lower() for word in words if word).intersection(_TABLE_BY_VIEW)


def _limited_sql(source: str, viewer: Viewer, sides: tuple[str, ...], masked: Mapping[str, str]) -> str:
    if viewer.entities is None or not sides:
        return f"FROM {source}"
    masks = [
        f"CASE WHEN {_is_permitted(party)} THEN {column} END AS {column}" for column, party in masked.items()
    ]
    columns = f"* REPLACE ({', '.join(masks)})" if masks else "*"
    return f"SELECT {columns} FROM {source} WHERE {' OR '.join(map(_is_permitted, sides))}"


def _is_permitted(entity_sql: str) -> str:
    return f"list_contains(getvariable('permitted'), {entity_sql})"
