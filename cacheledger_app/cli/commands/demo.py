"""`cacheledger demo`."""

from pathlib import Path
from typing import Annotated

import typer

from cacheledger_app.cli.options import resolve_home


def demo(
    no_serve: Annotated[
        bool, typer.Option("--no-serve", help="Load the demo, but do not start the dashboards.")
    ] = False,
    port: Annotated[int, typer.Option(min=1, max=65535, help="The dashboards' port.")] = 8501,
    home: Annotated[
        Path | None,
        typer.Option(
            "--home", envvar="CACHELEDGER_HOME", help="The home folder; ~/.cacheledger-demo by default."
        ),
    ] = None,
) -> None:
    """Load two months of generated traffic for a group of five companies, and serve the dashboards.

    Running it again adds nothing, and an interrupted load resumes. It refuses a ledger that holds other data.
    """
    import shlex

    from cacheledger.home import Home
    from cacheledger_app.cli.progress import progress_bar
    from cacheledger_app.demo.group import DEPLOYMENTS
    from cacheledger_app.demo.loader import load_demo
    from ledger.analytics import projections
    from ledger.ledger import Ledger

    # With no --home, ignore the URLs in the environment: they belong to a real ledger.
    demo_home = resolve_home(home) if home else Home(Path.home() / ".cacheledger-demo")
    typer.echo(
        "Generating two months of traffic. Every company, person and price in it is invented.", err=True
    )
    with Ledger(demo_home) as ledger:
        with progress_bar("Generating", len(DEPLOYMENTS)) as advance:
            added = load_demo(ledger, ledger.clock.now_ms(), advance)
        entries = sum(ledger.sizes().values())
        with progress_bar("Indexing", entries) as advance:
            projections.catch_up(ledger, progress=advance)
    when = "is now" if added else "was already"
    typer.echo(
        "The generated demo was sent to Kafka, for `cacheledger consume` to read."
        if added and demo_home.kafka_url
        else f"The generated demo {when} in {demo_home.folder}: {entries:,} entries."
    )
    typer.echo(f"Try: cacheledger report summary --home {shlex.quote(str(demo_home.folder))}")
    if not no_serve:
        from cacheledger_app.cli.commands.dashboard import serve

        serve(demo_home, port)
