"""The commands that issue and rotate keys."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from cacheledger_app.cli.options import AuthorOption, HomeOption, author_or_login, open_ledger, resolve_home
from ledger.access import SYSTEM, administrator

app = typer.Typer(help="Issue and rotate keys.", no_args_is_help=True)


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
def dashboard(
    out: Annotated[Path, typer.Option(metavar="FOLDER", help="The home of dashboards that run apart.")],
    home: HomeOption = None,
) -> None:
    """Give dashboards the keys to import usage, erase and make packs: batch, pseudonym and checkpoint.

    They cannot sign contexts or controls. Run it again after you rotate one of the three.
    """
    from ledger.services.keys import issue_dashboard_keys

    issue_dashboard_keys(resolve_home(home), SYSTEM, out)
    typer.echo(f"Wrote the keys into {out / 'keys'}.")


@app.command()
def rotate(
    purpose: Annotated[
        Literal["checkpoint", "control", "context", "batch", "pseudonym", "fingerprint", "fork"],
        typer.Argument(help="Which key to rotate."),
    ],
    lost: Annotated[
        bool,
        typer.Option(
            "--lost",
            help="The current key is gone for good. After a lost pseudonym key, nobody who was recorded "
            "under it can be found, held or erased by id.",
        ),
    ] = False,
    home: HomeOption = None,
    author: AuthorOption = None,
) -> None:
    """Make a new current key. Earlier keys are kept, to read and verify what was made with them.

    What to do next depends on the key. Renew an engine's key file with `cacheledger keys engine`, and the
    keys of dashboards that run apart with `cacheledger keys dashboard`.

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
        rotation = rotate_key(ledger, administrator(author_or_login(author)), purpose, lost=lost)
    outdated = "each engine's key file" if rotation.reissue_to_engines else "other hosts' keys folders"
    if rotation.reissue_to_applications:
        outdated += ", then each application's"
    typer.echo(f"The {purpose} key is now {rotation.key_name}. Renew {outdated}.")
