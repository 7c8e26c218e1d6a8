"""`cacheledger consume`, `rebuild`, and `set-aside` for dead letters."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

from cacheledger_app.cli.options import (
    AuthorOption,
    HomeOption,
    JsonOption,
    author_or_login,
    open_ledger,
    print_json,
)
from ledger.access import SYSTEM, administrator

dead_letters_app = typer.Typer(
    help="Dead letters: records that the consumer could not process.", no_args_is_help=True
)


def consume(
    home: HomeOption = None,
    once: Annotated[
        bool,
        typer.Option(
            "--once", help="Process what is waiting and then exit, instead of running until stopped."
        ),
    ] = False,
    deposit_to: Annotated[
        str | None,
        typer.Option(
            envvar="CACHELEDGER_DEPOSIT_TO",
            help="Regularly copy checkpoints to this folder or URL, as `cacheledger deposit` does.",
        ),
    ] = None,
    deposit_every: Annotated[
        int, typer.Option(min=1, max=86_400, help="Seconds between deposits to --deposit-to.")
    ] = 3600,
    listen: Annotated[
        str | None,
        typer.Option(
            envvar="CACHELEDGER_LISTEN",
            metavar="[HOST:]PORT",
            help="Serve /metrics, /healthz and /readyz at this address, on loopback if HOST is left out. "
            "By default, nothing listens.",
        ),
    ] = None,
) -> None:
    """Read events into the ledger: from Kafka if CACHELEDGER_KAFKA_URL is set, otherwise from the spool.

    It also signs checkpoints, publishes the controls, sends budget alerts and keeps the projections current.
    """
    import logging
    import signal
    import threading
    from contextlib import ExitStack, nullcontext

    from cacheledger.monitoring.address import ListenAddress
    from cacheledger_app.cli.progress import progress_bar
    from ingest.consumer.service import run_consumer
    from ledger.services.evidence.deposits import DepositLocation, deposit_periodically

    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    progress = progress_bar("Consuming", None) if once else nullcontext()
    with progress, _service_logging("consumer"), ExitStack() as stack:
        address = ListenAddress.parse(listen, "--listen") if listen else None
        ledger = stack.enter_context(open_ledger(home))
        if deposit_to:
            stack.enter_context(
                deposit_periodically(ledger, DepositLocation.parse(deposit_to), deposit_every)
            )
        counts = run_consumer(ledger, stop, until_idle=once, listen=address)
        fields = {name: counts[name] for name in ("events", "findings", "repeats")}
        fields["set_aside"] = counts["set_aside"] + counts["conflicts"]
        logging.getLogger(__name__).info("stopped", extra={"fields": fields})
    typer.echo(
        f"Folded {counts['events']:,} events; {counts['repeats']:,} batches were repeats, "
        f"and {fields['set_aside']:,} records became dead letters."
    )


@contextmanager
def _service_logging(service: str) -> Iterator[None]:
    """Starts logging. If the logs are JSON, the error that ends the service is logged as JSON too."""
    import logging

    from cacheledger.core.errors import BadInput, CheckFailed, Unavailable
    from cacheledger.monitoring.logs import json_logs_enabled, start_logging

    start_logging(service)
    try:
        yield
    except Exception as error:
        if not json_logs_enabled():
            raise
        expected = isinstance(error, BadInput | CheckFailed | Unavailable)
        logging.getLogger(__name__).critical("%s", error, exc_info=not expected)
        raise typer.Exit(2 if isinstance(error, BadInput) else 1) from None


def rebuild(home: HomeOption = None) -> None:
    """Rebuild the projections and the consumer's state from the logs and the vault."""
    from cacheledger_app.cli.progress import progress_bar
    from ledger.services.rebuild import rebuild_ledger

    with open_ledger(home) as ledger:
        entries = rebuild_ledger(ledger, SYSTEM, progress_bar)
    typer.echo(f"Rebuilt from {entries:,} entries.")


@dead_letters_app.command("list")
def print_dead_letters(home: HomeOption = None, as_json: JsonOption = False) -> None:
    """List the dead letters, with each one's digest, time, log and reason."""
    from cacheledger.core.times import format_instant
    from ledger.services.dead_letters import list_dead_letters

    with open_ledger(home) as ledger:
        letters = list_dead_letters(ledger, SYSTEM)
    rows = [{**each._asdict(), "received": format_instant(each.received)} for each in letters]
    if as_json:
        print_json({"set_aside": rows})
    else:
        lines = [f"{row['digest']}  {row['received']}  {row['log']}  {row['reason']}" for row in rows]
        typer.echo("\n".join(lines) or "There are no dead letters.")


@dead_letters_app.command()
def retry(home: HomeOption = None) -> None:
    """Process the dead letters that can be read now, such as after an upgrade or with the right keys."""
    from ledger.services.dead_letters import retry_dead_letters

    with open_ledger(home) as ledger:
        typer.echo(f"Folded {retry_dead_letters(ledger, SYSTEM):,} records.")


@dead_letters_app.command()
def drop(
    digests: Annotated[list[str], typer.Argument(help="The digests that `set-aside list` prints.")],
    home: HomeOption = None,
    author: AuthorOption = None,
) -> None:
    """Delete dead letters permanently. The logs still show that they arrived, and who dropped them."""
    from ledger.services.dead_letters import drop_dead_letters

    with open_ledger(home) as ledger:
        dropped = drop_dead_letters(ledger, administrator(author_or_login(author)), digests)
    typer.echo(f"Dropped {len(dropped.digests):,} records.")
