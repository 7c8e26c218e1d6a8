"""`cacheledger probe`: checks against a live engine, recorded as its route's evidence."""

import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cacheledger.core.errors import BadInput
from cacheledger.files import read_text
from cacheledger_app.cli.options import AuthorOption, HomeOption, JsonOption, author_or_login, open_ledger
from ledger.access import EVERYONE

if TYPE_CHECKING:
    from cacheledger.core.probes import ProbeArm, ProbeCheck
    from cacheledger_app.probes.engine_client import EngineClient

    Plan = tuple[Sequence[str], Iterable[ProbeCheck | ProbeArm]]

app = typer.Typer(no_args_is_help=True, help="Check a live engine. Exits 1 unless every check passes.")

UrlArgument = Annotated[str, typer.Argument(help="The engine, such as http://HOST:30000.")]
RouteOption = Annotated[str, typer.Option(help="The route whose evidence this is.")]
TenantOption = Annotated[str, typer.Option(help="The test tenant: an entity of the policy.")]
ModelOption = Annotated[str | None, typer.Option(help="By default the first that the engine lists.")]
WordsOption = Annotated[int, typer.Option(min=32, max=4000, help="Of each generated text; well over a page.")]
MaxRequestsOption = Annotated[int, typer.Option(min=1, max=10_000, help="Send no more requests than this.")]
MaxTokensOption = Annotated[
    int, typer.Option(min=1, max=10_000_000, help="Nor more prompt and output tokens.")
]
MaxSecondsOption = Annotated[int, typer.Option(min=1, max=3600, help="Nor wait longer, in all.")]


def _probe(
    name: str,
    plan: Callable[["EngineClient"], "Plan"],
    url: str,
    route: str,
    tenants: Sequence[str],
    model: str | None,
    bounds: tuple[int, int, int],
    as_json: bool,
    author: str | None,
    home: Path | None,
) -> None:
    from cacheledger_app.cli.output import print_report
    from cacheledger_app.cli.progress import progress_bar
    from cacheledger_app.probes.engine_client import EngineClient, ProbeLimits
    from cacheledger_app.probes.runner import check_names, run_probe
    from ledger.analytics.reader import LedgerReader
    from ledger.reports.contracts.probes import probe_result

    with open_ledger(home) as ledger:
        check_names(ledger, route, tenants)
        api_key = os.environ.get("CACHELEDGER_API_KEY", "").strip()
        engine = EngineClient(url, ledger.home.key("context"), ProbeLimits(*bounds), model, api_key)
        author = author_or_login(author)
        with progress_bar("Probing", None):
            entry = run_probe(
                ledger, engine, name, *plan(engine), route=route, tenants=tenants, author=author
            )
        with LedgerReader(ledger, EVERYONE) as reader:
            report = probe_result(reader, entry)
    print_report(report, as_json=as_json)
    if report.value("result") != "passed":
        raise typer.Exit(1)


@app.command()
def isolation(
    url: UrlArgument,
    route: RouteOption,
    tenant: TenantOption = "probe-a",
    other_tenant: Annotated[str, typer.Option(help="The second test tenant.")] = "probe-b",
    model: ModelOption = None,
    words: WordsOption = 300,
    max_requests: MaxRequestsOption = 100,
    max_tokens: MaxTokensOption = 50_000,
    max_seconds: MaxSecondsOption = 120,
    as_json: JsonOption = False,
    author: AuthorOption = None,
    home: HomeOption = None,
) -> None:
    """One tenant's cached text must serve its colleagues, and nobody else."""
    from cacheledger_app.probes import canaries

    def plan(engine: "EngineClient") -> "Plan":
        return canaries.ISOLATION_CHECKS, canaries.check_isolation(engine, tenant, other_tenant, words)

    bounds = max_requests, max_tokens, max_seconds
    _probe("isolation", plan, url, route, [tenant, other_tenant], model, bounds, as_json, author, home)


@app.command()
def contamination(
    url: UrlArgument,
    route: RouteOption,
    tenant: TenantOption = "probe-a",
    model: ModelOption = None,
    words: WordsOption = 300,
    max_requests: MaxRequestsOption = 100,
    max_tokens: MaxTokensOption = 50_000,
    max_seconds: MaxSecondsOption = 120,
    as_json: JsonOption = False,
    author: AuthorOption = None,
    home: HomeOption = None,
) -> None:
    """A planted document must not outlive its turn or its conversation."""
    from cacheledger_app.probes import canaries

    def plan(engine: "EngineClient") -> "Plan":
        return canaries.CONTAMINATION_CHECKS, canaries.check_contamination(engine, tenant, words)

    bounds = max_requests, max_tokens, max_seconds
    _probe("contamination", plan, url, route, [tenant], model, bounds, as_json, author, home)


def _add_comparison(name: str, about: str) -> None:
    def command(
        url: UrlArgument,
        route: RouteOption,
        tenant: TenantOption = "probe-a",
        model: ModelOption = None,
        prompts: Annotated[Path | None, typer.Option(help="Your own prompts, as JSON lines.")] = None,
        count: Annotated[int, typer.Option(min=1, max=1000, help="Otherwise, how many to generate.")] = 5,
        words: WordsOption = 300,
        output_tokens: Annotated[int, typer.Option(min=1, max=8192, help="The longest answer.")] = 32,
        min_agreement: Annotated[float, typer.Option(help="The share of answers that must agree.")] = 1.0,
        max_requests: MaxRequestsOption = 100,
        max_tokens: MaxTokensOption = 50_000,
        max_seconds: MaxSecondsOption = 120,
        as_json: JsonOption = False,
        author: AuthorOption = None,
        home: HomeOption = None,
    ) -> None:
        from cacheledger_app.probes import comparisons
        from cacheledger_app.probes.prompts import MAX_FILE_BYTES, generate_prompts, new_caller, read_prompts

        if not 0 < min_agreement <= 1:
            raise BadInput("--min-agreement is a share above 0 and up to 1, such as 0.9")
        if prompts:
            chosen = read_prompts(read_text(prompts, MAX_FILE_BYTES), str(prompts))
        else:
            chosen = generate_prompts(count, words)

        def plan(engine: "EngineClient") -> "Plan":
            trial = comparisons.Comparison(engine, new_caller(tenant), chosen, output_tokens, min_agreement)
            if name == "chaos":
                return comparisons.CHAOS_CHECKS, comparisons.run_chaos(trial)
            return comparisons.ab_check_names(chosen), comparisons.compare_cold_and_warm(trial)

        bounds = max_requests, max_tokens, max_seconds
        _probe(name, plan, url, route, [tenant], model, bounds, as_json, author, home)

    app.command(name, help=about)(command)


_add_comparison("ab", "The same prompts cold and warm: output, tool calls, latency and cost.")
_add_comparison("chaos", "Rotate the test tenant's reuse key, and drop messages of low importance.")
