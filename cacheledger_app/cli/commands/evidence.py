"""Commands that hand evidence to an auditor."""

from pathlib import Path
from typing import Annotated

import typer

from cacheledger_app.cli.commands.verify import CheckpointsOption
from cacheledger_app.cli.options import (
    AuthorOption,
    FromOption,
    HomeOption,
    JsonOption,
    MonthOption,
    ToOption,
    ZoneOption,
    author_or_login,
    open_ledger,
    print_json,
)
from ledger.access import SYSTEM, administrator


def pack(
    entity: Annotated[str, typer.Option(help="The entity whose entries the pack holds.")],
    out: Annotated[Path, typer.Option(help="The file to write the pack to. An existing file is replaced.")],
    start: FromOption = None,
    end: ToOption = None,
    month: MonthOption = None,
    zone: ZoneOption = "UTC",
    whole_policies: Annotated[
        bool,
        typer.Option("--whole-policies", help="Add each policy's full text, which names other entities."),
    ] = False,
    checkpoints: CheckpointsOption = None,
    as_json: JsonOption = False,
    home: HomeOption = None,
) -> None:
    """Write an evidence pack: one entity's entries, policies, proofs and coverage.

    It first prints what the pack discloses about other entities. To see that and write nothing, run
    `cacheledger report pack-summary`.

    An auditor checks it with `cacheledger verify`, which needs no ledger. It can be checked against every
    deposited checkpoint, each log's newest 1,000, and those that you name here with --checkpoint.
    """
    from cacheledger_app.cli.output import print_report
    from cacheledger_app.cli.progress import progress_bar
    from cacheledger_app.cli.reporting import open_reader
    from ledger.analytics.reader import Filters
    from ledger.reports.catalogue.arguments import parse_period
    from ledger.reports.catalogue.runner import run_report
    from ledger.reports.export import to_json
    from ledger.services.evidence.pack_verification import read_external_checkpoints
    from ledger.services.evidence.packs import save_pack

    period = parse_period(start, end, month, zone)
    external = read_external_checkpoints(checkpoints or ())
    with open_reader(home) as reader:
        summary = run_report(
            reader,
            SYSTEM,
            "pack-summary",
            filters=Filters(period),
            entity=entity,
            whole_policies=whole_policies,
        )
    if not as_json:
        print_report(summary, zone=zone)
    with open_ledger(home) as ledger:
        contents = save_pack(
            ledger,
            SYSTEM,
            entity,
            period,
            out,
            whole_policies=whole_policies,
            external=external,
            progress=progress_bar,
        )
    entries = sum(contents.entries.values())
    if as_json:
        disclosed = {key: to_json(summary)[key] for key in ("disclosures", "notes")}
        print_json({"file": str(out), "entries": entries, "policies": contents.policies, **disclosed})
    else:
        typer.echo(f"\nWrote {entries:,} entries to {out}. Send the auditor `cacheledger key` separately.")


def deposit(
    place: Annotated[
        str,
        typer.Argument(
            envvar="CACHELEDGER_DEPOSIT_TO",
            help="An existing folder, or a URL that accepts HTTP PUT. A bearer token for it is read from "
            "CACHELEDGER_DEPOSIT_TOKEN.",
        ),
    ],
    as_json: JsonOption = False,
    home: HomeOption = None,
    author: AuthorOption = None,
) -> None:
    """Copy each log's latest checkpoint to a folder or URL that the ledger's operator does not control.

    If a log is rewritten later, it fails `cacheledger verify --checkpoint`.
    """
    from ledger.services.evidence import deposits

    location = deposits.DepositLocation.parse(place)
    with open_ledger(home) as ledger:
        sizes = deposits.deposit_checkpoints(ledger, administrator(author_or_login(author)), location)
    if as_json:
        print_json({"place": location.name, "sizes": sizes})
    else:
        typer.echo(f"Deposited the checkpoints of {', '.join(sizes)} at {location.name}.")
