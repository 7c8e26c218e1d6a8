"""Commands for an auditor: the verifier key, checkpoints, entries and proofs."""

from base64 import b64encode
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cacheledger.core.errors import BadInput, CheckFailed
from cacheledger_app.cli.commands.verify import KeysOption, read_pack
from cacheledger_app.cli.options import HomeOption, JsonOption, open_ledger, print_json

if TYPE_CHECKING:
    from cacheledger.core.proofs.notes import InclusionProof
    from ledger.ledger import Ledger

LogOption = Annotated[str | None, typer.Option("--log", help="By default, the first log that holds events.")]
PackOption = Annotated[
    Path | None,
    typer.Option("--pack", help="Take it from this evidence pack, once that verifies under --key."),
]
IndexArgument = Annotated[int, typer.Argument(min=0, help="The entry's place in its log, from 0.")]


def key(home: HomeOption = None, log: LogOption = None, as_json: JsonOption = False) -> None:
    """Print the key that verifies checkpoints. One key serves every log."""
    with open_ledger(home) as ledger:
        ledger.sign_if_key_present()
        keys = [str(each) for each in ledger.verifiers()]
        if log:
            _chosen(ledger, log)
    if not keys:
        raise BadInput("nothing is signed yet; the key is made when a consumer first starts")
    print_json({"key": keys[-1], "earlier": keys[:-1]}) if as_json else typer.echo(keys[-1])


def checkpoint(home: HomeOption = None, log: LogOption = None, as_json: JsonOption = False) -> None:
    """Print a log's latest signed checkpoint."""
    from ledger.store import checkpoints

    with open_ledger(home) as ledger:
        log = _chosen(ledger, log)
        ledger.sign_if_key_present(log)
        with ledger.database.reading() as connection:
            signed = checkpoints.latest(connection, log)
    if signed is None:
        raise BadInput(f"log {log} has no checkpoint yet; a consumer signs one within seconds")
    if as_json:
        print_json({"log": log, "size": signed.size, "note": signed.note})
    else:
        typer.echo(signed.note.encode(), nl=False)


def entry(
    index: IndexArgument,
    home: HomeOption = None,
    log: LogOption = None,
    pack: PackOption = None,
    keys: KeysOption = None,
    as_json: JsonOption = False,
) -> None:
    """Print an entry's exact leaf bytes: one line of JSON, with no newline after it."""
    from ledger.store import logs

    if pack:
        typer.echo(_from_pack(pack, keys, log, index)[1].leaf, nl=as_json)
        return
    with open_ledger(home) as ledger:
        log = _chosen(ledger, log, index)
        with ledger.database.reading() as connection:
            found = logs.leaves(connection, log, index, index + 1)
    if not found:
        raise CheckFailed(f"log {log}: entry {index} is missing; run `cacheledger verify`")
    typer.echo(found[0], nl=as_json)


def prove(
    index: IndexArgument,
    home: HomeOption = None,
    log: LogOption = None,
    pack: PackOption = None,
    keys: KeysOption = None,
    as_json: JsonOption = False,
) -> None:
    """Print an entry's inclusion proof, as a C2SP tlog-proof."""
    from cacheledger.core.proofs.notes import format_proof
    from ledger.store import checkpoints

    if pack:
        log, proof = _from_pack(pack, keys, log, index)
    else:
        with open_ledger(home) as ledger:
            log = _chosen(ledger, log, index)
            ledger.sign_if_key_present(log)
            with ledger.database.reading() as connection:
                proof = checkpoints.prove(connection, log, index, ledger.verifiers())
    if as_json:
        hashes = [b64encode(each).decode() for each in proof.hashes]
        print_json({"log": log, "index": index, "hashes": hashes, "note": proof.note})
    else:
        typer.echo(format_proof(index, proof.hashes, proof.note).encode(), nl=False)


def _from_pack(
    pack: Path, keys: list[str] | None, log: str | None, index: int
) -> tuple[str, "InclusionProof"]:
    proofs = read_pack(pack, keys, prove=index).proofs
    holders = [name for name in proofs if log in (None, name)]
    if not holders:
        raise BadInput(f"{pack} holds no entry {index}" + f" of log {log}" * bool(log))
    return holders[0], proofs[holders[0]]


def _chosen(ledger: "Ledger", log: str | None, index: int = 0) -> str:
    from cacheledger.core.entries import ADMIN_LOG

    sizes = ledger.sizes()
    log = log or next((name for name in sizes if name != ADMIN_LOG), None)
    if log is None:
        raise BadInput("no log holds events yet; try `cacheledger demo` or `cacheledger replay`")
    if log not in sizes:
        raise BadInput(f"there is no log {log!r}; the logs are: {', '.join(sizes) or 'none'}")
    if index >= sizes[log]:
        raise BadInput(f"log {log} has entries 0 to {sizes[log] - 1}, so no entry {index}")
    return log
