"""Restores a backup into an empty database, without bringing back anyone who was erased since."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, get_args

from sqlalchemy import Connection, update

from cacheledger.core.entries import ADMIN_LOG
from cacheledger.core.errors import BadInput
from cacheledger.core.keys import KeyPurpose
from cacheledger.core.restores import ActionLost, Restored
from cacheledger.core.times import format_instant
from cacheledger.home import Home
from ledger.access import Principal
from ledger.analytics.projections.generations import is_storage_in_use
from ledger.known_keys import remember_ledger
from ledger.ledger import Ledger
from ledger.services.api_keys import reapply_revocations
from ledger.services.api_tokens import reapply_token_revocations
from ledger.services.backups.archive import BackupManifest, open_archive
from ledger.services.evidence.verification import LedgerVerification, verify_ledger
from ledger.services.journal import Journal, read_journal
from ledger.services.privacy import erasure
from ledger.services.progress import ProgressReporter, no_progress
from ledger.services.transaction import admin_transaction
from ledger.store import admin_log, checkpoints, logs, tables, vault

MAX_LOST_ACTIONS = 1_000_000


class RestoreResult(NamedTuple):
    manifest: BackupManifest
    erasures_known_until: int | None
    """Anyone erased after this time must be erased again. None if there was no journal."""
    actions_lost: int
    """Admin actions that the journal counted and the backup lacks."""
    tombstones_restored: int
    links_destroyed: int
    verification: LedgerVerification
    """The verification of the restored logs. They stay restored even if it failed."""
    missing_key_files: list[str]
    """A missing key is reported and not refused, since it must not cost the whole ledger."""
    missing_pseudonym_keys: list[str]
    """Keys that the vault's links were made with. One may have been withdrawn on purpose."""
    api_keys_revoked: int = 0


def restore_backup(
    ledger: Ledger,
    principal: Principal,
    path: Path,
    journals: Sequence[Path] = (),
    *,
    need_journal: bool = True,
    progress: ProgressReporter = no_progress,
    take_over_storage: bool = False,
) -> RestoreResult:
    """Loads the backup, repeats the erasures and revocations in the journals, and verifies the logs.

    The rows and the erasures commit together, so no reader ever sees a link that was erased.
    """
    principal.require("operate", None)
    principal.require("compliance", None)
    home, clock = ledger.home, ledger.clock
    if not ledger.has_signing_key():
        raise BadInput(f"a backup holds no keys; first copy the ledger's keys folder into {home.folder}")
    with progress("Restoring", None), open_archive(path) as backup:
        manifest = backup.manifest
        journal = _find_journal(home, manifest, journals, need_journal)
        journal_at = _journal_end(journal, manifest)
        lost = max(0, journal.acts - manifest.sizes.get(ADMIN_LOG, 0)) if journal else 0
        if lost > MAX_LOST_ACTIONS:
            raise BadInput(
                f"the journal counts {lost:,} admin actions after the backup, "
                f"and the limit is {MAX_LOST_ACTIONS:,}"
            )
        if (manifest.files or manifest.files_left_out) and not ledger.storage_is_shared:
            raise BadInput(
                "this ledger has an archive, which every host must read; set CACHELEDGER_STORAGE_URL"
            )
        if is_storage_in_use(ledger) and not take_over_storage:
            raise BadInput(
                f"another database uses the storage {ledger.storage.location}; give a rehearsal storage of "
                "its own, or pass --take-over-storage if that database is gone"
            )
        with admin_transaction(ledger, principal) as transaction:
            connection, author = transaction.connection, transaction.author
            if logs.heads(connection):
                raise BadInput(
                    f"{ledger.database.name} holds a ledger, and a restore replaces nothing; "
                    "give it an empty database"
                )
            backup.put_files(ledger.storage)
            backup.load(connection)
            _fence_consumers(connection)
            for _ in range(lost):
                admin_log.record(connection, ActionLost(), author, clock.now_ms())
            restored = Restored(manifest.taken_at, manifest.sizes, journal_at)
            admin_log.record(connection, restored, author, clock.now_ms())
            checkpoints.publish_key(connection, home.keys("checkpoint"), author, clock.now_ms())
            revoked = reapply_revocations(transaction, journal.revoked_keys if journal else ())
            reapply_token_revocations(transaction, journal.revoked_keys if journal else ())
            tombstones, links = erasure.reapply_erasures(
                transaction, journal.tombstones if journal else frozenset()
            )
        remember_ledger(home, ledger.database)
    verification = verify_ledger(ledger, principal, progress=progress)
    if verification.problem:
        ledger.database.scrub()  # No receipt may rest on these logs, but the erased links must still go.
    else:
        with progress("Indexing", None):
            erasure.scrub_and_issue_receipts(ledger, principal)
    return RestoreResult(
        manifest,
        None if journal_at is None else max(journal_at, manifest.taken_at),
        lost,
        tombstones,
        links,
        verification,
        [file.name for file in map(home.key_file, get_args(KeyPurpose)) if not file.exists()],
        _missing_pseudonym_keys(ledger),
        revoked,
    )


def _missing_pseudonym_keys(ledger: Ledger) -> list[str]:
    home = ledger.home
    held = home.held_keys("pseudonym")
    with ledger.database.reading() as connection:
        return sorted(vault.pseudonym_key_names(connection) - {key.name for key in held})


def _find_journal(
    home: Home, manifest: BackupManifest, extra_paths: Sequence[Path], required: bool
) -> Journal | None:
    """This home's journal merged with the others. If `required`, it must be as new as the backup."""
    for path in extra_paths:
        if read_journal([path], manifest.ledger) is None:
            raise BadInput(f"{path} holds no journal of the ledger {manifest.ledger}")
    journal = read_journal([home.journal, *extra_paths], manifest.ledger)
    end = _journal_end(journal, manifest)
    if required and (end or 0) < manifest.taken_at:
        if end:
            cause = f"the journal ends at {format_instant(end)}, before the backup was taken"
        else:
            cause = f"{home.journal} holds no journal of the database that was backed up"
        raise BadInput(
            f"{cause}, so people erased after the backup would come back; "
            "name another host's journal with --journal, or pass --without-journal and erase them again"
        )
    return journal


def _journal_end(journal: Journal | None, manifest: BackupManifest) -> int | None:
    """When the journal was last updated from the database that was backed up, if ever."""
    return (journal.last_seen_at(manifest.restored_at) or None) if journal else None


def _fence_consumers(connection: Connection) -> None:
    """Revokes all claims. A consumer left running has read past the backup, and must not continue there."""
    connection.execute(update(tables.positions).values(claim=""))
