"""Commands that make keys and hand them to their holders."""

import shlex
from pathlib import Path
from typing import Annotated, Literal, get_args

import typer

from cacheledger.core.errors import BadInput
from cacheledger_app.cli.options import AuthorOption, HomeOption, author_or_login, open_ledger, resolve_home

app = typer.Typer(help="Make, hand out and rotate keys.", no_args_is_help=True)


def init(
    policy: Annotated[
        Path, typer.Option(metavar="FILE", help="Where to write a first policy, while none is applied.")
    ] = Path("policy.toml"),
    home: HomeOption = None,
) -> None:
    """Make the ledger, its keys and a commented policy to start from. Safe to run again."""
    from cacheledger.core.entries import PolicyApplied, SigningKeyAdded
    from cacheledger.core.keys import KeyPurpose

    with open_ledger(home) as ledger:
        if ledger.admin_actions(SigningKeyAdded) and not ledger.home.key_file("checkpoint").exists():
            raise BadInput(f"this ledger has its keys; copy their folder into {ledger.home.folder}")
        ledger.sign()
        for purpose in get_args(KeyPurpose):
            ledger.home.keys(purpose)
        applied = ledger.admin_actions(PolicyApplied)
    typer.echo(f"{ledger.database.name} is up to date, and the keys are in {ledger.home.folder / 'keys'}.")
    if not applied:
        done = f"Wrote {policy}. Edit it" if _write_starter(policy) else f"Kept {policy}. Check it"
        where = f" --home {shlex.quote(str(home))}" if home else ""
        typer.echo(f"{done}, then run: cacheledger policy apply {shlex.quote(str(policy))}{where}")


def _write_starter(path: Path) -> bool:
    """False if a file is already there."""
    from importlib.resources import files

    starter = (files("cacheledger_app") / "starter-policy.toml").read_bytes()
    if path.is_dir():
        raise BadInput(f"{path} is a folder; give --policy the name of a file")
    try:
        with path.open("xb") as file:
            file.write(starter)
    except FileExistsError:
        return False
    except OSError as error:
        raise BadInput(f"cannot write {path}: {error.strerror}; name another file with --policy") from None
    return True


@app.command()
def engine(
    name: Annotated[str, typer.Argument(help="The engine's name, as under [engines] in the policy.")],
    out: Annotated[Path, typer.Option(help="The file to write, for that engine's host alone.")],
    home: HomeOption = None,
) -> None:
    """Write the keys that one engine needs. They cannot sign contexts, controls or checkpoints."""
    import msgspec

    from cacheledger.core.events import Name
    from cacheledger.files import write_private

    try:
        write_private(out, msgspec.json.encode(resolve_home(home).engine_keys(msgspec.convert(name, Name))))
    except msgspec.ValidationError:
        raise BadInput("an engine's name has 1 to 256 characters") from None
    except OSError as error:
        raise BadInput(f"cannot write {out}: {error.strerror}") from None
    typer.echo(f"Wrote {out}.")


@app.command()
def application(
    out: Annotated[Path, typer.Option(help="The file to write, for a trusted application's host alone.")],
    home: HomeOption = None,
) -> None:
    """Write the keys that the client needs. Their holder can sign a context for any entity."""
    import msgspec

    from cacheledger.files import write_private

    try:
        write_private(out, msgspec.json.encode(resolve_home(home).application_keys()))
    except OSError as error:
        raise BadInput(f"cannot write {out}: {error.strerror}") from None
    typer.echo(f"Wrote {out}.")


@app.command()
def rotate(
    purpose: Literal["checkpoint", "control", "context", "batch", "pseudonym", "fingerprint", "fork"],
    home: HomeOption = None,
    author: AuthorOption = None,
) -> None:
    """Make a new current key. Earlier ones stay, to read and verify what they made."""
    with open_ledger(home) as ledger:
        ledger.sign()  # Only a home that holds the ledger's keys may add to them.
        ledger.home.keys(purpose)
        key = ledger.home.rotate(purpose)
        ledger.sign(author=author_or_login(author))
    holders = "other hosts' keys folders" if purpose == "checkpoint" else "each engine's key file"
    if purpose in ("context", "control", "pseudonym"):
        holders += ", then each application's"
    typer.echo(f"The {purpose} key is now {key.name}. Renew {holders}.")
