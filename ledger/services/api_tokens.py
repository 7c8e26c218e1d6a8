"""Tokens of the HTTP API: the services that issue, revoke and recognise them. Only a digest is recorded."""

import secrets
from collections.abc import Callable, Collection, Container, Mapping
from typing import NamedTuple

from sqlalchemy import Connection

from cacheledger.core.api_keys import KEY_BYTES, api_key_digest
from cacheledger.core.errors import BadInput, Forbidden, NotFound
from cacheledger.core.times import DAY_MS
from ledger.access import RIGHTS, Grantee, Principal, Right, Viewer, is_token_author, token_author
from ledger.ledger import Ledger
from ledger.services.api_token_actions import ApiTokenIssued, ApiTokenRevoked
from ledger.services.controls.resolver import identify_target
from ledger.services.controls.targets import TargetSelection
from ledger.services.journal import update_journal
from ledger.services.transaction import (
    MAX_NAME_LENGTH,
    AdminTransaction,
    admin_transaction,
    is_valid_name,
    validate_author,
    validate_reason,
)
from ledger.store import admin_log
from ledger.store.admin_log import RecordedAction

TOKEN_PREFIX = "clt_"
DEFAULT_DAYS = 90
MAX_DAYS = 366
MAX_ACTIVE_TOKENS = 1000

IssuedToken = RecordedAction[ApiTokenIssued]


class TokenRequest(NamedTuple):
    name: str
    rights: tuple[Right, ...]
    entities: tuple[str, ...] | None
    """None stands for all."""
    days: int = DEFAULT_DAYS


class NewApiToken(NamedTuple):
    entry: int
    """The token's id."""
    secret: str
    """It is stored nowhere, so it cannot be shown again."""
    expires_ms: int


def check_token(ledger: Ledger, principal: Principal, request: TokenRequest) -> TokenRequest:
    """Returns what `issue_token` would record, with ids for names, or raises as it would.

    The issuer needs `operate`, and each of the token's rights, over all of the token's entities.
    """
    operable = principal.viewer("operate")
    if is_token_author(author := validate_author(principal.author)):
        raise Forbidden("a token cannot issue another token")
    validate_author(token_author(author, 2**40))
    if not is_valid_name(request.name):
        raise BadInput(f"give the token a name, in 1 to {MAX_NAME_LENGTH} printable characters")
    if not request.rights or not {*request.rights} <= {*RIGHTS}:
        raise BadInput(f"give the token one or more of the rights {', '.join(RIGHTS)}")
    if request.entities == ():
        raise BadInput("choose the token's entities, or all of them")
    if not 1 <= request.days <= MAX_DAYS:
        raise BadInput(f"a token lasts from 1 to {MAX_DAYS} days")
    selections = (TargetSelection(entity=each) for each in request.entities or ())
    entities = {identify_target(ledger, principal, operable, each).selection.entity for each in selections}
    for entity in entities or [None]:
        for right in ("operate", *request.rights):
            principal.require(right, entity)
    rights = tuple(right for right in RIGHTS if right in request.rights)
    ids = tuple(sorted(map(str, entities))) or None
    return TokenRequest(request.name.strip(), rights, ids, request.days)


def issue_token(ledger: Ledger, principal: Principal, request: TokenRequest) -> NewApiToken:
    name, rights, entities, days = check_token(ledger, principal, request)
    secret, now = TOKEN_PREFIX + secrets.token_hex(KEY_BYTES), ledger.clock.now_ms()
    action = ApiTokenIssued(
        api_key_digest(secret), name, rights, entities, now + days * DAY_MS, principal.grantee
    )
    with admin_transaction(ledger, principal) as transaction:
        if sum(now < each.act.expires_at for each in _unrevoked(transaction.connection)) >= MAX_ACTIVE_TOKENS:
            raise BadInput(f"{MAX_ACTIVE_TOKENS:,} tokens are active, which is the limit; revoke one first")
        return NewApiToken(transaction.record(action), secret, action.expires_at)


def revoke_token(ledger: Ledger, principal: Principal, token: int, reason: str) -> int:
    """Needs `operate` over all of the token's entities. Returns the revocation's entry."""
    operable, reason = principal.viewer("operate"), validate_reason(reason)
    with admin_transaction(ledger, principal) as transaction:
        found = next((each for each in _unrevoked(transaction.connection) if each.entry == token), None)
        if found is None or not is_within(found.act.entities, operable):
            raise NotFound(f"there is no token {token}, or it is already revoked")
        entry = transaction.record(ApiTokenRevoked(token, found.act.digest, reason))
    update_journal(ledger)
    return entry


def reapply_token_revocations(transaction: AdminTransaction, digests: Container[str]) -> None:
    """Revokes the tokens that a restored backup would revive."""
    for each in _unrevoked(transaction.connection):
        if each.act.digest in digests:
            reason = "It was revoked after the backup was taken."
            transaction.record(ApiTokenRevoked(each.entry, each.act.digest, reason))


def token_principal(
    ledger: Ledger, secret: str, rights_of: Callable[[Grantee], Mapping[Right, Viewer]]
) -> Principal | None:
    """None unless the token is in force. `rights_of` gives what the access file now grants its issuer."""
    digest = api_key_digest(secret)
    with ledger.database.reading() as connection:
        found = next((each for each in _unrevoked(connection) if each.act.digest == digest), None)
    if found is None or ledger.clock.now_ms() >= found.act.expires_at:
        return None
    token = found.act
    limit = Viewer(None if token.entities is None else frozenset(token.entities))
    rights = dict.fromkeys(token.rights, limit)
    if token.grantee is not None:
        held = rights_of(token.grantee)
        common = {right: _common(limit, held[right]) for right in rights if right in held}
        rights = {right: viewer for right, viewer in common.items() if viewer.entities != frozenset()}
    return Principal(token_author(found.author, found.entry), rights)


def is_within(entities: Collection[str] | None, viewer: Viewer) -> bool:
    """Whether the viewer covers every one of a token's entities."""
    return viewer.entities is None or (entities is not None and viewer.entities.issuperset(entities))


def _common(first: Viewer, second: Viewer) -> Viewer:
    if first.entities is None or second.entities is None:
        return second if first.entities is None else first
    return Viewer(first.entities & second.entities)


def _unrevoked(connection: Connection) -> list[IssuedToken]:
    revoked = {each.act.token for each in admin_log.read(connection, ApiTokenRevoked)}
    return [each for each in admin_log.read(connection, ApiTokenIssued) if each.entry not in revoked]
