"""The command that serves the dashboards."""

from typing import TYPE_CHECKING, Annotated

import typer

from cacheledger.commands.options import HomeOption, home_at

if TYPE_CHECKING:
    from ledger.home import Home

PORT = 8501
ADDRESS = "127.0.0.1"


def dashboard(
    home: HomeOption = None,
    port: Annotated[int, typer.Option(min=1, max=65535, help="The port to listen on.")] = PORT,
    address: Annotated[str, typer.Option(help="The loopback address to listen on.")] = ADDRESS,
) -> None:
    """Serve the dashboards, until interrupted."""
    serve(home_at(home), port, address)


def serve(home: "Home", port: int = PORT, address: str = ADDRESS) -> None:
    """Blocks until SIGTERM or SIGINT, so call it on the main thread."""
    from dashboards import serving

    serving.run(home, address, port, lambda url: typer.echo(f"The dashboards are at {url} (Ctrl+C stops)."))
