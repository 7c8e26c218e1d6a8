"""The one shape of every report, so that a terminal, a file or a page can draw any of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from cacheledger.core.errors import BadInput

if TYPE_CHECKING:  # `cacheledger --help` imports this module, and must not load DuckDB.
    from ledger.analytics.coverage import Coverage
    from ledger.reports.display_names import DisplayNames

ValueKind = Literal["text", "id", "flag", "count", "tokens", "bytes", "share", "money", "time", "duration"]
"""A time is an instant in ms, a duration is in ms, a share runs from 0 to 1, and money is a Decimal.

An id is text that is shown whole, such as a handle or an entry's index. In any kind, None is "not known".
"""

NUMERIC_KINDS: tuple[ValueKind, ...] = ("count", "tokens", "bytes", "share", "money", "duration")
MAX_PAGE_ROWS = 100_000


class Column(NamedTuple):
    key: str
    """Stable: scripts rely on it."""
    label: str
    kind: ValueKind = "text"
    definition: str = ""
    detail: bool = False
    """Left out where room is short, as in a terminal. Files always have it."""


class Figure(NamedTuple):
    key: str
    label: str
    value: Any
    kind: ValueKind = "count"
    definition: str = ""
    unit: str | None = None
    """The currency of money."""
    detail: bool = False
    json_default: Any = None
    """What JSON holds where the value is not known, for a key that scripts are promised is never null."""

    @classmethod
    def of(cls, column: Column, row: Mapping[str, Any]) -> "Figure":
        """A figure that is zero is a detail where its column is one."""
        value = row[column.key]
        return cls(
            column.key, column.label, value, column.kind, column.definition, None, column.detail and not value
        )


@dataclass(frozen=True)
class Page:
    number: int = 1
    size: int = 50

    def __post_init__(self) -> None:
        if not (1 <= self.number < 2**40 and 1 <= self.size <= MAX_PAGE_ROWS):
            raise BadInput(f"pages count from 1, and hold from 1 to {MAX_PAGE_ROWS:,} rows")

    @property
    def offset(self) -> int:
        return (self.number - 1) * self.size


FIRST_PAGE = Page()


@dataclass(frozen=True)
class Table:
    key: str
    title: str
    columns: Sequence[Column]
    rows: Sequence[Mapping[str, Any]]
    """By column key."""
    empty: str = "Nothing is recorded."
    """Shown in place of no rows."""
    page: Page | None = None
    total_rows: int | None = None
    """Of all pages, where the table is paged."""
    detail: bool = False
    charted: Sequence[str] = ()
    """Where each row is a day in UTC, named by the first column: the keys that a PDF draws as a trend."""


@dataclass(frozen=True)
class Report:
    """In JSON, the keys of figures and tables stand side by side in one object, so none may repeat."""

    title: str
    coverage: "Coverage"
    figures: Sequence[Figure] = ()
    tables: Sequence[Table] = ()
    """The first is the one that a CSV file holds by default."""
    notes: Sequence[str] = ()
    zone: str | None = None
    """The time zone in which to show the period, where the report chooses it and the caller does not."""
    file_warnings: Sequence[str] = ()
    """What a command prints on standard error when it writes CSV or a PDF, so that nobody misses it."""
    display_names: "DisplayNames | None" = None
    """The names for a PDF, where they must not follow later policies, as in a closed month's statement."""

    def value(self, key: str) -> Any:
        return {figure.key: figure.value for figure in self.figures}[key]

    def table(self, key: str) -> Table:
        for table in self.tables:
            if table.key == key:
                return table
        raise BadInput(f"this report has no table {key!r}; it has: {', '.join(t.key for t in self.tables)}")
