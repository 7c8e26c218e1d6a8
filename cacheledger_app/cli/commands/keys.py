"""`cacheledger init`, and the commands that issue and rotate keys."""

import shlex
from pathlib import Path
from typing import Annotated, Literal

import typer

from cacheledger.core.errors import BadInput
from cacheledger_app.cli.options import AuthorOption, HomeOption, author_or_login, open_ledger, resolve_home
from ledger.access import SYSTEM, administrator

app = typer.Typer(help="Issue and rotate keys.", no_args_is_help=True)


def init(
    policy: Annotated[
        Path, typer.Option(metavar="FILE", help="Where to write a starter policy, if none is applied yet.")
    ] = Path("policy.toml"),
    home: HomeOption = None,
) -> None:
    """Create the ledger, its keys and a commented starter policy. It is safe to run again."""
    from ledger.services.keys import init_ledger

    with open_ledger(home) as ledger:
        result = init_ledger(ledger, SYSTEM)
    typer.echo(f"{ledger.database.name} is up to date, and the keys are in {ledger.home.folder / 'keys'}.")
    if not result.has_policy:
        done = f"Wrote {policy}. Edit it" if _write_starter_policy(policy) else f"Kept {policy}. Check it"
        where = f" --home {shlex.quote(str(home))}" if home else ""
        typer.echo(f"{done}, then run: cacheledger policy apply {shlex.quote(str(policy))}{where}")


def _write_starter_policy(path: Path) -> bool:
    """Returns False, and writes nothing, if the file exists."""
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
    out: Annotated[Path, typer.Option(help="The file to write, to be copied to that engine's host only.")],
    home: HomeOption = None,
) -> None:
    """Write the keys that one engine needs. They cannot sign contexts, controls or checkpoints."""
    from ledger.services.keys import issue_engine_keys

    issue_engine_keys(resolve_home(home), SYSTEM, name, out)
    typer.echo(f"Wrote {out}.")


@app.command()
def application(
    out: Annotated[
        Path, typer.Option(help="The file to write, to be copied to a trusted application's host only.")
    ],
    home: HomeOption = None,
) -> None:
    """Write the keys that the client needs. Their holder can sign a context for any entity."""
    from ledger.services.keys import issue_application_keys

    issue_application_keys(resolve_home(home), SYSTEM, out)
    typer.echo(f"Wrote {out}.")


@app.command()
def rotate(
    purpose: Annotated[
        Literal["checkpoint", "control", "context", "batch", "pseudonym", "fingerprint", "fork"],
        typer.Argument(help="Which key to rotate."),
    ],
    home: HomeOption = None,
    author: AuthorOption = None,
) -> None:
    """Make a new current key. Earlier keys are kept, to read and verify what was made with them.

    What to do next depends on the key. Renew an engine's key file with `cacheledger keys engine`.

    checkpoint: copy it to the other consumers. The old key signs a note that names the new one, and the
    admin log and every pack carry it, so an auditor's first key verifies everything later. The new key
    does not verify older checkpoints.

    batch: copy it to the other consumers, then renew engines' key files.

    context: renew engines' key files before anything signs with the new key.

    control: renew engines' key files, then copy it to the consumers. An engine that lacks it stops sharing.

    pseudonym: renew engines' key files, and set again any kill switch that names a person, conversation or
    document. A person then has one handle for each key.

    fingerprint: renew engines' key files. Old and new fingerprints cannot be compared.

    fork: renew engines' key files. Their caches start cold.

    If a key has leaked, also remove it from its file. The notes of a leaked checkpoint key prove nothing,
    so give auditors the new key directly, and have them trust only that one.
    """
    from ledger.services.keys import rotate_key

    with open_ledger(home) as ledger:
        rotation = rotate_key(ledger, administrator(author_or_login(author)), purpose)
    outdated = "each engine's key file" if rotation.reissue_to_engines else "other hosts' keys folders"
    if rotation.reissue_to_applications:
        outdated += ", then each application's"
    typer.echo(f"The {purpose} key is now {rotation.key_name}. Renew {outdated}.")
