"""Commands that feed the ledger and keep what is derived from it."""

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

set_aside_app = typer.Typer(help="Records that the consumer could not fold.", no_args_is_help=True)


def consume(
    home: HomeOption = None,
    once: Annotated[bool, typer.Option("--once", help="Fold what is waiting, then stop.")] = False,
    deposit_to: Annotated[
        str | None,
        typer.Option(envvar="CACHELEDGER_DEPOSIT_TO", help="A folder or URL to deposit checkpoints at."),
    ] = None,
    deposit_every: Annotated[int, typer.Option(min=1, max=86_400, help="Seconds between deposits.")] = 3600,
    listen: Annotated[
        str | None,
        typer.Option(
            envvar="CACHELEDGER_LISTEN",
            metavar="[HOST:]PORT",
            help="Serve /metrics, /healthz and /readyz here. A port alone is on loopback.",
        ),
    ] = None,
) -> None:
    """Fold events into the ledger: from Kafka if CACHELEDGER_KAFKA_URL is set, else from the spool."""
    import logging
    import signal
    import threading
    from contextlib import ExitStack, nullcontext

    from cacheledger.monitoring.address import ListenAddress
    from cacheledger_app.cli.progress import progress_bar
    from ingest.consumer.service import run_consumer
    from ledger.services.evidence.deposits import DepositLocation, depositing

    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    with progress_bar("Folding", None) if once else nullcontext(), _logged("consumer"), ExitStack() as extras:
        address = ListenAddress.parse(listen, "--listen") if listen else None
        ledger = extras.enter_context(open_ledger(home))
        if deposit_to:
            extras.enter_context(depositing(ledger, DepositLocation.parse(deposit_to), deposit_every))
        counts = run_consumer(ledger, stop, until_idle=once, listen=address)
        fields = {name: counts[name] for name in ("events", "findings", "repeats")}
        fields["set_aside"] = counts["set_aside"] + counts["conflicts"]
        logging.getLogger(__name__).info("stopped", extra={"fields": fields})
    typer.echo(
        f"Folded {counts['events']:,} events; {counts['repeats']:,} batches were repeats, "
        f"and {fields['set_aside']:,} records were set aside."
    )


@contextmanager
def _logged(service: str) -> Iterator[None]:
    """Where the log is JSON, so is the error that ends the service."""
    import logging

    from cacheledger.core.errors import BadInput, CheckFailed, Unavailable
    from cacheledger.monitoring.logs import json_logs_enabled, start_logging

    start_logging(service)
    try:
        yield
    except Exception as error:
        if not json_logs_enabled():
            raise
        foreseen = isinstance(error, BadInput | CheckFailed | Unavailable)
        logging.getLogger(__name__).critical("%s", error, exc_info=not foreseen)
        raise typer.Exit(2 if isinstance(error, BadInput) else 1) from None


def rebuild(home: HomeOption = None) -> None:
    """Derive the projections and the fold's state again from the logs and the vault."""
    from cacheledger_app.cli.progress import progress_bar
    from ledger.analytics import projections
    from ledger.store.rebuild import rebuild_state

    with open_ledger(home) as ledger:
        with progress_bar("Reading the logs", None), ledger.database.writing() as connection:
            rebuild_state(connection)
        with progress_bar("Indexing", sum(ledger.sizes().values())) as advance:
            projections.rebuild(ledger, advance)
        typer.echo(f"Rebuilt from {sum(ledger.sizes().values()):,} entries.")


@set_aside_app.command("list")
def list_set_aside(home: HomeOption = None, as_json: JsonOption = False) -> None:
    """Show each record that is set aside, with its reason."""
    from cacheledger.core.times import format_instant
    from ledger.store import dead_letters

    with open_ledger(home) as ledger, ledger.database.reading() as connection:
        kept = dead_letters.read_all(connection)
    if as_json:
        print_json(
            {"set_aside": [{**each._asdict(), "received": format_instant(each.received)} for each in kept]}
        )
    else:
        lines = [
            f"{each.digest}  {format_instant(each.received)}  {each.log}  {each.reason}" for each in kept
        ]
        typer.echo("\n".join(lines) or "Nothing is set aside.")


@set_aside_app.command()
def retry(home: HomeOption = None) -> None:
    """Fold the records that can be read now, such as after an upgrade or with the right keys."""
    from ingest.consumer.pipeline import retry_dead_letters

    with open_ledger(home) as ledger:
        typer.echo(f"Folded {retry_dead_letters(ledger):,} records.")


@set_aside_app.command()
def drop(
    digests: Annotated[list[str], typer.Argument(help="As `list` prints them.")],
    home: HomeOption = None,
    author: AuthorOption = None,
) -> None:
    """Delete records for good. The logs keep that they were set aside, and who dropped them."""
    from cacheledger.clock import now_ms
    from cacheledger.core.entries import ADMIN_LOG, DeadLettersDropped
    from cacheledger.core.errors import BadInput
    from ledger.store import admin_log, dead_letters

    dropped = DeadLettersDropped(tuple(sorted(set(digests))))
    with open_ledger(home) as ledger:
        with ledger.database.writing() as connection:
            if unknown := set(digests) - {each.digest for each in dead_letters.read_all(connection)}:
                raise BadInput(f"no record is set aside as {min(unknown)!r}")
            dead_letters.remove(connection, digests)
            admin_log.record(connection, dropped, author_or_login(author), now_ms())
        ledger.sign_if_key_present(ADMIN_LOG)
    typer.echo(f"Dropped {len(dropped.digests):,} records.")
