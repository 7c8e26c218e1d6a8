"""`cacheledger probe`: checks a live engine, and records the result as evidence for its route."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from cacheledger_app.cli.options import AuthorOption, HomeOption, JsonOption, author_or_login, open_ledger
from ledger.access import administrator

if TYPE_CHECKING:
    from cacheledger_app.probes.probe import Probe
    from cacheledger_app.probes.runner import ProbeTarget

app = typer.Typer(no_args_is_help=True, help="Check a live engine. Exits 1 unless every check passes.")

UrlArgument = Annotated[
    str,
    typer.Argument(
        help="An SGLang or vLLM, such as http://HOST:30000. Put any API key in CACHELEDGER_API_KEY."
    ),
]
RouteOption = Annotated[str, typer.Option(help="The route that the result is recorded as evidence for.")]
TenantOption = Annotated[str, typer.Option(help="The test tenant, which must be an entity of the policy.")]
ModelOption = Annotated[
    str | None, typer.Option(help="The model to call. By default, the first that the engine lists.")
]
WordsOption = Annotated[
    int,
    typer.Option(min=32, max=4000, help="Words in each generated text. It should be well over a cache page."),
]
MaxRequestsOption = Annotated[
    int, typer.Option(min=1, max=10_000, help="The probe stops before it sends more requests than this.")
]
MaxTokensOption = Annotated[
    int,
    typer.Option(
        min=1, max=10_000_000, help="The probe stops before it uses more prompt and output tokens than this."
    ),
]
MaxSecondsOption = Annotated[
    int, typer.Option(min=1, max=3600, help="The time limit for the whole probe, in seconds.")
]


def _target(
    url: str, route: str, model: str | None, max_requests: int, max_tokens: int, max_seconds: int
) -> "ProbeTarget":
    from cacheledger_app.probes.engine_client import ProbeLimits
    from cacheledger_app.probes.runner import ProbeTarget

    api_key = os.environ.get("CACHELEDGER_API_KEY", "").strip()
    return ProbeTarget(url, route, model, ProbeLimits(max_requests, max_tokens, max_seconds), api_key)


def _run_and_print(
    probe: "Probe", target: "ProbeTarget", as_json: bool, author: str | None, home: Path | None
) -> None:
    from cacheledger_app.cli.output import print_report
    from cacheledger_app.cli.progress import progress_bar
    from cacheledger_app.probes.runner import run_probe
    from ledger.analytics.reader import LedgerReader
    from ledger.reports.contracts.probes import probe_result

    principal = administrator(author_or_login(author))
    with open_ledger(home) as ledger:
        with progress_bar("Probing", None):
            entry = run_probe(ledger, principal, probe, target)
        with LedgerReader(ledger, principal.viewer("engineering")) as reader:
            report = probe_result(reader, entry)
    print_report(report, as_json=as_json)
    if report.value("result") != "passed":
        raise typer.Exit(1)


@app.command()
def isolation(
    url: UrlArgument,
    route: RouteOption,
    tenant: TenantOption = "probe-a",
    other_tenant: Annotated[
        str, typer.Option(help="The second test tenant, which must be another entity of the policy.")
    ] = "probe-b",
    model: ModelOption = None,
    words: WordsOption = 300,
    max_requests: MaxRequestsOption = 100,
    max_tokens: MaxTokensOption = 50_000,
    max_seconds: MaxSecondsOption = 120,
    as_json: JsonOption = False,
    author: AuthorOption = None,
    home: HomeOption = None,
) -> None:
    """Check that one tenant's cached text serves its own users, and nobody else.

    The checks, by their JSON keys: same_tenant_hit, a colleague gets a hit on the tenant's document.
    other_tenant, other_tenant_reversed and no_context, an outsider's right guess at it has no more cached
    tokens than a wrong one. other_user, the same holds for a colleague's guess at text of user scope.
    """
    from cacheledger_app.probes.canaries import isolation_probe

    target = _target(url, route, model, max_requests, max_tokens, max_seconds)
    _run_and_print(isolation_probe(tenant, other_tenant, words), target, as_json, author, home)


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
    """Check that a planted document does not outlive its turn or its conversation.

    The checks, by their JSON keys: next_turn and other_conversation, the document is not reused there.
    later_answer, the model gives a planted fact in its own turn, and not in the next.
    """
    from cacheledger_app.probes.canaries import contamination_probe

    target = _target(url, route, model, max_requests, max_tokens, max_seconds)
    _run_and_print(contamination_probe(tenant, words), target, as_json, author, home)


def _add_comparison(name: Literal["ab", "chaos"], help_text: str) -> None:
    def command(
        url: UrlArgument,
        route: RouteOption,
        tenant: TenantOption = "probe-a",
        model: ModelOption = None,
        prompts: Annotated[
            Path | None,
            typer.Option(
                help="A file of your own prompts. Each line is a JSON object with messages, "
                "and optionally tools (both as in OpenAI's API), low_importance and expect. low_importance "
                "lists the messages that chaos drops, counted from 0. The answer must then contain expect "
                "or, without it, stay the same."
            ),
        ] = None,
        count: Annotated[
            int, typer.Option(min=1, max=1000, help="How many prompts to generate, without --prompts.")
        ] = 5,
        words: WordsOption = 300,
        output_tokens: Annotated[
            int, typer.Option(min=1, max=8192, help="The limit on the tokens in each answer.")
        ] = 32,
        min_agreement: Annotated[
            float, typer.Option(help="The fraction of answers that must agree: above 0, and at most 1.")
        ] = 1.0,
        max_requests: MaxRequestsOption = 100,
        max_tokens: MaxTokensOption = 50_000,
        max_seconds: MaxSecondsOption = 120,
        as_json: JsonOption = False,
        author: AuthorOption = None,
        home: HomeOption = None,
    ) -> None:
        from cacheledger_app.probes.comparisons import comparison_probe
        from cacheledger_app.probes.prompts import generate_prompts, read_prompts

        chosen = read_prompts(prompts) if prompts else generate_prompts(count, words)
        probe = comparison_probe(name, tenant, chosen, output_tokens, min_agreement)
        target = _target(url, route, model, max_requests, max_tokens, max_seconds)
        _run_and_print(probe, target, as_json, author, home)

    app.command(name, help=help_text)(command)


_add_comparison(
    "ab",
    "Send the same prompts cold and warm, and compare output, tool calls, latency and cost.\n\n"
    "The checks, by their JSON keys: warm_hit, each prompt is served cold and then at least half cached. "
    "outputs_agree and tool_calls_agree, the two greedy answers are equal; the second needs prompts with "
    "tools. Latency and cost are reported, but not judged.",
)
_add_comparison(
    "chaos",
    "Check that answers survive a new reuse key, and the removal of messages of low importance.\n\n"
    "The checks, by their JSON keys: rotation_ends_reuse, nothing is reused under a new cache_salt. "
    "cache_recovers, hits then return. answers_survive_rotation, the answer stays the same. "
    "answers_survive_drop, it holds without the messages of low importance.",
)
