"""What every command that answers a question does: read the flags, ask the ledger, and deliver."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from inspect import signature
from pathlib import Path
from typing import TYPE_CHECKING

from cacheledger.core.times import Period, parse_time_zone
from cacheledger_app.cli.options import (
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
from ledger.access import EVERYONE
from ledger.reports.catalogue.arguments import parse_period as parse_period

if TYPE_CHECKING:
    from ledger.analytics.reader import Filters, LedgerReader
    from ledger.reports.model import Page, Report

_DEFAULT_PAGE_ROWS = 20


def parse_page(number: int, size: int | None, *, whole: bool = False) -> "Page":
    """What is saved to a file is wanted `whole`, so its default is the largest page."""
    from ledger.reports.model import MAX_PAGE_ROWS, Page

    if size is None:
        size = MAX_PAGE_ROWS if whole else _DEFAULT_PAGE_ROWS
    return Page(number, size)


@contextmanager
def open_reader(home: Path | None) -> Iterator["LedgerReader"]:
    from cacheledger_app.cli.progress import progress_bar
    from ledger.analytics.projections import catch_up
    from ledger.analytics.reader import LedgerReader

    with open_ledger(home) as ledger:
        with progress_bar("Indexing", sum(ledger.sizes().values())) as advance:
            catch_up(ledger, progress=advance)
        with LedgerReader(ledger, EVERYONE) as reader:
            yield reader


def validated_filters(reader: "LedgerReader", period: Period, entities: list[str] | None) -> "Filters":
    from ledger.analytics.entities import require_known_entities
    from ledger.analytics.reader import Filters

    require_known_entities(reader, entities or ())
    return Filters(period, tuple(entities or ()))


def output_report(
    report: "Report",
    reader: "LedgerReader",
    zone: str,
    table: str | None,
    as_json: bool,
    as_csv: bool,
    pdf: Path | None,
) -> None:
    """A PDF takes the place of the terminal's text, but not of JSON or CSV."""
    from cacheledger_app.cli.output import print_report, save_pdf
    from ledger.reports.display_names import DisplayNames

    if pdf:
        save_pdf(report, DisplayNames(reader.policies, parse_time_zone(zone)), pdf)
    if as_json or as_csv or table or not pdf:
        print_report(report, as_json=as_json, as_csv=as_csv, table=table, zone=zone)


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

        period = parse_period(start, end, month, zone)
        more = [parse_page(page, page_size, whole=as_csv)] if paged else []
        with open_reader(home) as reader:
            report = resolve_name(f"ledger.reports.{target}")(
                reader, validated_filters(reader, period, entity), *more
            )
        output_report(report, reader, zone, table, as_json, as_csv, pdf)

    flags = signature(command)
    kept = [each for name, each in flags.parameters.items() if paged or name not in ("page", "page_size")]
    command.__signature__ = flags.replace(parameters=kept)  # type: ignore[attr-defined]
    return command
