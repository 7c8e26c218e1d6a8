"""The journal: a file outside the database that tells a restore what was erased or revoked after its backup.

A journal only grows, so the copies from several hosts can be merged.
"""

import logging
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from hashlib import sha256
from pathlib import Path
from typing import Annotated

import msgspec
from filelock import FileLock
from sqlalchemy import Connection

from cacheledger.background import run_periodically
from cacheledger.core.errors import BadInput, CheckFailed, Unavailable
from cacheledger.core.events import Count, Instant
from cacheledger.core.restores import Restored
from cacheledger.files import read_bytes, write_private
from ledger.ledger import Ledger
from ledger.services.api_token_actions import ApiTokenRevoked
from ledger.services.controls.actions import ApiKeyRevoked
from ledger.store import admin_log, checkpoints, vault

POLL_EVERY_S = 1.0
RENEW_EVERY_MS = 60_000
MAX_JOURNAL_BYTES = 256 * 2**20

logger = logging.getLogger(__name__)


class Journal(msgspec.Struct, frozen=True, tag="journal.v1", tag_field="kind"):
    ledger: str
    kept_at: Instant
    """When it was last updated from the original database, as opposed to a restored one; 0 if never."""
    acts: Count
    """The most entries that the admin log has had."""
    tombstones: frozenset[tuple[Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]+\Z")], Instant]]
    restores: dict[Instant, Instant] = {}
    """When it was last updated from each restored database, by the time of that restore.

    They are kept apart because one database, such as a rehearsal's, does not know what another erased.
    """
    revoked_keys: frozenset[str] = frozenset()
    """The digests of the API keys and API tokens that were revoked."""

    def last_seen_at(self, restored_at: int) -> int:
        return self.restores.get(restored_at, 0) if restored_at else self.kept_at

    def undone_erasures(self, stored: frozenset[tuple[str, int]]) -> int:
        """How many of its tombstones a database with these lacks."""
        last_erased_at = dict(sorted(stored))
        return len({digest for digest, at in self.tombstones if last_erased_at.get(digest, -1) < at})


def restored_at(connection: Connection) -> int:
    """When this database was last restored; 0 if never."""
    found = admin_log.read(connection, Restored)
    return found[-1].at if found else 0


def update_journal(ledger: Ledger) -> None:
    """Updates this home's journal from the database. It is durable on return."""
    at, folder = ledger.clock.now_ms(), ledger.home.journal
    with ledger.database.reading() as connection:
        name = checkpoints.ledger_name(connection)
        size, tombstones = admin_log.size(connection), vault.tombstones(connection)
        restored = restored_at(connection)
        revoked = frozenset(each.act.digest for each in admin_log.read(connection, ApiKeyRevoked))
        revoked |= {each.act.digest for each in admin_log.read(connection, ApiTokenRevoked)}
    if restored:
        current = Journal(name, 0, size, tombstones, {restored: at}, revoked)
    else:
        current = Journal(name, at, size, tombstones, {}, revoked)
    try:
        folder.mkdir(mode=0o700, exist_ok=True)
        with FileLock(folder / ".lock"):
            write_private(
                _journal_path(folder, name),
                msgspec.json.encode(_merge_journals([current, *_read_journals([folder], name)])),
            )
    except OSError as error:
        raise Unavailable(f"the journal in {folder} cannot be written: {error.strerror}") from None


def read_journal(paths: Iterable[Path], name: str) -> Journal | None:
    """Merges the named ledger's journals from these files and folders. None if they hold none."""
    found = list(_read_journals(paths, name))
    return _merge_journals(found) if found else None


def check_not_rolled_back(ledger: Ledger) -> None:
    """Raises CheckFailed if this home has seen erasures or admin actions that the database now lacks."""
    try:  # The journal is read first, so that it cannot be the newer of the two.
        saved = read_journal([ledger.home.journal], ledger.name())
    except BadInput:  # It then shows nothing either way. `doctor` and a backup report it.
        return
    with ledger.database.reading() as connection:
        size, stored = admin_log.size(connection), vault.tombstones(connection)
    # A rehearsed restore has admin actions of its own, which the journal counts too.
    if saved and (saved.undone_erasures(stored) or (saved.acts > size and not saved.restores)):
        raise CheckFailed(
            "the database was rolled back, and lacks erasures or admin actions that the journal has; "
            "run `cacheledger backup`, then `cacheledger restore` into an empty database, and use that"
        )


def updating_journal(ledger: Ledger) -> AbstractContextManager[None]:
    """Keeps the journal current from a background thread, which retries through outages."""
    last_state = None

    def step() -> None:
        nonlocal last_state
        with ledger.database.reading() as connection:
            # Every tombstone is recorded with an admin action, so the admin log's size shows a new one.
            state = (admin_log.size(connection), ledger.clock.now_ms() // RENEW_EVERY_MS)
        if state != last_state:
            update_journal(ledger)
        last_state = state

    return run_periodically(
        step, POLL_EVERY_S, logger, "the journal is not being updated", clock=ledger.clock
    )


def _journal_path(folder: Path, name: str) -> Path:
    return folder / f"{sha256(name.encode()).hexdigest()[:16]}.json"


def _read_journals(paths: Iterable[Path], name: str) -> Iterator[Journal]:
    for path in (_journal_path(each, name) if each.is_dir() else each for each in paths):
        try:
            journal = msgspec.json.decode(read_bytes(path, MAX_JOURNAL_BYTES), type=Journal)
        except FileNotFoundError:
            continue
        except OSError as error:
            raise BadInput(f"cannot read the journal {path}: {error.strerror}") from None
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            raise BadInput(f"{path} is damaged, or is not a journal; move it away") from None
        if journal.ledger == name:
            yield journal


def _merge_journals(journals: list[Journal]) -> Journal:
    return Journal(
        journals[0].ledger,
        max(each.kept_at for each in journals),
        max(each.acts for each in journals),
        frozenset(tombstone for each in journals for tombstone in each.tombstones),
        dict(sorted(pair for each in journals for pair in each.restores.items())),
        frozenset(digest for each in journals for digest in each.revoked_keys),
    )
