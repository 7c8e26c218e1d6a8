"""Commands about cost: spend by any level, the map of cost centres, and the calculators."""

from inspect import Parameter, Signature
from pathlib import Path
from typing import Annotated, Any

import typer

from cacheledger.core.money.calculators import CALCULATOR_FIELDS
from cacheledger_app.cli.commands.rates import print_load_result
from cacheledger_app.cli.options import (
    AuthorOption,
    CsvOption,
    EntityOption,
    FromOption,
    HomeOption,
    JsonOption,
    MonthOption,
    PdfOption,
    TableOption,
    ToOption,
    ZoneOption,
    author_or_login,
    open_ledger,
)
from cacheledger_app.cli.reporting import open_reader, output_report, parse_period, validated_filters
from ledger.access import administrator

owners_app = typer.Typer(help="Load and list which cost centre pays for what.", no_args_is_help=True)
calculate_app = typer.Typer(help="Size a cache, and compare it with its alternatives.", no_args_is_help=True)

_BY = "entity, cost_centre, project, agent, population, model, segment_type, scope, route or engine"


def spend(
    by: Annotated[list[str] | None, typer.Option(help=f"{_BY}; may be repeated.")] = None,
    start: FromOption = None,
    end: ToOption = None,
    month: MonthOption = None,
    zone: ZoneOption = "UTC",
    entity: EntityOption = None,
    table: TableOption = None,
    as_json: JsonOption = False,
    as_csv: CsvOption = False,
    pdf: PdfOption = None,
    home: HomeOption = None,
) -> None:
    """Cost and estimated savings, by entity or any other levels."""
    from ledger.reports.finance.spend import spend_report

    period = parse_period(start, end, month, zone)
    with open_reader(home) as reader:
        answer = spend_report(reader, validated_filters(reader, period, entity), by or ())
    output_report(answer, reader, zone, table, as_json, as_csv, pdf)


@owners_app.command()
def load(
    file: Annotated[Path, typer.Argument(help="CSV or xlsx: entity, project, agent, from, cost centre.")],
    home: HomeOption = None,
    author: AuthorOption = None,
) -> None:
    """Record a sheet of cost centres, whole or not at all.

    A row replaces the one with the same entity, project, agent and date. Other rows stay.
    """
    from ingest.importers.sheets.owners import read_owners
    from ledger.services.sheets import load_owners

    sheet = read_owners(file)
    with open_ledger(home) as ledger:
        result = load_owners(ledger, administrator(author_or_login(author)), sheet)
    print_load_result("Rows", result)


@owners_app.command("list")
def list_owners(home: HomeOption = None, as_json: JsonOption = False, as_csv: CsvOption = False) -> None:
    """Print every row, with the instant from which it holds."""
    from cacheledger_app.cli.output import print_report
    from ledger.reports.finance.listings import owner_list

    with open_reader(home) as reader:
        print_report(owner_list(reader), as_json=as_json, as_csv=as_csv)


def _add_calculator(name: str, about: str) -> None:
    """Each of the calculator's fields becomes a flag."""

    def command(as_json: bool, home: Path | None, **texts: Any) -> None:
        from cacheledger_app.cli.output import print_report
        from ledger.reports.finance.calculators import calculator_report

        with open_reader(home) as reader:
            print_report(calculator_report(reader, name, texts), as_json=as_json)

    flags: list[tuple[str, object, object]] = [
        (each.key, each.default, Annotated[str, typer.Option(help=f"{each.label}.", metavar="NUMBER")])
        for each in CALCULATOR_FIELDS[name]
    ]
    flags += [("as_json", False, JsonOption), ("home", None, HomeOption)]
    parameters = [
        Parameter(key, Parameter.KEYWORD_ONLY, default=d, annotation=kind) for key, d, kind in flags
    ]
    command.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {key: kind for key, _, kind in flags}
    calculate_app.command(name, help=about)(command)


_add_calculator("memory", "KV memory at a given context and concurrency.")
_add_calculator("reload", "Reloading a context from a slower tier, against computing it again.")
_add_calculator("retrieval", "A cached long context, against retrieving a part for each question.")
