"""Commands about cost: spend by any level, the map of cost centres, and the calculators."""

from inspect import Parameter, Signature
from pathlib import Path
from typing import Annotated, Any

import typer

from cacheledger.commands.answering import deliver, filters_of, period_of, reading
from cacheledger.commands.options import (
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
from ledger.core.money.calculators import FIELDS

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
    from ledger.reports.finance.spending import spending

    period = period_of(start, end, month, zone)
    with reading(home) as reader:
        answer = spending(reader, filters_of(reader, period, entity), by or ())
    deliver(answer, reader, zone, table, as_json, as_csv, pdf)


@owners_app.command()
def load(
    file: Annotated[Path, typer.Argument(help="CSV or xlsx: entity, project, agent, from, cost centre.")],
    home: HomeOption = None,
    author: AuthorOption = None,
) -> None:
    """Record a sheet of cost centres, whole or not at all.

    A row replaces the one with the same entity, project, agent and date. Other rows stay.
    """
    from cacheledger.output import say
    from ingest.sheets.owners import read_owners
    from ledger.clock import now_ms
    from ledger.core.money.budgets import misspelt
    from ledger.core.money.owners import OwnerMap, OwnersLoaded

    with open_ledger(home) as ledger:
        policy = ledger.policies().at(now_ms()).policy
        loaded = read_owners(file, policy)
        held = OwnerMap(each.act for each in ledger.acts(OwnersLoaded)).owners
        if changed := set(loaded.owners).difference(held):
            ledger.record(loaded, author_or_login(author))
    say(f"Rows read: {len(loaded.owners):,}. New or changed: {len(changed):,}.")
    if unknown := misspelt(policy, ((each.entity, each.project) for each in loaded.owners)):
        say(f"The policy does not name {', '.join(unknown)}; check the spelling.", err=True)


@owners_app.command("list")
def list_owners(home: HomeOption = None, as_json: JsonOption = False, as_csv: CsvOption = False) -> None:
    """Print every row, with the instant from which it holds."""
    from cacheledger.output import show
    from ledger.reports.finance.listings import owner_list

    with reading(home) as reader:
        show(owner_list(reader), as_json=as_json, as_csv=as_csv)


def _add_calculator(name: str, about: str) -> None:
    """Each of the calculator's fields becomes a flag."""

    def command(as_json: bool, home: Path | None, **texts: Any) -> None:
        from cacheledger.output import show
        from ledger.reports.finance.calculations import calculation

        with reading(home) as reader:
            show(calculation(reader, name, texts), as_json=as_json)

    flags: list[tuple[str, object, object]] = [
        (each.key, each.default, Annotated[str, typer.Option(help=f"{each.label}.", metavar="NUMBER")])
        for each in FIELDS[name]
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
