"""Commands that hand evidence to an auditor."""

import os
import secrets
from pathlib import Path
from typing import Annotated

import typer

from cacheledger.core.errors import BadInput
from cacheledger_app.cli.commands.verify import KeptOption, read_kept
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
from cacheledger_app.cli.reporting import open_reader, parse_period, validated_filters


def pack(
    entity: Annotated[str, typer.Option(help="Whose entries it holds.")],
    out: Annotated[Path, typer.Option(help="The file to write.")],
    start: FromOption = None,
    end: ToOption = None,
    month: MonthOption = None,
    zone: ZoneOption = "UTC",
    whole_policies: Annotated[
        bool,
        typer.Option("--whole-policies", help="Add each policy's full text, which names other entities."),
    ] = False,
    kept: KeptOption = None,
    as_json: JsonOption = False,
    home: HomeOption = None,
) -> None:
    """Write one entity's entries, policies, proofs and coverage to a file that verifies anywhere."""
    from cacheledger_app.cli.progress import progress_bar
    from ledger.services.evidence.pack_writer import write_pack

    period = parse_period(start, end, month, zone)
    if out.exists() and not out.is_file():
        raise BadInput(f"cannot write {out}: it is not a plain file")
    draft = out.with_name(f".pack-{secrets.token_hex(4)}")
    with open_reader(home) as reader, progress_bar("Packing", sum(reader.sizes.values())) as advance:
        validated_filters(reader, period, [entity])
        verifiers = reader.ledger.verifiers()
        outside = [each.open(verifiers) for each in read_kept(kept)]
        try:
            with draft.open("xb") as file:
                contents = write_pack(
                    reader,
                    entity,
                    period,
                    file,
                    whole_policies=whole_policies,
                    kept=outside,
                    progress=advance,
                )
                file.flush()
                os.fsync(file.fileno())
            draft.replace(out)
        except OSError as error:
            raise BadInput(f"cannot write {out}: {error.strerror}") from None
        finally:
            if draft.exists():
                draft.unlink()
    entries = sum(contents.entries.values())
    if as_json:
        print_json({"file": str(out), "entries": entries, "policies": contents.policies})
    else:
        typer.echo(f"Wrote {entries:,} entries to {out}. Give the auditor `cacheledger key` by another way.")


def deposit(
    place: Annotated[
        str, typer.Argument(envvar="CACHELEDGER_DEPOSIT_TO", help="A folder, or a URL that takes HTTP PUT.")
    ],
    as_json: JsonOption = False,
    home: HomeOption = None,
    author: AuthorOption = None,
) -> None:
    """Leave each log's latest checkpoint in a place that the ledger's operator does not control."""
    from ledger.services.evidence import deposits

    where = deposits.DepositLocation.parse(place)
    with open_ledger(home) as ledger:
        sizes = deposits.deposit_checkpoints(ledger, where, author_or_login(author))
    if as_json:
        print_json({"place": where.name, "sizes": sizes})
    else:
        typer.echo(f"Deposited the checkpoints of {', '.join(sizes)} at {where.name}.")
