"""`cacheledger backup` and `cacheledger restore`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cacheledger.core.errors import CheckFailed
from cacheledger.core.times import format_instant
from cacheledger_app.cli.options import AuthorOption, HomeOption, author_or_login, open_ledger

if TYPE_CHECKING:
    from ledger.ledger import Ledger


def backup(file: Annotated[Path, typer.Argument(help="A new file.")], home: HomeOption = None) -> None:
    """Write the whole database to a file, while consumers run. It holds the vault, and no key file."""
    from cacheledger_app.cli.progress import progress_bar
    from ledger.services.backups.restore import create_backup

    with open_ledger(home) as ledger, progress_bar("Backing up", None):
        manifest = create_backup(ledger, file)
    typer.echo(
        f"Wrote {file}: {sum(manifest.sizes.values()):,} entries, as of {format_instant(manifest.taken_at)}.\n"
        f"A restore also needs {ledger.home.folder / 'keys'} and the newest {ledger.home.journal}."
    )


def restore(
    file: Annotated[Path, typer.Argument(help="What `cacheledger backup` wrote.")],
    journals: Annotated[
        list[Path] | None,
        typer.Option("--journal", help="Another host's journal, to add to this home's. Repeatable."),
    ] = None,
    without_journal: Annotated[
        bool, typer.Option("--without-journal", help="Go on if none is found. Later erasures are undone.")
    ] = False,
    home: HomeOption = None,
    author: AuthorOption = None,
) -> None:
    """Put a backup into an empty database, erase again whoever was erased since, and verify the logs."""
    from cacheledger_app.cli.progress import progress_bar
    from ledger.services.backups import restore as restoring
    from ledger.store.verification import verify_logs

    with open_ledger(home) as ledger:
        with progress_bar("Restoring", None):
            done = restoring.restore_backup(
                ledger, file, author_or_login(author), journals or (), need_journal=not without_journal
            )
        entries = sum(done.manifest.sizes.values())
        typer.echo(f"Restored {entries:,} entries, as of {format_instant(done.manifest.taken_at)}.")
        if done.journal_at is None:
            typer.echo("There was no journal. Erase again everyone who was erased after the backup.")
        else:
            known = max(done.journal_at, done.manifest.taken_at)
            typer.echo(
                f"Tombstones put back: {done.tombstones:,}. "
                f"Links destroyed again: {done.links_destroyed:,}.\n"
                f"Erasures are known up to {format_instant(known)}. Erase again anyone who was erased after that."
            )
        if done.acts_lost:
            typer.echo(f"Later acts that are lost, such as policies, switches and holds: {done.acts_lost:,}.")
        with ledger.database.reading() as connection, progress_bar("Verifying", entries) as advance:
            results = verify_logs(connection, ledger.verifiers(), progress=advance)
        _warn_of_absent_keys(ledger)
    for each in results:
        if each.problem:
            raise CheckFailed(f"what was restored does not verify: log {each.log}: {each.problem}")
    typer.echo("Every log verifies.")


def _warn_of_absent_keys(ledger: "Ledger") -> None:
    """No refusal, since a lost key must not cost the whole ledger."""
    from cacheledger_app.cli.output import print_lines
    from ledger.services.backups import restore as restoring

    if files := restoring.absent_key_files(ledger.home):
        print_lines(
            f"{ledger.home.folder / 'keys'} lacks {', '.join(files)}. Copy any that the old home had before "
            "you start anything: a missing key is made anew, and no engine knows it.",
            err=True,
        )
    if names := restoring.absent_pseudonym_keys(ledger):
        print_lines(
            f"This home lacks pseudonym keys that the backup uses: {', '.join(names[:5])}. Until you copy "
            "the newest pseudonym.json, a look-up or erasure by id misses whoever was seen under them.",
            err=True,
        )
