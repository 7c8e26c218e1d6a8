"""`cacheledger report`: the same reports that the dashboards draw."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cacheledger.commands.options import HomeOption, JsonOption, open_ledger
from ledger.core.errors import BadInput
from ledger.core.times import END_OF_TIME_MS, Period, parse_instant, time_zone

if TYPE_CHECKING:
    from ledger.reports.reader import Filters, Reader
    from ledger.reports.shape import Report

app = typer.Typer(no_args_is_help=True, help="Answer a question from the ledger, with its coverage.")

CsvOption = Annotated[bool, typer.Option("--csv", help="Print one table as CSV.")]
TableOption = Annotated[str | None, typer.Option("--table", help="Print only this table, by its JSON key.")]
FromOption = Annotated[str | None, typer.Option("--from", help="The period's first date or time.")]
ToOption = Annotated[str | None, typer.Option("--to", help="Its last date, included; or the time it ends.")]
MonthOption = Annotated[str | None, typer.Option("--month", help="A calendar month, such as 2026-07.")]
ZoneOption = Annotated[str, typer.Option("--zone", help="The time zone of --from, --to and --month.")]
EntityOption = Annotated[
    list[str] | None, typer.Option("--entity", help="Only this entity; may be repeated.")
]
PdfOption = Annotated[Path | None, typer.Option("--pdf", metavar="FILE", help="Write the report as a PDF.")]
PageOption = Annotated[int, typer.Option("--page", help="Which page of a long table.")]
PageSizeOption = Annotated[int, typer.Option("--page-size", help="Rows on a page.")]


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
    from ledger.reports.reader import Reader

    with open_ledger(home) as ledger, Reader(ledger) as reader:
        yield reader


def filters_of(reader: "Reader", period: Period, entities: list[str] | None) -> "Filters":
    """Refuses an entity that neither policy nor traffic knows: a typo must not read as no findings."""
    from ledger.reports.reader import Filters

    known = {name for version in reader.policies.versions for name in version.policy.entities}
    if not known.issuperset(entities or ()):
        seen = reader.rows(
            "SELECT entity FROM hits UNION SELECT owner FROM stores UNION SELECT owner FROM reuses"
        )
        known |= {row["entity"] for row in seen if row["entity"]}
    for name in entities or ():
        if name not in known:
            raise BadInput(
                f"the ledger knows no entity {name!r}; it knows: {', '.join(sorted(known)[:20]) or 'none'}"
            )
    return Filters(period, tuple(entities or ()))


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


def _add(name: str, target: str, about: str, *, paged: bool = False) -> None:
    """Adds a command for a report function, named as module:function and imported only when it runs."""

    def command(
        start: FromOption = None,
        end: ToOption = None,
        month: MonthOption = None,
        zone: ZoneOption = "UTC",
        entity: EntityOption = None,
        page: int = typer.Option(1, help="Which page of the entries.", hidden=not paged),
        page_size: int = typer.Option(20, help="Entries on a page.", hidden=not paged),
        table: TableOption = None,
        as_json: JsonOption = False,
        as_csv: CsvOption = False,
        pdf: PdfOption = None,
        home: HomeOption = None,
    ) -> None:
        from pkgutil import resolve_name

        from ledger.reports.shape import Page

        period, more = period_of(start, end, month, zone), [Page(page, page_size)] if paged else []
        with reading(home) as reader:
            report = resolve_name(f"ledger.reports.{target}")(
                reader, filters_of(reader, period, entity), *more
            )
        deliver(report, reader, zone, table, as_json, as_csv, pdf)

    app.command(name, help=about)(command)


_add("summary", "summary:summary", "Requests, tokens, hit rate, out-of-scope tokens and cost.")
_add("findings", "findings:findings", "What broke the policy, and what could not be decided.", paged=True)
_add(
    "transfers",
    "compliance.transfers:transfers",
    "What left its jurisdiction, under which permission.",
    paged=True,
)
_add("retention", "compliance.retention:retention", "What is cached, where, for whom and for how long.")
_add("residency", "compliance.residency:residency", "Where this ledger sits, and whose events it may hold.")
_add("resident", "resident:resident", "What sits in the caches now, or at the period's end.")
_add("holds", "compliance.erasures:holds", "The legal holds, in force and lifted.")
_add("erasures", "compliance.erasures:erasures", "Each erasure, and each look-up of a person.")
_add("costs", "finance.cost_ledger:cost_ledger", "What each request and its segments cost.", paged=True)
_add("value", "finance.value:caching_value", "Whether caching pays, by route.")
_add("busters", "engineering.busters:busters", "Volatile segments that stand before stable ones.")
_add("neighbours", "engineering.neighbours:neighbours", "Who fills the caches, and who evicted whom.")
_add(
    "divergence",
    "engineering.divergence:divergence",
    "Where one query got different prompts or answers.",
    paged=True,
)
_add("misses", "engineering.misses:misses", "Why each uncached token missed, and the hit rate over time.")
_add("probes", "engineering.probes:probes", "What each live probe found.", paged=True)
_add("cold-slice", "engineering.cold_slice:cold_slice", "Traffic served cold by policy, beside the rest.")
_add("engines", "engines:engines", "Each engine replica, its state and its cache.")
_add("coverage", "engines:coverage_report", "What the ledger holds of a period, and what is missing.")


@app.command()
def exposures(
    start: FromOption = None,
    end: ToOption = None,
    month: MonthOption = None,
    zone: ZoneOption = "UTC",
    entity: EntityOption = None,
    owner: Annotated[str | None, typer.Option(help="Only this entity's data.")] = None,
    consumer: Annotated[str | None, typer.Option(help="Only what served this entity.")] = None,
    sensitivity: Annotated[str | None, typer.Option(help="Only this sensitivity.")] = None,
    scope: Annotated[str | None, typer.Option(help="Only this scope.")] = None,
    place: Annotated[
        str | None, typer.Option(help="The owner's, engine's or consumer's jurisdiction.")
    ] = None,
    verdict: Annotated[str | None, typer.Option(help="Only violation, or only undecided.")] = None,
    page: PageOption = 1,
    page_size: PageSizeOption = 20,
    table: TableOption = None,
    as_json: JsonOption = False,
    as_csv: CsvOption = False,
    pdf: PdfOption = None,
    home: HomeOption = None,
) -> None:
    """Whose non-public cached state served whom."""
    from ledger.reports import exposures as exposed
    from ledger.reports.shape import Page

    period = period_of(start, end, month, zone)
    only = exposed.Narrowing(owner, consumer, sensitivity, scope, place, verdict)
    with reading(home) as reader:
        filters_of(reader, period, [name for name in (owner, consumer) if name])
        report = exposed.exposures(reader, filters_of(reader, period, entity), Page(page, page_size), only)
    deliver(report, reader, zone, table, as_json, as_csv, pdf)


@app.command()
def audit(
    log: Annotated[str | None, typer.Option(help="By default the first that holds events.")] = None,
    entry: Annotated[
        int | None, typer.Option(help="Verify this one entry; exits 1 if it is not proved.")
    ] = None,
    start: FromOption = None,
    end: ToOption = None,
    month: MonthOption = None,
    zone: ZoneOption = "UTC",
    entity: EntityOption = None,
    page: PageOption = 1,
    page_size: PageSizeOption = 20,
    as_json: JsonOption = False,
    as_csv: CsvOption = False,
    home: HomeOption = None,
) -> None:
    """A log's entries in words, newest first."""
    from cacheledger.output import show
    from ledger.reports import audit as trail
    from ledger.reports.shape import Page

    period = period_of(start, end, month, zone)
    with reading(home) as reader:
        if entry is None:
            report = trail.audit(reader, filters_of(reader, period, entity), Page(page, page_size), log)
        else:
            report = trail.verify_entry(reader, log, entry)
    show(report, as_json=as_json, as_csv=as_csv)
    if entry is not None and not report.value("verified"):
        raise typer.Exit(1)
