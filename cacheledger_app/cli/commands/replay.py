"""`cacheledger replay`."""

from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from cacheledger_app.cli.options import HomeOption, JsonOption, print_json, resolve_home


class TraceFormatChoice(StrEnum):
    MOONCAKE = "mooncake"
    RAGPULSE = "ragpulse"
    AGENT = "agent"


class SharingChoice(StrEnum):
    GLOBAL = "global"
    SEGMENT = "segment"
    ENTITY = "entity"
    CONVERSATION = "conversation"


def replay(
    path: Annotated[Path, typer.Argument(help="The trace: a file, or the folder that holds it.")],
    format: Annotated[
        TraceFormatChoice, typer.Option("--format", case_sensitive=False, help="The trace's format.")
    ],
    sharing: Annotated[
        SharingChoice,
        typer.Option(case_sensitive=False, help="Who may reuse whose state in the modelled cache."),
    ] = SharingChoice.GLOBAL,
    entities: Annotated[
        int, typer.Option(help="Spread the conversations over this many synthetic entities, up to 1,000,000.")
    ] = 1,
    capacity_tokens: Annotated[
        int | None, typer.Option(help="The cache's size in tokens; unbounded by default.")
    ] = None,
    start: Annotated[
        str | None, typer.Option(help="When the first request was sent; by default the trace ends now.")
    ] = None,
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Run a recorded trace through a model of the prefix cache, the tracker and the ledger."""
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
