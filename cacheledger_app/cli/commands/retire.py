"""`cacheledger retire`."""

from typing import Annotated

import typer

from cacheledger_app.cli.options import AuthorOption, HomeOption, ReasonOption, author_or_login, open_ledger
from ledger.access import administrator


def retire(
    engine: Annotated[
        str, typer.Argument(help="The engine's name, as `cacheledger report engines` gives it.")
    ],
    reason: ReasonOption,
    author: AuthorOption = None,
    home: HomeOption = None,
) -> None:
    """Stop waiting for an engine's silent replicas, which are gone for good.

    The consumer then closes every purge that waited only for them. If one comes back, the engine is flushed.
    """
    from cacheledger_app.cli.output import print_lines
    from ledger.services.controls.retirement import retire_engine

    with open_ledger(home) as ledger:
        replicas = retire_engine(ledger, administrator(author_or_login(author)), engine, reason)
    print_lines(
        f"Retired {engine}, replicas {', '.join(map(str, replicas))}. Purges no longer wait for them, "
        "and are not confirmed there."
    )
