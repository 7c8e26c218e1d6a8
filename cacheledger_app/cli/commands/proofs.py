"""Commands for an auditor: the verifier key, checkpoints, entries and proofs."""

from base64 import b64encode
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cacheledger_app.cli.commands.verify import KeysOption
from cacheledger_app.cli.options import HomeOption, JsonOption, open_ledger, print_json
from ledger.access import SYSTEM

if TYPE_CHECKING:
    from cacheledger.core.proofs.notes import InclusionProof

LogOption = Annotated[
    str | None,
    typer.Option("--log", help="The log, such as admin or local. By default, the first that holds events."),
]
PackOption = Annotated[
    Path | None,
    typer.Option("--pack", help="Read this evidence pack instead of a ledger. It must verify under --key."),
]
IndexArgument = Annotated[int, typer.Argument(min=0, help="The entry's index in its log, from 0.")]


def key(home: HomeOption = None, log: LogOption = None, as_json: JsonOption = False) -> None:
    """Print the public key that verifies checkpoints. Every log has the same key."""
    from ledger.services.evidence.proofs import verifier_keys

    with open_ledger(home) as ledger:
        *earlier, current = map(str, verifier_keys(ledger, SYSTEM, log))
    if as_json:
        print_json({"key": current, "earlier": earlier})
    else:
        typer.echo(current)


def checkpoint(home: HomeOption = None, log: LogOption = None, as_json: JsonOption = False) -> None:
    """Print a log's latest signed checkpoint."""
    from ledger.services.evidence.proofs import latest_checkpoint

    with open_ledger(home) as ledger:
        log, latest = latest_checkpoint(ledger, SYSTEM, log)
    if as_json:
        print_json({"log": log, "size": latest.size, "note": latest.note})
    else:
        typer.echo(latest.note.encode(), nl=False)


def entry(
    index: IndexArgument,
    home: HomeOption = None,
    log: LogOption = None,
    pack: PackOption = None,
    keys: KeysOption = None,
    as_json: JsonOption = False,
) -> None:
    """Print an entry's exact leaf bytes: one line of JSON, with no newline after it."""
    if pack:
        _, proof = _prove_from_pack(pack, keys, log, index)
        leaf = proof.leaf
    else:
        from ledger.services.evidence.proofs import read_entry

        with open_ledger(home) as ledger:
            leaf = read_entry(ledger, SYSTEM, log, index)
    typer.echo(leaf, nl=as_json)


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

    if pack:
        log, proof = _prove_from_pack(pack, keys, log, index)
    else:
        from ledger.services.evidence.proofs import prove_entry

        with open_ledger(home) as ledger:
            log, proof = prove_entry(ledger, SYSTEM, log, index)
    if as_json:
        hashes = [b64encode(each).decode() for each in proof.hashes]
        print_json({"log": log, "index": index, "hashes": hashes, "note": proof.note})
    else:
        typer.echo(format_proof(index, proof.hashes, proof.note).encode(), nl=False)


def _prove_from_pack(
    pack: Path, keys: list[str] | None, log: str | None, index: int
) -> tuple[str, "InclusionProof"]:
    from cacheledger_app.cli.progress import progress_bar
    from ledger.services.evidence.pack_verification import prove_pack_entry, read_verifier_keys

    return prove_pack_entry(pack, read_verifier_keys(keys or ()), log, index, progress_bar)
