"""The command that checks an installation."""

import typer

from cacheledger.commands.options import HomeOption, JsonOption, home_at, print_json
from cacheledger.terminal import printable


def doctor(home: HomeOption = None, as_json: JsonOption = False) -> None:
    """Check this installation from end to end, and say what to mend. Exits 1 on a fault."""
    import logging

    from cacheledger.doctor.examining import examine

    logging.getLogger("kafka").setLevel(logging.CRITICAL)
    results = []
    for each in examine(home_at(home)):
        results.append(each)
        if not as_json:
            typer.echo(f"{each.status:8} {each.check:9} {printable(each.found)}")
            if each.mend:
                typer.echo(f"{'':18} -> {printable(each.mend)}")
    faults, warnings = (sum(each.status == status for each in results) for status in ("fault", "warning"))
    if as_json:
        print_json({"healthy": not faults, "checks": [each._asdict() for each in results]})
    else:
        typer.echo(f"\nFaults: {faults}. Warnings: {warnings}.")
    raise typer.Exit(1 if faults else 0)
