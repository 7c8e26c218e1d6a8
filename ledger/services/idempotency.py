"""Idempotency keys, with which a caller of the HTTP API can repeat an action without doing it twice.

The key itself is not stored. It keys the request's digest and encrypts the answer, so the database alone
cannot confirm a guess at a person's id in either.
"""

import hmac
import logging
import secrets

import msgspec
from sqlalchemy import delete, select, update

from cacheledger.core.errors import BadInput, CheckFailed, Unavailable
from cacheledger.core.sealing import LEDGER_HOLDER, NONCE_BYTES, seal, unseal
from cacheledger.core.times import HOUR_MS
from ledger.access import Principal
from ledger.ledger import Ledger
from ledger.store import admin_log
from ledger.store.database import insert_if_absent
from ledger.store.tables import idempotency_keys

KEEP_HOURS = 24

logger = logging.getLogger(__name__)


class KeyReused(BadInput):
    """The key was first sent with another request."""


class KeyInUse(BadInput):
    """The first request with this key has no answer."""


class IdempotentAction:
    """Call `begin`. If it returns None, act, and then call `finish` or `abandon`."""

    def __init__(self, ledger: Ledger, principal: Principal, key: str, request: bytes) -> None:
        def derive(*parts: object) -> bytes:
            return hmac.digest(key.encode(), msgspec.json.encode([principal.author, *parts]), "sha256")

        rights = [
            [right, each.entities and sorted(each.entities)]
            for right, each in sorted(principal.rights.items())
        ]
        self._ledger, self._sealing_keys = ledger, {LEDGER_HOLDER: derive("answer")}
        self._digest, self._request_digest = derive("key").hex(), derive("request", rights, request).hex()
        self._row = idempotency_keys.c.digest == self._digest
        self._actions_before = 0

    def begin(self) -> bytes | None:
        """Claims the key, across all processes, or returns the answer that the same request got before."""
        now, column = self._ledger.clock.now_ms(), idempotency_keys.c
        claim = {"digest": self._digest, "request_digest": self._request_digest, "started_at": now}
        with self._ledger.database.writing(brief=True) as connection:
            connection.execute(
                delete(idempotency_keys).where(column.started_at <= now - KEEP_HOURS * HOUR_MS)
            )
            self._actions_before = admin_log.size(connection)
            if connection.scalar(
                insert_if_absent(connection, idempotency_keys).returning(column.digest), claim
            ):
                return None
            earlier = connection.execute(select(idempotency_keys).where(self._row)).first()
        if earlier is not None and earlier.request_digest != self._request_digest:
            raise KeyReused("this Idempotency-Key came with another request, or the caller had other rights")
        if earlier is None or earlier.response is None:
            raise KeyInUse(
                "the first request with this Idempotency-Key is still running, or was interrupted; "
                "try again, and if this lasts, see the audit trail for whether it took effect"
            )
        return unseal(earlier.response, (), self._sealing_keys)

    def finish(self, answer: bytes) -> None:
        """Never raises Unavailable, since the action has happened and its caller must be told."""
        sealed = seal(answer, (), self._sealing_keys, secrets.token_bytes(NONCE_BYTES))
        try:
            with self._ledger.database.writing(brief=True) as connection:
                connection.execute(update(idempotency_keys).where(self._row).values(response=sealed))
        except Unavailable as error:
            logger.error("the answer to an action could not be kept for its repeats: %s", error)

    def abandon(self, error: Exception) -> None:
        """Frees the key after a failure, unless the action may have been recorded before it failed."""
        with self._ledger.database.writing(brief=True) as connection:
            if (
                isinstance(error, BadInput | CheckFailed)
                or admin_log.size(connection) == self._actions_before
            ):
                connection.execute(delete(idempotency_keys).where(self._row))
