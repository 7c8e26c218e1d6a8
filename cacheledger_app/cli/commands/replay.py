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
        int, typer.Option(min=1, max=1_000_000, help="Spread the conversations over this many entities.")
    ] = 1,
    capacity_tokens: Annotated[
        int | None, typer.Option(min=1, max=2**40 - 1, help="The cache's size; unbounded by default.")
    ] = None,
    start: Annotated[
        str | None, typer.Option(help="When the first request was sent; by default the trace ends now.")
    ] = None,
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Run a recorded trace through a model of the prefix cache, the tracker and the ledger."""
    import msgspec

    from cacheledger.clock import now_ms
    from cacheledger.core.times import parse_instant
    from cacheledger_app.cli.progress import progress_bar
    from ingest.importers.traces import replay as replaying
    from ingest.importers.traces.simulation import SYNTHETIC_LABELS_NOTE, SimulationOptions

    options = SimulationOptions(format.value, sharing.value, entities, capacity_tokens)
    first_at = None if start is None else parse_instant(start)
    done = replaying.replay_trace(
        resolve_home(home), path, options, now_ms(), first_at, partial(progress_bar, "Replaying")
    )
    if as_json:
        print_json({**msgspec.to_builtins(done), "labels": "synthetic"})
    elif done.cached_tokens is None:
        typer.echo("This trace was already replayed with these options; nothing was added.")
    else:
        share = done.cached_tokens / max(done.prompt_tokens, 1)
        typer.echo(
            f"{done.outcome.capitalize()} {done.requests:,} requests as the engine {done.engine}: "
            f"{done.cached_tokens:,} of {done.prompt_tokens:,} prompt tokens were cached ({share:.2%})."
        )
        typer.echo(SYNTHETIC_LABELS_NOTE)
