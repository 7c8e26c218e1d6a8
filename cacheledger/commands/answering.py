"""What every command that answers a question does: read the flags, ask the ledger, and deliver."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import date, timedelta
from inspect import signature
from pathlib import Path
from typing import TYPE_CHECKING

from cacheledger.commands.options import (
    CsvOption,
    EntityOption,
    FromOption,
    HomeOption,
    JsonOption,
    MonthOption,
    PageOption,
    PageSizeOption,
    PdfOption,
    TableOption,
    ToOption,
    ZoneOption,
    open_ledger,
)
from ledger.core.errors import BadInput
from ledger.core.times import END_OF_TIME_MS, Period, parse_instant, time_zone

if TYPE_CHECKING:
    from ledger.reading.reader import Filters, Reader
    from ledger.reports.shape import Page, Report

_ROWS_ON_A_SCREEN = 20


def page_of(number: int, size: int | None, *, whole: bool = False) -> "Page":
    """What is saved to a file is wanted `whole`, so its default is the largest page."""
    from ledger.reports.shape import LARGEST_PAGE_ROWS, Page

    if size is None:
        size = LARGEST_PAGE_ROWS if whole else _ROWS_ON_A_SCREEN
    return Page(number, size)


def period_of(start: str | None, end: str | None, month: str | None, zone_name: str = "UTC") -> Period:
    zone = time_zone(zone_name)
    if month is not None:
        if start is not None or end is not None:
            raise BadInput("give --month, or --from and --to, not both")
        return Period.month(month, zone)
    if end is not None:
        try:
            end = (date.fromisoformat(end.strip()) + timedelta(days=1)).isoformat()
        except OverflowError:
            end = None
        except ValueError:
            pass  # A time, or a mistake that parse_instant will name.
    period = Period(
        0 if start is None else max(parse_instant(start, zone), 0),
        END_OF_TIME_MS if end is None else min(parse_instant(end, zone), END_OF_TIME_MS),
    )
    if period.start >= period.end:
        raise BadInput("the period is empty: --to must not come before --from")
    return period


@contextmanager
def reading(home: Path | None) -> Iterator["Reader"]:
    from cacheledger.progress import progress
    from ledger.projections import catch_up
    from ledger.reading.reader import Reader

    with open_ledger(home) as ledger:
        with progress("Indexing", sum(ledger.sizes().values())) as advance:
            catch_up(ledger, progress=advance)
        with Reader(ledger) as reader:
            yield reader


def filters_of(reader: "Reader", period: Period, entities: list[str] | None) -> "Filters":
    """Refuses an entity that neither policy nor traffic knows: a typo must not read as no findings."""
    from ledger.reading.reader import Filters

    known = {name for version in reader.policies.versions for name in version.policy.entities}
    if not known.issuperset(entities or ()):
        seen = reader.rows(
            "SELECT entity FROM hits UNION SELECT owner FROM stores UNION SELECT owner FROM reuses"
        )
        known |= {row["entity"] for row in seen if row["entity"]}
    for name in entities or ():
        if name not in known:
            raise BadInput(f"the ledger knows no entity {name!r}; {_instead(reader, name, known)}")
    return Filters(period, tuple(entities or ()))


def _instead(reader: "Reader", name: str, known: set[str]) -> str:
    """Reports show an entity by its name in the policy, and flags take its id."""
    ids = {each.casefold(): each for each in sorted(known)}
    for version in reader.policies.versions:
        ids |= {each.name.casefold(): key for key, each in version.policy.entities.items() if each.name}
    if meant := ids.get(name.strip().casefold()):
        return f"write its id, {meant!r}"
    return f"it knows: {', '.join(sorted(known)[:20]) or 'none'}"


def deliver(
    report: "Report",
    reader: "Reader",
    zone: str,
    table: str | None,
    as_json: bool,
    as_csv: bool,
    pdf: Path | None,
) -> None:
    """A PDF takes the place of the terminal's text, but not of JSON or CSV."""
    from cacheledger.output import save_pdf, show
    from ledger.reports.naming import Naming

    if pdf:
        save_pdf(report, Naming(reader.policies, time_zone(zone)), pdf)
    if as_json or as_csv or table or not pdf:
        show(report, as_json=as_json, as_csv=as_csv, table=table, zone=zone)


def report_command(target: str, *, paged: bool = False) -> Callable[..., None]:
    """The command for a report function, named as module:function and imported only when it runs."""

    def command(
        start: FromOption = None,
        end: ToOption = None,
        month: MonthOption = None,
        zone: ZoneOption = "UTC",
        entity: EntityOption = None,
        page: PageOption = 1,
        page_size: PageSizeOption = None,
        table: TableOption = None,
        as_json: JsonOption = False,
        as_csv: CsvOption = False,
        pdf: PdfOption = None,
        home: HomeOption = None,
    ) -> None:
        from pkgutil import resolve_name

        period = period_of(start, end, month, zone)
        more = [page_of(page, page_size, whole=as_csv)] if paged else []
        with reading(home) as reader:
            report = resolve_name(f"ledger.reports.{target}")(
                reader, filters_of(reader, period, entity), *more
            )
        deliver(report, reader, zone, table, as_json, as_csv, pdf)

    flags = signature(command)
    kept = [each for name, each in flags.parameters.items() if paged or name not in ("page", "page_size")]
    command.__signature__ = flags.replace(parameters=kept)  # type: ignore[attr-defined]
    return command
