"""Takes a backup, and puts one into an empty database without bringing back anyone who was erased."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, get_args

from sqlalchemy import Connection, update

from ledger.backups import archive, journal
from ledger.backups.archive import Manifest
from ledger.backups.journal import Journal
from ledger.backups.model import ActLost, Restored
from ledger.clock import now_ms
from ledger.controls.acting import acting
from ledger.core.entries import ADMIN_LOG
from ledger.core.errors import BadInput
from ledger.core.keys import Purpose
from ledger.core.times import iso
from ledger.home import Home
from ledger.ledger import Ledger
from ledger.privacy import erasing
from ledger.store import acts, checkpoints, logs, tables, vault

MAX_LOST_ACTS = 1_000_000


class Outcome(NamedTuple):
    manifest: Manifest
    journal_at: int | None
    acts_lost: int
    tombstones: int
    """Those that the backup lacked."""
    links_destroyed: int


def back_up(ledger: Ledger, path: Path) -> Manifest:
    """Of one instant. Writers are not held up."""
    if not ledger.sizes():
        raise BadInput(
            f"{ledger.database.name} holds no entries; check the home and CACHELEDGER_DATABASE_URL"
        )
    at = now_ms()
    journal.keep(ledger)
    with ledger.database.reading() as connection:
        return archive.write(connection, path, at)


def restore(
    ledger: Ledger, path: Path, author: str, journals: Sequence[Path] = (), *, need_journal: bool = True
) -> Outcome:
    """The rows and the erasures commit together, so no reader ever sees a link that was erased."""
    if not ledger.home.key_file("checkpoint").exists():
        raise BadInput(
            f"a backup holds no keys; first copy the ledger's keys folder into {ledger.home.folder}"
        )
    with archive.opened(path) as backup:
        manifest = backup.manifest
        later = _journal(ledger.home, manifest, journals, need_journal)
        lost = max(0, later.acts - manifest.sizes.get(ADMIN_LOG, 0)) if later else 0
        if lost > MAX_LOST_ACTS:
            raise BadInput(f"the journal knows of {lost:,} later acts, and the limit is {MAX_LOST_ACTS:,}")
        with acting(ledger, author) as desk:
            if logs.heads(desk.connection):
                raise BadInput(
                    f"{ledger.database.name} holds a ledger, and a restore replaces nothing; "
                    "give it an empty database"
                )
            backup.load(desk.connection)
            _fence_consumers(desk.connection)
            for _ in range(lost):
                acts.record(desk.connection, ActLost(), desk.author, now_ms())
            restored = Restored(manifest.taken_at, manifest.sizes, _known_until(later, manifest))
            acts.record(desk.connection, restored, desk.author, now_ms())
            checkpoints.publish_key(desk.connection, ledger.home.keys("checkpoint"), desk.author, now_ms())
            erased = erasing.erase_again(desk, later.tombstones if later else frozenset())
    erasing.clear_files(ledger, desk.author)
    return Outcome(manifest, restored.journal_at, lost, *erased)


def absent_key_files(home: Home) -> list[str]:
    return [path.name for purpose in get_args(Purpose) if not (path := home.key_file(purpose)).exists()]


def absent_pseudonym_keys(ledger: Ledger) -> list[str]:
    """Those that the vault's links were made with. One may have been withdrawn on purpose."""
    home = ledger.home
    held = home.keys("pseudonym") if home.key_file("pseudonym").exists() else []
    with ledger.database.reading() as connection:
        return sorted(vault.key_names(connection) - {key.name for key in held})


def _journal(home: Home, manifest: Manifest, named: Sequence[Path], needed: bool) -> Journal | None:
    for place in named:
        if journal.read([place], manifest.ledger) is None:
            raise BadInput(f"{place} holds no journal of the ledger {manifest.ledger}")
    found = journal.read([home.journal, *named], manifest.ledger)
    until = _known_until(found, manifest)
    if needed and (until or 0) < manifest.taken_at:
        lack = (
            f"the journal ends at {iso(until)}, before the backup was taken"
            if until
            else f"{home.journal} holds no journal of the database that was backed up"
        )
        raise BadInput(
            f"{lack}, so people erased after the backup would come back; "
            "name another host's with --journal, or pass --without-journal and erase them again"
        )
    return found


def _known_until(later: Journal | None, manifest: Manifest) -> int | None:
    return (later.saw(manifest.restored_at) or None) if later else None


def _fence_consumers(connection: Connection) -> None:
    """One that was left running has read further than the backup, and must not write on from there."""
    connection.execute(update(tables.positions).values(claim=""))
