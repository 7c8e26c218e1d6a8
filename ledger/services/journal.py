"""The journal: what a restore must know of the time after its backup, kept outside the database.

It only ever grows, so copies from several hosts add up.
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
from cacheledger.clock import now_ms
from cacheledger.core.errors import BadInput, Unavailable
from cacheledger.core.events import Count, Instant
from cacheledger.core.restores import Restored
from cacheledger.files import read_bytes, write_private
from ledger.ledger import Ledger
from ledger.services.controls.history import admin_log_size
from ledger.store import admin_log, checkpoints, vault

POLL_EVERY_S = 1.0
RENEW_EVERY_MS = 60_000
MAX_JOURNAL_BYTES = 256 * 2**20

logger = logging.getLogger(__name__)


class Journal(msgspec.Struct, frozen=True, tag="journal.v1", tag_field="kind"):
    ledger: str
    kept_at: Instant
    """When it last saw the database that was never restored; 0 if it never did."""
    acts: Count
    """The most entries that the admin log has had."""
    tombstones: frozenset[tuple[Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]+\Z")], Instant]]
    restores: dict[Instant, Instant] = {}
    """The same for each restored database, by the time of its restore.

    Seeing one, such as a rehearsal's, says nothing of what was erased in another.
    """

    def last_seen_at(self, restored_at: int) -> int:
        return self.restores.get(restored_at, 0) if restored_at else self.kept_at


def restored_at(connection: Connection) -> int:
    """When this database was last restored; 0 if never."""
    found = admin_log.read(connection, Restored)
    return found[-1].at if found else 0


def update_journal(ledger: Ledger) -> None:
    """Brings this home's journal up to the database, durably."""
    at, folder = now_ms(), ledger.home.journal
    with ledger.database.reading() as connection:
        name = checkpoints.ledger_name(connection)
        size, marks, restored = (
            admin_log_size(connection),
            vault.tombstones(connection),
            restored_at(connection),
        )
    now = Journal(name, 0, size, marks, {restored: at}) if restored else Journal(name, at, size, marks)
    try:
        folder.mkdir(mode=0o700, exist_ok=True)
        with FileLock(folder / ".lock"):
            write_private(
                _journal_path(folder, name),
                msgspec.json.encode(_merge_journals([now, *_read_journals([folder], name)])),
            )
    except OSError as error:
        raise Unavailable(f"the journal in {folder} cannot be written: {error.strerror}") from None


def read_journal(places: Iterable[Path], name: str) -> Journal | None:
    """All that these files and folders know of the ledger of this name."""
    found = list(_read_journals(places, name))
    return _merge_journals(found) if found else None


def updating_journal(ledger: Ledger) -> AbstractContextManager[None]:
    """Keeps the journal from a thread of its own, and waits out outages."""
    kept = None

    def step() -> None:
        nonlocal kept
        with ledger.database.reading() as connection:
            # A tombstone is always recorded together with an act.
            state = (admin_log_size(connection), now_ms() // RENEW_EVERY_MS)
        if state != kept:
            update_journal(ledger)
        kept = state

    return run_periodically(step, POLL_EVERY_S, logger, "the journal is not being kept")


def _journal_path(folder: Path, name: str) -> Path:
    return folder / f"{sha256(name.encode()).hexdigest()[:16]}.json"


def _read_journals(places: Iterable[Path], name: str) -> Iterator[Journal]:
    for path in (_journal_path(each, name) if each.is_dir() else each for each in places):
        try:
            journal = msgspec.json.decode(read_bytes(path, MAX_JOURNAL_BYTES), type=Journal)
        except FileNotFoundError:
            continue
        except OSError as error:
            raise BadInput(f"cannot read the journal {path}: {error.strerror}") from None
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            raise BadInput(f"{path} is damaged, or is no journal; move it away") from None
        if journal.ledger == name:
            yield journal


def _merge_journals(journals: list[Journal]) -> Journal:
    return Journal(
        journals[0].ledger,
        max(each.kept_at for each in journals),
        max(each.acts for each in journals),
        frozenset(mark for each in journals for mark in each.tombstones),
        dict(sorted(pair for each in journals for pair in each.restores.items())),
    )
