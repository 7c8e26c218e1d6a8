"""The command that serves the dashboards."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cacheledger_app.cli.options import HomeOption, resolve_home

if TYPE_CHECKING:
    from cacheledger.home import Home

PORT = 8501
ADDRESS = "127.0.0.1"


def dashboard(
    home: HomeOption = None,
    port: Annotated[int, typer.Option(min=1, max=65535, help="The port to listen on.")] = PORT,
    address: Annotated[str, typer.Option(help="Where to listen. With no login, loopback only.")] = ADDRESS,
    access: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The login and its grants. By default the home's access.toml."),
    ] = None,
    consume: Annotated[
        bool, typer.Option("--consume", help="Also run the consumer, so that `consume` is not needed.")
    ] = False,
) -> None:
    """Serve the dashboards, until interrupted."""
    resolved = resolve_home(home)
    with _consuming(resolved) if consume else nullcontext():
        serve(resolved, port, address, access)


@contextmanager
def _consuming(home: "Home") -> Iterator[None]:
    """Runs the consumer on a thread. If it fails, the dashboards stop with its error, and do not go stale."""
    import signal
    import threading
    from concurrent.futures import ThreadPoolExecutor

    from cacheledger.monitoring.logs import start_logging
    from ingest.consumer.service import run_consumer
    from ledger.ledger import Ledger

    stop = threading.Event()

    def run(ledger: Ledger) -> None:
        try:
            run_consumer(ledger, stop)
        finally:
            if not stop.is_set():
                signal.raise_signal(signal.SIGINT)

    start_logging("consumer")
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background job inherits "ignore".
    with Ledger(home) as ledger, ThreadPoolExecutor(1, "cacheledger-consumer") as thread:
        consumer = None
        try:
            consumer = thread.submit(run, ledger)
            yield
        finally:
            stop.set()
            if consumer:
                consumer.result()


def serve(home: "Home", port: int = PORT, address: str = ADDRESS, access: Path | None = None) -> None:
    """Blocks until SIGTERM or SIGINT, so call it on the main thread."""
    from dashboards import server

    server.run(
        home, address, port, lambda url: typer.echo(f"The dashboards are at {url} (Ctrl+C stops)."), access
    )
