"""One view of the ledger, cut down to what its viewer may see."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any, Self

import duckdb

from cacheledger.core.entries import ADMIN_LOG
from cacheledger.core.errors import Unavailable
from cacheledger.core.times import END_OF_TIME_MS, Period
from ledger.access import EVERYONE, Viewer
from ledger.analytics.projections import catch_up, duckdb_pool
from ledger.analytics.projections.builder import manifest_matches_ledger
from ledger.analytics.projections.manifest import pin_manifest
from ledger.analytics.projections.tables import TABLES, ProjectedTable
from ledger.ledger import Ledger
from ledger.store import admin_log, boots, dead_letters, logs, vault


@dataclass(frozen=True)
class Filters:
    """What was asked for. Unlike a viewer's limit, it protects nothing."""

    period: Period = field(default_factory=Period)
    entities: tuple[str, ...] = ()

    def where(self, *entity_columns: str, at: str = "at_ms") -> str:
        """An SQL condition: in the period, and one of the columns names a chosen entity."""
        return f"({at} >= $start_ms AND {at} < $end_ms AND {self.entity_condition(*entity_columns)})"

    def entity_condition(self, *entity_columns: str) -> str:
        """The condition on entities alone."""
        tests = [f"list_contains($entities, {column})" for column in entity_columns if self.entities]
        return f"({' OR '.join(tests) or 'true'})"

    @property
    def parameters(self) -> dict[str, object]:
        return {"start_ms": self.period.start, "end_ms": self.period.end, "entities": list(self.entities)}


NO_FILTERS = Filters()


class LedgerReader:
    """Catches the projections up, then answers from one unchanging state of them. For one thread; close it.

    With `wait` off it does not wait for another process that is projecting, unless what is there would be
    wrong rather than late. Coverage then says how far behind the answer is.
    """

    def __init__(self, ledger: Ledger, viewer: Viewer, *, wait: bool = True) -> None:
        self.ledger, self.viewer, self.now = ledger, viewer, ledger.clock.now_ms()
        with ledger.database.reading() as connection:
            self.sizes = {log: tree.size for log, tree in logs.heads(connection).items()}
            self.boots = boots.read_all(connection)
            self.set_aside = dead_letters.read_all(connection)
            self.policies = admin_log.policies(connection)
        self._held, self._span = ExitStack(), (0, END_OF_TIME_MS)
        self._open(wait)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._held.close()

    def unrestricted(self) -> AbstractContextManager["LedgerReader"]:
        """A reader of every entity. The caller answers for what of it reaches this one's viewer."""
        return (
            nullcontext(self)
            if self.viewer.entities is None
            else LedgerReader(self.ledger, EVERYONE, wait=False)
        )

    def rows(self, sql: str, filters: Filters = NO_FILTERS, /, **parameters: object) -> list[dict[str, Any]]:
        """Queries the projected tables. Values go in as `$name`; those of the filters are supplied."""
        try:
            return self._run(sql, filters.parameters | parameters)
        except duckdb.IOException:
            # An erasure deletes files without waiting for their readers.
            self.close()
            self._open(wait=True)
        try:
            return self._run(sql, filters.parameters | parameters)
        except duckdb.IOException:
            raise Unavailable("the projections cannot be read; run `cacheledger rebuild`") from None

    def row(self, sql: str, filters: Filters = NO_FILTERS, /, **parameters: object) -> dict[str, Any]:
        """For a query that gives exactly one row."""
        [only] = self.rows(sql, filters, **parameters)
        return only

    @contextmanager
    def scan_between(self, first_ms: int, last_ms: int = END_OF_TIME_MS) -> Iterator[None]:
        """Leaves unopened the files with no row in that span. A query still needs its own condition.

        The small tables about engines, which every viewer sees, stay whole.
        """
        before, self._span = self._span, (first_ms, last_ms)
        try:
            yield
        finally:
            self._span = before

    def start_of_last_rows(self, table: str, rows: int, until_ms: int) -> int:
        """An instant since which the table has at least that many rows up to `until_ms`, of any entity."""
        whole = [part for part in self._manifest.parts[table] if part.last_ms <= until_ms]
        for part in sorted(whole, key=lambda part: -part.first_ms):
            if (rows := rows - part.rows) <= 0:
                return part.first_ms
        return 0

    @contextmanager
    def fixed_join_order(self) -> Iterator[None]:
        """Each join keeps its right side in memory. DuckDB misjudges the sizes in some deep queries."""
        self._duck.execute("SET disabled_optimizers = 'join_order,build_side_probe_side,common_subplan'")
        try:
            yield
        finally:
            self._duck.execute("RESET disabled_optimizers")

    @property
    def _duck(self) -> duckdb.DuckDBPyConnection:
        return self._instance.duck

    def _open(self, wait: bool) -> None:
        folder = self.ledger.home.projections
        current = catch_up(self.ledger, wait=wait)
        self._manifest = self._held.enter_context(pin_manifest(folder))
        if not current:
            with self.ledger.database.reading() as connection:
                usable = manifest_matches_ledger(self._manifest, connection)
                usable = usable and self._manifest.erasures == vault.count_tombstones(connection)
            if not usable:
                self.close()
                self._open(wait=True)
                return
        self.positions = {
            log: size if log == ADMIN_LOG else self._manifest.entries(log) for log, size in self.sizes.items()
        }
        self._instance = self._held.enter_context(duckdb_pool.borrow(folder, self._manifest.erasures))
        self._held.callback(delattr, self, "_instance")  # Once closed, it must not reach another's loan.
        self._duck.execute("SET VARIABLE permitted = $1::VARCHAR[]", [sorted(self.viewer.entities or ())])

    def _run(self, sql: str, values: Mapping[str, object]) -> list[dict[str, Any]]:
        [statement] = self._duck.extract_statements(sql)
        for name in TABLES:
            if name in sql.lower():  # Making a view opens a file, so it waits until a query may need it.
                self._show(name)
        try:
            result = self._duck.execute(sql, {name: values[name] for name in statement.named_parameters})
            names, rows = [column[0] for column in result.description], result.fetchall()
        except duckdb.OutOfMemoryException:
            raise Unavailable(
                f"the answer needs more than the limit of {duckdb_pool.MEMORY_MB:,} MB of memory; "
                "ask for a shorter period or fewer entities"
            ) from None
        return [dict(zip(names, row, strict=True)) for row in rows]

    def _show(self, name: str) -> None:
        first, last = self._span if TABLES[name].sides else (0, END_OF_TIME_MS)
        every = self._manifest.parts[name]
        chosen = [part for part in every if part.first_ms <= last and part.last_ms >= first] or every[-1:]
        self._instance.show(name, chosen, _view_sql(name, TABLES[name], self.viewer))


def unrestricted_table(name: str) -> str:
    """A table with no viewer's limit. The query that uses it must apply one of its own."""
    return f"read_parquet(getvariable('{name}_files'), hive_partitioning = false)"


def _view_sql(name: str, table: ProjectedTable, viewer: Viewer) -> str:
    source = unrestricted_table(name)
    if viewer.entities is None or not table.sides:
        return f"FROM {source}"
    permitted = "list_contains(getvariable('permitted'), {})".format
    masks = [
        f"CASE WHEN {permitted(side)} THEN {column} END AS {column}" for column, side in table.hidden.items()
    ]
    columns = f"* REPLACE ({', '.join(masks)})" if masks else "*"
    return f"SELECT {columns} FROM {source} WHERE {' OR '.join(map(permitted, table.sides))}"
