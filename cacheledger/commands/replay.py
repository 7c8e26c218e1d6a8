"""`cacheledger replay`."""

from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from cacheledger.commands.options import HomeOption, JsonOption, home_at, print_json


class Format(StrEnum):
    MOONCAKE = "mooncake"
    RAGPULSE = "ragpulse"
    AGENT = "agent"


class Sharing(StrEnum):
    GLOBAL = "global"
    SEGMENT = "segment"
    ENTITY = "entity"
    CONVERSATION = "conversation"


def replay(
    path: Annotated[Path, typer.Argument(help="The trace: a file, or the folder that holds it.")],
    format: Annotated[Format, typer.Option("--format", case_sensitive=False, help="The trace's format.")],
    sharing: Annotated[
        Sharing, typer.Option(case_sensitive=False, help="Who may reuse whose state in the modelled cache.")
    ] = Sharing.GLOBAL,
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

    from cacheledger.progress import progress
    from ingest.traces import replay as replaying
    from ingest.traces.simulation import SYNTHETIC, Options
    from ledger.clock import now_ms
    from ledger.core.times import parse_instant

    options = Options(format.value, sharing.value, entities, capacity_tokens)
    first_at = None if start is None else parse_instant(start)
    done = replaying.replay(home_at(home), path, options, now_ms(), first_at, partial(progress, "Replaying"))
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
        typer.echo(SYNTHETIC)
