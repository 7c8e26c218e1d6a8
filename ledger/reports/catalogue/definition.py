"""The types that describe a report and its parameters."""

from dataclasses import dataclass, replace
from typing import Literal

from ledger.access import Right

Output = Literal["csv", "pdf", "table"]
"""What a command offers besides text and JSON. `pdf` and `csv` each bring Excel too. `table` is --table."""


@dataclass(frozen=True)
class ReportParameter:
    """One input of a report. The report's function receives it as the keyword argument `name`."""

    name: str
    help: str
    kind: type = str
    """`str`, `int`, `bool`, `Path` or a `StrEnum`; any class where `on_command_line` is false."""
    default: object = None
    required: bool = False
    repeated: bool = False
    """Takes a list of values, which is empty by default."""
    minimum: int | None = None
    maximum: int | None = None
    names_entity: bool = False
    """The value must be an entity that the viewer knows of."""
    row_filter: bool = False
    """The function receives it in the mapping `only`, and only if it has a value."""
    label: str | None = None
    """Names the value in the report's subject and its files' names. Row filters and entities need none."""

    on_command_line: bool = True
    positional: bool = False
    flag: str | None = None
    """The command's flag, where it is not `--name`."""
    metavar: str | None = None


FROM = ReportParameter("start", "The first date or time of the period.", flag="--from", metavar="DATE")
TO = ReportParameter(
    "end",
    "The last date of the period (inclusive), or the time at which it ends.",
    flag="--to",
    metavar="DATE",
)
MONTH = ReportParameter("month", "A calendar month, such as 2026-07.", metavar="MONTH")
ZONE = ReportParameter("zone", "The time zone of the period.", default="UTC")
PERIOD = (FROM, TO, MONTH, ZONE)
ENTITIES = ReportParameter(
    "entities",
    "Only this entity, in any role; may be repeated.",
    repeated=True,
    flag="--entity",
    metavar="ID",
)
PAGE = ReportParameter("page", "Which page of a long table to show.", int, default=1)
PAGE_SIZE = ReportParameter("page_size", "Rows per page: 20 by default, or 100,000 in CSV and extracts.", int)
ANY_READER: tuple[Right, ...] = ("compliance", "finance", "engineering")


def without_flag(parameter: ReportParameter) -> ReportParameter:
    """Returns a copy of the parameter that pages may pass and the command does not offer."""
    return replace(parameter, on_command_line=False)


@dataclass(frozen=True)
class ReportDefinition:
    """A report in the catalogue.

    Its function is called with a `LedgerReader`, and by keyword with each of `parameters`. It also gets
    `filters` if the report has a period or an entity filter, `page` if it is paged, and `principal` if it
    takes one.
    """

    name: str
    summary: str
    function: str
    """As `module:function`. It is imported only when the report runs."""
    rights: tuple[Right, ...]
    """Any one of these opens the report, for the entities over which it is held."""
    parameters: tuple[ReportParameter, ...] = ()
    period: tuple[ReportParameter, ...] = PERIOD
    """Empty for a report that has no period."""
    entity_filter: ReportParameter | None = ENTITIES
    """`ENTITIES`, or a copy of it with another flag and help."""
    paged: bool = False
    default_page_size: int = 20
    takes_principal: bool = False
    """For a report that records who asked for it. Its command gets --author."""
    limited_by_rights: bool = False
    """For a report whose parts need different rights. It gets the principal too, but records nothing."""

    in_report_group: bool = True
    """Whether `cacheledger report NAME` runs it. If not, it has a command elsewhere, or only a page."""
    outputs: tuple[Output, ...] = ("csv", "pdf", "table")
    default_table: str | None = None
    success_figure: str | None = None
    """The key of a flag figure. The command exits 1 if the report has that figure and it is not true."""

    @property
    def all_parameters(self) -> list[ReportParameter]:
        """The report's own parameters, then those of its period, entity filter and page."""
        parameters = [*self.parameters, *self.period]
        if self.entity_filter:
            parameters.append(self.entity_filter)
        if self.paged:
            parameters += [PAGE, PAGE_SIZE]
        return parameters
