"""`cacheledger probe`: checks against a live engine, recorded as its route's evidence."""

import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cacheledger.commands.options import (
    AuthorOption,
    HomeOption,
    JsonOption,
    author_or_login,
    open_ledger,
)
from ledger.core.errors import BadInput
from ledger.files import read_text

if TYPE_CHECKING:
    from cacheledger.probing.engine import Engine
    from ledger.core.probes import Arm, Check

    Plan = tuple[Sequence[str], Iterable[Check | Arm]]

app = typer.Typer(no_args_is_help=True, help="Check a live engine. Exits 1 unless every check passes.")

Url = Annotated[str, typer.Argument(help="The engine, such as http://HOST:30000.")]
Route = Annotated[str, typer.Option(help="The route whose evidence this is.")]
Tenant = Annotated[str, typer.Option(help="The test tenant: an entity of the policy.")]
Model = Annotated[str | None, typer.Option(help="By default the first that the engine lists.")]
Words = Annotated[int, typer.Option(min=32, max=4000, help="Of each generated text; well over a page.")]
Requests = Annotated[int, typer.Option(min=1, max=10_000, help="Send no more requests than this.")]
Tokens = Annotated[int, typer.Option(min=1, max=10_000_000, help="Nor more prompt and output tokens.")]
Seconds = Annotated[int, typer.Option(min=1, max=3600, help="Nor wait longer, in all.")]


def _probe(
    name: str,
    plan: Callable[["Engine"], "Plan"],
    url: str,
    route: str,
    tenants: Sequence[str],
    model: str | None,
    bounds: tuple[int, int, int],
    as_json: bool,
    author: str | None,
    home: Path | None,
) -> None:
    from cacheledger.output import show
    from cacheledger.probing.engine import Bounds, Engine
    from cacheledger.probing.running import check_names, run_probe
    from cacheledger.progress import progress
    from ledger.reading.reader import Reader
    from ledger.reports.contracts.probes import one_probe

    with open_ledger(home) as ledger:
        check_names(ledger, route, tenants)
        api_key = os.environ.get("CACHELEDGER_API_KEY", "").strip()
        engine = Engine(url, ledger.home.key("context"), Bounds(*bounds), model, api_key)
        author = author_or_login(author)
        with progress("Probing", None):
            entry = run_probe(
                ledger, engine, name, *plan(engine), route=route, tenants=tenants, author=author
            )
        with Reader(ledger) as reader:
            report = one_probe(reader, entry)
    show(report, as_json=as_json)
    if report.value("result") != "passed":
        raise typer.Exit(1)


@app.command()
def isolation(
    url: Url,
    route: Route,
    tenant: Tenant = "probe-a",
    other_tenant: Annotated[str, typer.Option(help="The second test tenant.")] = "probe-b",
    model: Model = None,
    words: Words = 300,
    max_requests: Requests = 100,
    max_tokens: Tokens = 50_000,
    max_seconds: Seconds = 120,
    as_json: JsonOption = False,
    author: AuthorOption = None,
    home: HomeOption = None,
) -> None:
    """One tenant's cached text must serve its colleagues, and nobody else."""
    from cacheledger.probing import canaries

    def plan(engine: "Engine") -> "Plan":
        return canaries.ISOLATION, canaries.isolation(engine, tenant, other_tenant, words)

    bounds = max_requests, max_tokens, max_seconds
    _probe("isolation", plan, url, route, [tenant, other_tenant], model, bounds, as_json, author, home)


@app.command()
def contamination(
    url: Url,
    route: Route,
    tenant: Tenant = "probe-a",
    model: Model = None,
    words: Words = 300,
    max_requests: Requests = 100,
    max_tokens: Tokens = 50_000,
    max_seconds: Seconds = 120,
    as_json: JsonOption = False,
    author: AuthorOption = None,
    home: HomeOption = None,
) -> None:
    """A planted document must not outlive its turn or its conversation."""
    from cacheledger.probing import canaries

    def plan(engine: "Engine") -> "Plan":
        return canaries.CONTAMINATION, canaries.contamination(engine, tenant, words)

    bounds = max_requests, max_tokens, max_seconds
    _probe("contamination", plan, url, route, [tenant], model, bounds, as_json, author, home)


def _add_comparison(name: str, about: str) -> None:
    def command(
        url: Url,
        route: Route,
        tenant: Tenant = "probe-a",
        model: Model = None,
        prompts: Annotated[Path | None, typer.Option(help="Your own prompts, as JSON lines.")] = None,
        count: Annotated[int, typer.Option(min=1, max=1000, help="Otherwise, how many to generate.")] = 5,
        words: Words = 300,
        output_tokens: Annotated[int, typer.Option(min=1, max=8192, help="The longest answer.")] = 32,
        min_agreement: Annotated[float, typer.Option(help="The share of answers that must agree.")] = 1.0,
        max_requests: Requests = 100,
        max_tokens: Tokens = 50_000,
        max_seconds: Seconds = 120,
        as_json: JsonOption = False,
        author: AuthorOption = None,
        home: HomeOption = None,
    ) -> None:
        from cacheledger.probing import comparing
        from cacheledger.probing.prompts import MAX_FILE_BYTES, caller, generated, read_prompts

        if not 0 < min_agreement <= 1:
            raise BadInput("--min-agreement is a share above 0 and up to 1, such as 0.9")
        if prompts:
            chosen = read_prompts(read_text(prompts, MAX_FILE_BYTES), str(prompts))
        else:
            chosen = generated(count, words)

        def plan(engine: "Engine") -> "Plan":
            trial = comparing.Trial(engine, caller(tenant), chosen, output_tokens, min_agreement)
            if name == "chaos":
                return comparing.CHAOS, comparing.chaos(trial)
            return comparing.ab_checks(chosen), comparing.cold_and_warm(trial)

        bounds = max_requests, max_tokens, max_seconds
        _probe(name, plan, url, route, [tenant], model, bounds, as_json, author, home)

    app.command(name, help=about)(command)


_add_comparison("ab", "The same prompts cold and warm: output, tool calls, latency and cost.")
_add_comparison("chaos", "Rotate the test tenant's reuse key, and drop messages of low importance.")
