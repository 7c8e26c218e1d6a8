"""Takes a backup, and puts one into an empty database without bringing back anyone who was erased."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, get_args

from sqlalchemy import Connection, update

from cacheledger.clock import now_ms
from cacheledger.core.entries import ADMIN_LOG
from cacheledger.core.errors import BadInput
from cacheledger.core.keys import KeyPurpose
from cacheledger.core.restores import ActionLost, Restored
from cacheledger.core.times import format_instant
from cacheledger.home import Home
from ledger.ledger import Ledger
from ledger.services import journal
from ledger.services.backups import archive
from ledger.services.backups.archive import BackupManifest
from ledger.services.journal import Journal
from ledger.services.privacy import erasure
from ledger.services.transaction import admin_transaction
from ledger.store import admin_log, checkpoints, logs, tables, vault

MAX_LOST_ACTIONS = 1_000_000


class RestoreResult(NamedTuple):
    manifest: BackupManifest
    journal_at: int | None
    acts_lost: int
    tombstones: int
    """Those that the backup lacked."""
    links_destroyed: int


def create_backup(ledger: Ledger, path: Path) -> BackupManifest:
    """Of one instant. Writers are not held up."""
    if not ledger.sizes():
        raise BadInput(
            f"{ledger.database.name} holds no entries; check the home and CACHELEDGER_DATABASE_URL"
        )
    at = now_ms()
    journal.update_journal(ledger)
    with ledger.database.reading() as connection:
        return archive.write_archive(connection, path, at)


def restore_backup(
    ledger: Ledger, path: Path, author: str, journals: Sequence[Path] = (), *, need_journal: bool = True
) -> RestoreResult:
    """The rows and the erasures commit together, so no reader ever sees a link that was erased."""
    if not ledger.home.key_file("checkpoint").exists():
        raise BadInput(
            f"a backup holds no keys; first copy the ledger's keys folder into {ledger.home.folder}"
        )
    with archive.open_archive(path) as backup:
        manifest = backup.manifest
        later = _find_journal(ledger.home, manifest, journals, need_journal)
        lost = max(0, later.acts - manifest.sizes.get(ADMIN_LOG, 0)) if later else 0
        if lost > MAX_LOST_ACTIONS:
            raise BadInput(f"the journal knows of {lost:,} later acts, and the limit is {MAX_LOST_ACTIONS:,}")
        with admin_transaction(ledger, author) as desk:
            if logs.heads(desk.connection):
                raise BadInput(
                    f"{ledger.database.name} holds a ledger, and a restore replaces nothing; "
                    "give it an empty database"
                )
            backup.load(desk.connection)
            _fence_consumers(desk.connection)
            for _ in range(lost):
                admin_log.record(desk.connection, ActionLost(), desk.author, now_ms())
            restored = Restored(manifest.taken_at, manifest.sizes, _erasures_known_until(later, manifest))
            admin_log.record(desk.connection, restored, desk.author, now_ms())
            checkpoints.publish_key(desk.connection, ledger.home.keys("checkpoint"), desk.author, now_ms())
            erased = erasure.reapply_erasures(desk, later.tombstones if later else frozenset())
    erasure.scrub_and_issue_receipts(ledger, desk.author)
    return RestoreResult(manifest, restored.journal_at, lost, *erased)


def absent_key_files(home: Home) -> list[str]:
    return [path.name for purpose in get_args(KeyPurpose) if not (path := home.key_file(purpose)).exists()]


def absent_pseudonym_keys(ledger: Ledger) -> list[str]:
    """Those that the vault's links were made with. One may have been withdrawn on purpose."""
    home = ledger.home
    held = home.keys("pseudonym") if home.key_file("pseudonym").exists() else []
    with ledger.database.reading() as connection:
        return sorted(vault.pseudonym_key_names(connection) - {key.name for key in held})


def _find_journal(
    home: Home, manifest: BackupManifest, named: Sequence[Path], needed: bool
) -> Journal | None:
    for place in named:
        if journal.read_journal([place], manifest.ledger) is None:
            raise BadInput(f"{place} holds no journal of the ledger {manifest.ledger}")
    found = journal.read_journal([home.journal, *named], manifest.ledger)
    until = _erasures_known_until(found, manifest)
    if needed and (until or 0) < manifest.taken_at:
        lack = (
            f"the journal ends at {format_instant(until)}, before the backup was taken"
            if until
            else f"{home.journal} holds no journal of the database that was backed up"
        )
        raise BadInput(
            f"{lack}, so people erased after the backup would come back; "
            "name another host's with --journal, or pass --without-journal and erase them again"
        )
    return found


def _erasures_known_until(later: Journal | None, manifest: BackupManifest) -> int | None:
    return (later.last_seen_at(manifest.restored_at) or None) if later else None


def _fence_consumers(connection: Connection) -> None:
    """One that was left running has read further than the backup, and must not write on from there."""
    connection.execute(update(tables.positions).values(claim=""))
