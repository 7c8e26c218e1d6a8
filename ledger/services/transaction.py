"""The transaction in which services append to the admin log, and the checks on an author and a reason."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property

from sqlalchemy import Connection

from cacheledger.clock import Clock
from cacheledger.core.boots import Boot
from cacheledger.core.entries import ADMIN_LOG, AdminAction
from cacheledger.core.errors import BadInput
from ledger.access import Principal
from ledger.ledger import Ledger
from ledger.store import admin_log, boots

MAX_NAME_LENGTH = 256
MAX_REASON_LENGTH = 1000

logger = logging.getLogger(__name__)


class AdminTransaction:
    """One author's database transaction, holding the admin log's lock. Get one from `admin_transaction`."""

    def __init__(self, connection: Connection, author: str, clock: Clock) -> None:
        self.connection, self.author, self._clock = connection, author, clock
        self.needs_scrub = False
        """Set after deleting an erased person's pseudonym, so that the database's files get scrubbed."""

    @cached_property
    def boots(self) -> list[Boot]:
        return boots.read_all(self.connection)

    def record(self, action: AdminAction) -> int:
        """Appends the action to the admin log, and returns the index of its entry."""
        return admin_log.record(self.connection, action, self.author, self._clock.now_ms())


@contextmanager
def admin_transaction(ledger: Ledger, principal: Principal) -> Iterator[AdminTransaction]:
    """Records all of the block's actions or none, and then signs the admin log if this host has the key.

    No other action can be recorded while the block runs. The caller checks the principal's rights.
    """
    author = validate_author(principal.author)
    ledger.check_signing_key()
    with ledger.database.writing() as connection:
        admin_log.lock(connection)
        transaction = AdminTransaction(connection, author, ledger.clock)
        yield transaction
    ledger.sign_if_key_present(ADMIN_LOG)
    if transaction.needs_scrub and not ledger.database.scrub():
        logger.warning(
            "a long-running read kept an erased pseudonym in the database's files; see docs/compliance.md"
        )


def is_valid_name(name: str) -> bool:
    return bool(name.strip()) and len(name) <= MAX_NAME_LENGTH and name.isprintable()


def validate_author(author: str) -> str:
    """Returns the name without surrounding spaces, or raises BadInput."""
    author = author.strip()
    if not is_valid_name(author):
        raise BadInput(f"name the author, in up to {MAX_NAME_LENGTH} printable characters")
    return author


def validate_reason(reason: str) -> str:
    """Returns the reason without surrounding spaces, or raises BadInput."""
    reason = reason.strip()
    if not 0 < len(reason) <= MAX_REASON_LENGTH:
        raise BadInput(f"give a reason, of up to {MAX_REASON_LENGTH:,} characters")
    return reason
