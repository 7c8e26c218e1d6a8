"""The command that serves the dashboards."""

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
) -> None:
    """Serve the dashboards, until interrupted."""
    serve(resolve_home(home), port, address, access)


def serve(home: "Home", port: int = PORT, address: str = ADDRESS, access: Path | None = None) -> None:
    """Blocks until SIGTERM or SIGINT, so call it on the main thread."""
    from dashboards import server

    server.run(
        home, address, port, lambda url: typer.echo(f"The dashboards are at {url} (Ctrl+C stops)."), access
    )
