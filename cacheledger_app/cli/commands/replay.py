"""`cacheledger replay`."""

from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from cacheledger_app.cli.options import HomeOption, JsonOption, print_json, resolve_home
from ledger.reports.catalogue.topics.what_if import SHARING_HELP, SharingChoice

TRACE_PATH_HELP = (
    "For mooncake, a JSON Lines file, or a folder with exactly one. For ragpulse, the dataset's folder, or a "
    "trace file beside its five tables. For agent, a JSON file, or a folder of them."
)
ENTITIES_HELP = (
    "Spread the trace's conversations over this many synthetic entities, from 1 (the default) to 1,000,000. "
    "A conversation belongs to synthetic-K, where K is the CRC-32 of its id modulo this number."
)


class TraceFormatChoice(StrEnum):
    MOONCAKE = "mooncake"
    RAGPULSE = "ragpulse"
    AGENT = "agent"


def replay(
    path: Annotated[Path, typer.Argument(help=f"The trace. {TRACE_PATH_HELP}")],
    format: Annotated[
        TraceFormatChoice, typer.Option("--format", case_sensitive=False, help="The trace's format.")
    ],
    sharing: Annotated[
        SharingChoice,
        typer.Option(case_sensitive=False, help=f"Who may reuse cached state. {SHARING_HELP}"),
    ] = SharingChoice.GLOBAL,
    entities: Annotated[int, typer.Option(help=ENTITIES_HELP)] = 1,
    capacity_tokens: Annotated[
        int | None, typer.Option(help="The cache's size in tokens; unbounded by default.")
    ] = None,
    start: Annotated[
        str | None,
        typer.Option(
            help="The date or time of the first request. By default the trace ends now; "
            "it may not end in the future."
        ),
    ] = None,
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Run a recorded trace through a model of the prefix cache, and record its events in the ledger.

    The engine is named replay-FORMAT, and the requests FORMAT-1, FORMAT-2 and so on.

    Running the same replay again adds nothing, and an interrupted one resumes.

    Changing any option but --start makes another replay, which adds to the ledger's totals.
    """
    import msgspec

    from cacheledger.clock import SYSTEM_CLOCK
    from cacheledger.core.times import parse_instant
    from cacheledger_app.cli.progress import progress_bar
    from ingest.importers.traces.replay import check_trace, replay_trace
    from ingest.importers.traces.simulation import SYNTHETIC_LABELS_NOTE, SimulationOptions
    from ledger.access import SYSTEM
    from ledger.ledger import Ledger

    options = SimulationOptions(format.value, sharing.value, entities, capacity_tokens)
    first_at = None if start is None else parse_instant(start)
    ledger_home = resolve_home(home)
    if not ledger_home.folder.exists():  # Opening a ledger creates its home, which a bad trace must not do.
        check_trace(path, options, first_at, SYSTEM_CLOCK.now_ms())
    with Ledger(ledger_home) as ledger:
        result = replay_trace(ledger, SYSTEM, path, options, first_at, partial(progress_bar, "Replaying"))
    if as_json:
        print_json({**msgspec.to_builtins(result), "labels": "synthetic"})
    elif result.cached_tokens is None:
        typer.echo("This trace was already replayed with these options; nothing was added.")
    else:
        share = result.cached_tokens / max(result.prompt_tokens, 1)
        typer.echo(
            f"{result.outcome.capitalize()} {result.requests:,} requests as the engine {result.engine}: "
            f"{result.cached_tokens:,} of {result.prompt_tokens:,} prompt tokens were cached ({share:.2%})."
        )
        typer.echo(SYNTHETIC_LABELS_NOTE)
