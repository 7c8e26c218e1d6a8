"""`cacheledger verify`: the logs or an evidence pack, against signed checkpoints."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cacheledger.core.errors import BadInput, CheckFailed
from cacheledger.core.times import END_OF_TIME_MS, format_instant
from cacheledger.files import read_text
from cacheledger_app.cli.options import HomeOption, JsonOption, open_ledger, print_json

if TYPE_CHECKING:
    from cacheledger.core.packs.verifier import ExternalCheckpoint, VerifiedPack
    from cacheledger.core.proofs.notes import Verifier

KeysOption = Annotated[
    list[str] | None,
    typer.Option("--key", help="A verifier key to trust, or a file of them, one a line; may be repeated."),
]
KeptOption = Annotated[
    list[Path] | None,
    typer.Option("--checkpoint", help="A checkpoint kept elsewhere, or a folder of deposited ones."),
]


def verify(
    pack: Annotated[
        Path | None, typer.Argument(help="An evidence pack, which needs --key and no ledger.")
    ] = None,
    keys: KeysOption = None,
    kept: KeptOption = None,
    as_json: JsonOption = False,
    home: HomeOption = None,
) -> None:
    """Recompute every log, or an evidence pack, against its signed checkpoints."""
    if pack is None:
        _verify_ledger(home, _verifiers(keys), read_kept(kept), as_json)
        return
    try:
        checked = read_pack(pack, keys, read_kept(kept))
    except CheckFailed as error:
        if as_json:
            print_json({"verified": False, "problem": str(error)})
        raise
    _show_pack(checked, as_json)


def read_pack(
    path: Path, keys: list[str] | None, kept: Sequence["ExternalCheckpoint"] = (), prove: int | None = None
) -> "VerifiedPack":
    from cacheledger.core.packs.format import FIRST_LINE
    from cacheledger.core.packs.verifier import check_pack
    from cacheledger_app.cli.progress import progress_bar

    if not keys:
        raise BadInput("give --key, with the ledger's verifier key: a pack cannot vouch for itself")
    trusted = _verifiers(keys)
    try:
        with path.open("rb") as file, progress_bar("Verifying", None) as advance:
            if file.peek().startswith(FIRST_LINE):
                raise CheckFailed("the pack was unpacked, as some browsers do; gzip it again")
            return check_pack(file, trusted, kept, prove, lambda: advance(1))
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}") from None
    except CheckFailed as error:
        raise CheckFailed(f"{path}: {error}") from None


def _show_pack(checked: "VerifiedPack", as_json: bool) -> None:
    import msgspec

    from cacheledger.core.packs.claims import proven_claims, unproven_claims

    about, entries = checked.about, sum(checked.entries.values())
    start, end = (
        format_instant(about.start) if about.start else None,
        format_instant(about.end) if about.end < END_OF_TIME_MS else None,
    )
    if as_json:
        print_json(
            {
                "verified": True,
                "ledger": about.ledger,
                "entity": about.entity,
                "period": {"start": start, "end": end},
                "made_at": format_instant(about.made_at),
                "entries": entries,
                "kinds": checked.kinds,
                "policies": checked.policies,
                "logs": [
                    {"log": log, "entries": checked.entries[log], "signed": each.size}
                    for log, each in checked.checkpoints.items()
                ],
                "keys": [str(each) for each in checked.keys],
                "checkpoints": {"extended": checked.kept_extended, "later": checked.kept_later},
                "coverage": msgspec.to_builtins(about.coverage),
                "proves": list(proven_claims(checked)),
                "cannot_prove": list(unproven_claims(checked)),
            }
        )
        return
    kinds = ", ".join(f"{kind} {count:,}" for kind, count in checked.kinds.most_common())
    lines = [
        f"The pack verifies: {entries:,} entries of {about.entity}" + f" ({kinds})" * bool(kinds) + ".",
        f"Period: from {start or 'the beginning'} up to {end or 'its making'}. Made {format_instant(about.made_at)}.",
        f"Ledger: {about.ledger}. Policy versions: {', '.join(map(str, checked.policies)) or 'none'}.",
        *(f"Trusted key: {each}" for each in checked.keys),
        *about.coverage.caveats,
        about.coverage.headline,
        *(f"  - {each}" for each in about.coverage.holes),
        "",
        "It proves:",
        *(f"  - {each}" for each in proven_claims(checked)),
        "It cannot prove:",
        *(f"  - {each}" for each in unproven_claims(checked)),
    ]
    for line in lines:
        typer.echo("".join(each if each.isprintable() else repr(each)[1:-1] for each in line))


def _verify_ledger(
    home: Path | None, keys: list["Verifier"], kept: list["ExternalCheckpoint"], as_json: bool
) -> None:
    from cacheledger.core.proofs.notes import follow_successions
    from cacheledger_app.cli.progress import progress_bar
    from ledger.store import checkpoints
    from ledger.store.verification import verify_logs

    with (
        open_ledger(home) as ledger,
        ledger.database.reading() as connection,
        progress_bar("Verifying", sum(ledger.sizes().values())) as advance,
    ):
        verifiers = (
            follow_successions(keys, checkpoints.successions(connection)) if keys else ledger.verifiers()
        )
        results = verify_logs(connection, verifiers, [each.open(verifiers) for each in kept], advance)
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
        if kept and not failed:
            typer.echo(f"The logs extend the checkpoints that you gave ({len(kept):,}).")
    if failed:
        raise CheckFailed("; ".join(f"log {each.log}: {each.problem}" for each in failed))


def _verifiers(keys: list[str] | None) -> list["Verifier"]:
    from cacheledger.core.proofs.notes import MAX_NOTE_BYTES, Verifier

    found = []
    for key in keys or ():
        texts = read_text(Path(key), MAX_NOTE_BYTES).split() if os.path.exists(key) else [key]  # noqa: PTH110
        try:
            found += [Verifier.parse(text) for text in texts or [""]]
        except BadInput:
            raise BadInput(
                "--key is not a verifier key, nor an existing file of them; `cacheledger key` prints one"
            ) from None
    return found


def read_kept(paths: list[Path] | None) -> list["ExternalCheckpoint"]:
    from cacheledger.core.packs.verifier import ExternalCheckpoint
    from cacheledger.core.proofs.notes import MAX_NOTE_BYTES

    found = []
    for path in paths or ():
        files = sorted(filter(Path.is_file, path.rglob("[!.]*.checkpoint"))) if path.is_dir() else [path]
        if not files:
            raise BadInput(f"{path} holds no file whose name ends in .checkpoint")
        for file in files:
            dated = re.search(r"\.[0-9]{12,}\.([0-9]{13})\.checkpoint$", file.name)
            # Mail and editors add spaces and blank lines. No note that a ledger signs has any at an edge.
            note = "".join(
                f"{line.strip()}\n" for line in read_text(file, MAX_NOTE_BYTES).strip().split("\n")
            )
            found.append(ExternalCheckpoint(str(file), note, int(dated[1]) if dated else None))
    return found
