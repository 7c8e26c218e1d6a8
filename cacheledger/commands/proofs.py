"""Commands for an auditor: the verifier key, checkpoints, entries, proofs, and verifying it all."""

from base64 import b64encode
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cacheledger.commands.options import HomeOption, JsonOption, open_ledger, print_json, read_text
from ledger.core.errors import BadInput, CheckFailed

if TYPE_CHECKING:
    from ledger.ledger import Ledger

LogOption = Annotated[str | None, typer.Option("--log", help="By default, the first log that holds events.")]
IndexArgument = Annotated[int, typer.Argument(min=0, help="The entry's place in its log, from 0.")]


def key(home: HomeOption = None, log: LogOption = None, as_json: JsonOption = False) -> None:
    """Print the key that verifies checkpoints. One key serves every log."""
    with open_ledger(home) as ledger:
        ledger.sign_if_able()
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
        ledger.sign_if_able(log)
        with ledger.database.reading() as connection:
            signed = checkpoints.latest(connection, log)
    if signed is None:
        raise BadInput(f"log {log} has no checkpoint yet; a consumer signs one within seconds")
    if as_json:
        print_json({"log": log, "size": signed.size, "note": signed.note})
    else:
        typer.echo(signed.note.encode(), nl=False)


def entry(
    index: IndexArgument, home: HomeOption = None, log: LogOption = None, as_json: JsonOption = False
) -> None:
    """Print an entry's exact leaf bytes: one line of JSON, with no newline after it."""
    from ledger.store import logs

    with open_ledger(home) as ledger:
        log = _chosen(ledger, log, index)
        with ledger.database.reading() as connection:
            found = logs.leaves(connection, log, index, index + 1)
    if not found:
        raise CheckFailed(f"log {log}: entry {index} is missing; run `cacheledger verify`")
    typer.echo(found[0], nl=as_json)


def prove(
    index: IndexArgument, home: HomeOption = None, log: LogOption = None, as_json: JsonOption = False
) -> None:
    """Print an entry's inclusion proof, as a C2SP tlog-proof."""
    from ledger.core.proofs.notes import format_proof
    from ledger.store import checkpoints

    with open_ledger(home) as ledger:
        log = _chosen(ledger, log, index)
        ledger.sign_if_able(log)
        with ledger.database.reading() as connection:
            proof = checkpoints.prove(connection, log, index, ledger.verifiers())
    if as_json:
        hashes = [b64encode(each).decode() for each in proof.hashes]
        print_json({"log": log, "index": index, "hashes": hashes, "note": proof.note})
    else:
        typer.echo(format_proof(index, proof.hashes, proof.note).encode(), nl=False)


def verify(
    home: HomeOption = None,
    keys: Annotated[
        list[str] | None, typer.Option("--key", help="A verifier key to trust in place of the home's own.")
    ] = None,
    kept: Annotated[
        list[Path] | None,
        typer.Option("--checkpoint", help="A checkpoint kept elsewhere, which a log must extend."),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Recompute every log against its signed checkpoints."""
    from cacheledger.progress import progress
    from ledger.core.proofs.notes import MAX_NOTE_BYTES, Verifier, open_checkpoint
    from ledger.store.verification import verify_logs

    with open_ledger(home) as ledger:
        verifiers = [Verifier.parse(each) for each in keys] if keys else ledger.verifiers()
        outside = []
        for path in kept or ():
            try:
                outside.append(open_checkpoint(read_text(path, MAX_NOTE_BYTES), verifiers))
            except CheckFailed as error:
                raise CheckFailed(f"{path}: {error}") from None
        with (
            ledger.database.reading() as connection,
            progress("Verifying", sum(ledger.sizes().values())) as advance,
        ):
            results = verify_logs(connection, verifiers, outside, advance)
    if keys:  # Whoever brings a key asks what it signed, and deleting the checkpoints must not pass.
        nothing = "no checkpoint covers it, so the key vouches for none of it"
        results = [
            each if each.signed else each._replace(problem=each.problem or nothing) for each in results
        ]
        if not results:
            raise CheckFailed(
                f"the ledger in {ledger.database.name} is empty, so the key vouches for nothing"
            )
    failed = [each for each in results if each.problem]
    if as_json:
        print_json({"verified": not failed, "logs": [each._asdict() for each in results]})
    elif not results:
        typer.echo(f"The ledger in {ledger.database.name} is empty.")
    else:
        for each in (each for each in results if not each.problem):
            unsigned = f"; the last {each.entries - each.signed:,} are not signed yet" * (
                each.entries > each.signed
            )
            typer.echo(f"log {each.log}: {each.signed:,} entries match their signed checkpoints{unsigned}")
    if failed:
        raise CheckFailed("; ".join(f"log {each.log}: {each.problem}" for each in failed))


def _chosen(ledger: "Ledger", log: str | None, index: int = 0) -> str:
    from ledger.core.entries import ADMIN_LOG

    sizes = ledger.sizes()
    log = log or next((name for name in sizes if name != ADMIN_LOG), None)
    if log is None:
        raise BadInput("no log holds events yet; try `cacheledger demo` or `cacheledger replay`")
    if log not in sizes:
        raise BadInput(f"there is no log {log!r}; the logs are: {', '.join(sizes) or 'none'}")
    if index >= sizes[log]:
        raise BadInput(f"log {log} has entries 0 to {sizes[log] - 1}, so no entry {index}")
    return log
