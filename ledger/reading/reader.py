"""One view of the ledger, cut down to what its viewer may see."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any, Self

import duckdb

from ledger.clock import now_ms
from ledger.core.entries import ADMIN_LOG
from ledger.core.errors import BadInput, Unavailable
from ledger.core.times import END_OF_TIME_MS, Period
from ledger.ledger import Ledger
from ledger.projections import catch_up, pool
from ledger.projections.building import describes
from ledger.projections.manifest import pinned
from ledger.projections.tables import TABLES, Table
from ledger.store import acts, boots, logs, set_aside, vault


@dataclass(frozen=True)
class Viewer:
    entities: frozenset[str] | None = None
    """The entities whose side of things may be seen. None is all of them, and traffic of no entity."""

    def check(self, entity: str | None) -> None:
        """Refuses an entity beyond the limit. None is an act on every entity."""
        if self.entities is not None and entity is None:
            raise BadInput("this concerns every entity, and you may act only on your own")
        if self.entities is not None and entity not in self.entities:
            raise BadInput(f"you may not see or act on the entity {entity!r}")


@dataclass(frozen=True)
class Filters:
    """What was asked for. Unlike a viewer's limit, it protects nothing."""

    period: Period = field(default_factory=Period)
    entities: tuple[str, ...] = ()

    def where(self, *entity_columns: str, at: str = "at_ms") -> str:
        """An SQL condition: in the period, and one of the columns names a chosen entity."""
        return f"({at} >= $start_ms AND {at} < $end_ms AND {self.chosen(*entity_columns)})"

    def chosen(self, *entity_columns: str) -> str:
        """The condition on entities alone."""
        tests = [f"list_contains($entities, {column})" for column in entity_columns if self.entities]
        return f"({' OR '.join(tests) or 'true'})"

    @property
    def parameters(self) -> dict[str, object]:
        return {"start_ms": self.period.start, "end_ms": self.period.end, "entities": list(self.entities)}


EVERYONE = Viewer()
EVERYTHING = Filters()


class Reader:
    """Catches the projections up, then answers from one unchanging state of them. For one thread; close it.

    With `wait` off it does not wait for another process that is projecting, unless what is there would be
    wrong rather than late. Coverage then says how far behind the answer is.
    """

    def __init__(self, ledger: Ledger, viewer: Viewer = EVERYONE, *, wait: bool = True) -> None:
        self.ledger, self.viewer, self.now = ledger, viewer, now_ms()
        with ledger.database.reading() as connection:
            self.sizes = {log: tree.size for log, tree in logs.heads(connection).items()}
            self.boots = boots.read_all(connection)
            self.set_aside = set_aside.read_all(connection)
            self.policies = acts.policies(connection)
        self._held, self._span = ExitStack(), (0, END_OF_TIME_MS)
        self._open(wait)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._held.close()

    def unlimited(self) -> AbstractContextManager["Reader"]:
        """A reader of every entity. The caller answers for what of it reaches this one's viewer."""
        return nullcontext(self) if self.viewer.entities is None else Reader(self.ledger, wait=False)

    def rows(self, sql: str, filters: Filters = EVERYTHING, /, **parameters: object) -> list[dict[str, Any]]:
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

    def row(self, sql: str, filters: Filters = EVERYTHING, /, **parameters: object) -> dict[str, Any]:
        """For a query that gives exactly one row."""
        [only] = self.rows(sql, filters, **parameters)
        return only

    @contextmanager
    def only_between(self, first_ms: int, last_ms: int = END_OF_TIME_MS) -> Iterator[None]:
        """Leaves unopened the files with no row in that span. A query still needs its own condition.

        The small tables about engines, which every viewer sees, stay whole.
        """
        before, self._span = self._span, (first_ms, last_ms)
        try:
            yield
        finally:
            self._span = before

    def reaching_back(self, table: str, rows: int, until_ms: int) -> int:
        """An instant since which the table has at least that many rows up to `until_ms`, of any entity."""
        whole = [part for part in self._manifest.parts[table] if part.last_ms <= until_ms]
        for part in sorted(whole, key=lambda part: -part.first_ms):
            if (rows := rows - part.rows) <= 0:
                return part.first_ms
        return 0

    @contextmanager
    def joining_as_written(self) -> Iterator[None]:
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
        self._manifest = self._held.enter_context(pinned(folder))
        if not current:
            with self.ledger.database.reading() as connection:
                usable = describes(self._manifest, connection)
                usable = usable and self._manifest.erasures == vault.erasures(connection)
            if not usable:
                self.close()
                self._open(wait=True)
                return
        self.positions = {
            log: size if log == ADMIN_LOG else self._manifest.entries(log) for log, size in self.sizes.items()
        }
        self._instance = self._held.enter_context(pool.borrowed(folder, self._manifest.erasures))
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
                f"the answer needs more than the limit of {pool.MEMORY_MB:,} MB of memory; "
                "ask for a shorter period or fewer entities"
            ) from None
        return [dict(zip(names, row, strict=True)) for row in rows]

    def _show(self, name: str) -> None:
        first, last = self._span if TABLES[name].sides else (0, END_OF_TIME_MS)
        every = self._manifest.parts[name]
        chosen = [part for part in every if part.first_ms <= last and part.last_ms >= first] or every[-1:]
        self._instance.show(name, chosen, _view(name, TABLES[name], self.viewer))


def whole_table(name: str) -> str:
    """A table with no viewer's limit. The query that uses it must apply one of its own."""
    return f"read_parquet(getvariable('{name}_files'), hive_partitioning = false)"


def _view(name: str, table: Table, viewer: Viewer) -> str:
    source = whole_table(name)
    if viewer.entities is None or not table.sides:
        return f"FROM {source}"
    permitted = "list_contains(getvariable('permitted'), {})".format
    masks = [
        f"CASE WHEN {permitted(side)} THEN {column} END AS {column}" for column, side in table.hidden.items()
    ]
    columns = f"* REPLACE ({', '.join(masks)})" if masks else "*"
    return f"SELECT {columns} FROM {source} WHERE {' OR '.join(map(permitted, table.sides))}"
