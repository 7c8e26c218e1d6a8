"""The structure that all reports share, so that a terminal, a file or a page can show any of them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, NamedTuple
from zoneinfo import ZoneInfo

from cacheledger.core.errors import BadInput

if TYPE_CHECKING:  # `cacheledger --help` imports this module, and must not load DuckDB.
    from cacheledger.core.policy.model import PolicyHistory
    from ledger.access import Principal, Viewer
    from ledger.analytics.coverage import Coverage

ValueKind = Literal["text", "id", "flag", "count", "tokens", "bytes", "share", "money", "time", "duration"]
"""A time is an instant in ms, a duration is in ms, a share runs from 0 to 1, and money is a Decimal.

An id is text that is shown whole, such as a handle or an entry's index. In any kind, None is "not known".
"""

NUMERIC_KINDS: tuple[ValueKind, ...] = ("count", "tokens", "bytes", "share", "money", "duration")
MAX_PAGE_ROWS = 100_000
DAY_KEY = "day_ms"
"""The key of a time that is a midnight in the reader's zone, and is shown as a date."""


class Column(NamedTuple):
    key: str
    """The JSON key and CSV header. Scripts rely on it, so it never changes."""
    label: str
    kind: ValueKind = "text"
    definition: str = ""
    detail: bool = False
    """Omitted where space is short, as in a terminal. JSON and CSV always include it."""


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
    """The JSON value to use when the value is unknown, for a key that is documented as never null."""

    @classmethod
    def of(cls, column: Column, row: Mapping[str, Any]) -> "Figure":
        """Makes a figure from one cell. It is a detail only if the column is one and the value is zero."""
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
    """Each row maps column keys to values."""
    empty: str = "Nothing is recorded."
    """The message to show when there are no rows."""
    page: Page | None = None
    total_rows: int | None = None
    """The number of rows on all pages, if the table is paged."""
    detail: bool = False
    charted: Sequence[str] = ()
    """The keys that a PDF draws as a trend. The first column must then hold the start of each row's day."""
    totals: Sequence[Mapping[str, Any]] = ()
    """Total rows, with only the keys that are summed. They are shown to people, and never in CSV or JSON."""
    violations: Mapping[str, object] = field(default_factory=dict)
    """For a long, paged table: the arguments that narrow its report to the rows that a PDF must list."""
    remark: str = ""
    """What a PDF says under the title."""
    report: "Report | None" = field(default=None, compare=False, repr=False)
    """The report that it came from, which a file of this table alone names. The catalogue sets it."""

    @property
    def is_partial(self) -> bool:
        return len(self.rows) < (self.total_rows or 0)

    def total_cells(
        self, columns: Sequence[Column], text: Callable[[Column, Any], str], label: str = "Total"
    ) -> list[list[str]]:
        """Each total row as text, for these columns. The first one holds the label."""
        return [
            [label, *("" if row.get(each.key) is None else text(each, row) for each in columns[1:])]
            for row in self.totals
        ]


class ReportRun(NamedTuple):
    """How the catalogue ran a report, so that a file can run it again for all its rows."""

    name: str
    principal: "Principal"
    viewer: "Viewer"
    arguments: Mapping[str, object]
    zone: ZoneInfo
    subject: Mapping[str, str]
    """The part of the report's subject that its arguments gave."""


@dataclass(frozen=True)
class Report:
    """A report's result. Figures and tables share one JSON object, so their keys must be unique."""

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
    policies: "PolicyHistory | None" = None
    """The source of a PDF's display names, where later policies must not change them, as after a close."""
    subject: Mapping[str, str] = field(default_factory=dict)
    """What it is about beyond its period and entities, as text by label, such as {"Project": "Chat"}."""
    introduction: Sequence[str] = ()
    """What a file says first, for a reader who has never seen the dashboards."""
    counts_events: bool = True
    """False where no missing event could change it, as for a policy. Its files then warn of no gap."""
    resolved: Mapping[str, object] = field(default_factory=dict, compare=False, repr=False)
    """Arguments to add when it is run again, such as the result of a look-up that must be recorded once."""
    run: ReportRun | None = field(default=None, compare=False, repr=False)

    def value(self, key: str) -> Any:
        return {figure.key: figure.value for figure in self.figures}[key]

    def table(self, key: str) -> Table:
        for table in self.tables:
            if table.key == key:
                return table
        raise BadInput(f"this report has no table {key!r}; it has: {', '.join(t.key for t in self.tables)}")
