"""Starts, checks and ends the sign-in that a cookie's claims stand for. Each call uses the database."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from hashlib import sha256

from cacheledger.core.errors import BadInput, CheckFailed, Unavailable
from dashboards import served_ledger
from ledger.ledger import Ledger
from ledger.services.sign_ins import end_sign_in, is_signed_in, start_sign_in

Claims = Mapping[str, object]


def start(claims: Claims, previous: Claims) -> None:
    """`previous` has the claims of the cookie that the browser held until now, if any."""
    if digest := _digest(claims):
        with _ledger() as ledger:
            start_sign_in(ledger, digest, _digest(previous))


def is_active(claims: Claims) -> bool:
    if (digest := _digest(claims)) is None:
        return False
    with _ledger() as ledger:
        return is_signed_in(ledger, digest)


def end(claims: Claims) -> None:
    if digest := _digest(claims):
        with _ledger() as ledger:
            end_sign_in(ledger, digest)


def _digest(claims: Claims) -> str | None:
    """Authlib sends a random nonce with each sign-in, and requires it back in the ID token."""
    if claims.get("is_logged_in") is not True:
        return None
    return sha256(
        json.dumps([claims.get(key) for key in ("iss", "sub", "iat", "nonce")]).encode()
    ).hexdigest()


@contextmanager
def _ledger() -> Iterator[Ledger]:
    """Hides the cause of a failure, since it names the database and this visitor may have signed out."""
    try:
        yield served_ledger.ledger()
    except (BadInput, CheckFailed, Unavailable) as error:
        raise Unavailable(
            "sign-ins are kept in the ledger's database, which cannot be used; `cacheledger doctor` says why"
        ) from error
