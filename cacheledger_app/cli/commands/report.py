"""`cacheledger report`: the same reports that the dashboards draw."""

from typing import Annotated

import typer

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
)
from cacheledger_app.cli.reporting import (
    open_reader,
    output_report,
    parse_page,
    parse_period,
    report_command,
    validated_filters,
)

app = typer.Typer(no_args_is_help=True, help="Answer a question from the ledger, with its coverage.")


def _add(name: str, target: str, about: str, *, paged: bool = False) -> None:
    app.command(name, help=about)(report_command(target, paged=paged))


_add("summary", "summary:summary", "Requests, tokens, hit rate, out-of-scope tokens and cost.")
_add(
    "findings",
    "compliance.findings:findings",
    "What broke the policy, and what could not be decided.",
    paged=True,
)
_add(
    "transfers",
    "compliance.transfers:transfers",
    "What left its jurisdiction, under which permission.",
    paged=True,
)
_add("retention", "compliance.retention:retention", "What is cached, where, for whom and for how long.")
_add("residency", "compliance.residency:residency", "Where this ledger sits, and whose events it may hold.")
_add("resident", "engineering.resident:resident", "What sits in the caches now, or at the period's end.")
_add("holds", "compliance.erasures:holds", "The legal holds, in force and lifted.")
_add("erasures", "compliance.erasures:erasures", "Each erasure, and each look-up of a person.")
_add("costs", "finance.cost_ledger:cost_ledger", "What each request and its segments cost.", paged=True)
_add("value", "finance.value:caching_value", "Whether caching pays, by route.")
_add("busters", "engineering.cache_busters:cache_busters", "Volatile segments that stand before stable ones.")
_add(
    "neighbours",
    "engineering.noisy_neighbours:noisy_neighbours",
    "Who fills the caches, and who evicted whom.",
)
_add(
    "divergence",
    "engineering.divergence:divergence",
    "Where one query got different prompts or answers.",
    paged=True,
)
_add("misses", "engineering.misses:misses", "Why each uncached token missed, and the hit rate over time.")
_add("probes", "contracts.probes:probes", "What each live probe found.", paged=True)
_add("cold-slice", "engineering.cold_slice:cold_slice", "Traffic served cold by policy, beside the rest.")
_add("engines", "engineering.engines:engines", "Each engine replica, its state and its cache.")
_add(
    "coverage",
    "engineering.engines:coverage_report",
    "What the ledger holds of a period, and what is missing.",
)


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
    page_size: PageSizeOption = None,
    table: TableOption = None,
    as_json: JsonOption = False,
    as_csv: CsvOption = False,
    pdf: PdfOption = None,
    home: HomeOption = None,
) -> None:
    """Whose non-public cached state served whom."""
    from ledger.reports.compliance import exposures as exposed

    period = parse_period(start, end, month, zone)
    only = exposed.ExposureFilter(owner, consumer, sensitivity, scope, place, verdict)
    with open_reader(home) as reader:
        validated_filters(reader, period, [name for name in (owner, consumer) if name])
        report = exposed.exposures(
            reader, validated_filters(reader, period, entity), parse_page(page, page_size, whole=as_csv), only
        )
    output_report(report, reader, zone, table, as_json, as_csv, pdf)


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
    page_size: PageSizeOption = None,
    as_json: JsonOption = False,
    as_csv: CsvOption = False,
    home: HomeOption = None,
) -> None:
    """A log's entries in words, newest first."""
    from cacheledger_app.cli.output import print_report
    from ledger.reports.compliance import audit as trail

    period = parse_period(start, end, month, zone)
    with open_reader(home) as reader:
        if entry is None:
            report = trail.audit_trail(
                reader,
                validated_filters(reader, period, entity),
                parse_page(page, page_size, whole=as_csv),
                log,
            )
        else:
            report = trail.verify_entry(reader, log, entry)
    print_report(report, as_json=as_json, as_csv=as_csv, zone=zone)
    if entry is not None and not report.value("verified"):
        raise typer.Exit(1)
