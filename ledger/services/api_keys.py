"""API keys: the services that create and revoke them. Only a key's digest is recorded."""

import secrets
from collections.abc import Container
from typing import NamedTuple

from sqlalchemy import Connection

from cacheledger.core.api_keys import KEY_BYTES, KEY_PREFIX, api_key_digest, format_api_key
from cacheledger.core.controls import MAX_API_KEYS
from cacheledger.core.errors import BadInput, NotFound
from cacheledger.core.policy.model import Policy
from ledger.access import Principal
from ledger.ledger import Ledger
from ledger.services.controls.actions import ApiKeyCreated, ApiKeyRevoked, LoggedTarget
from ledger.services.controls.active import active_api_keys
from ledger.services.controls.publisher import ControlResult, try_to_publish
from ledger.services.controls.reasons import record_with_reason
from ledger.services.controls.resolver import identify_target
from ledger.services.controls.size import require_api_keys_fit
from ledger.services.controls.targets import TargetSelection
from ledger.services.journal import update_journal
from ledger.services.transaction import MAX_NAME_LENGTH, AdminTransaction, admin_transaction, is_valid_name
from ledger.store import admin_log
from ledger.store.admin_log import RecordedAction


class ApiKeyRequest(NamedTuple):
    entity: str | None = None
    project: str | None = None
    gateway: str | None = None
    name: str | None = None


class NewApiKey(NamedTuple):
    entry: int
    """The key's id."""
    key: str
    """It is stored nowhere, so it cannot be shown again."""
    warning: str | None
    """What the policy lacks for this key to be of use."""
    publish_error: str | None


def check_api_key(
    ledger: Ledger, principal: Principal, request: ApiKeyRequest, *, exact: bool = False
) -> tuple[ApiKeyRequest, str | None]:
    """Returns the request with ids for names, and what the policy lacks for the key to be of use."""
    entity, project, gateway, name = (_clean(*each) for each in request._asdict().items())
    if (entity is None) == (gateway is None):
        raise BadInput("a key belongs to an entity or to a gateway; give one of the two")
    if gateway and project:
        raise BadInput("a gateway's key has no project; the policy maps its headers to projects")
    selection = TargetSelection(entity=entity, project=project)
    named = identify_target(ledger, principal, principal.viewer("operate"), selection, exact=exact).selection
    policy = ledger.policies().at(ledger.clock.now_ms()).policy
    warning = _policy_warning(policy, named.entity, gateway)
    return ApiKeyRequest(named.entity, named.project, gateway, name), warning


def create_api_key(
    ledger: Ledger,
    principal: Principal,
    *,
    entity: str | None = None,
    project: str | None = None,
    gateway: str | None = None,
    name: str | None = None,
    exact: bool = False,
) -> NewApiKey:
    """Creates a key for an entity's application, or for a gateway, which may speak for any entity."""
    request, warning = check_api_key(
        ledger, principal, ApiKeyRequest(entity, project, gateway, name), exact=exact
    )
    entity, project, gateway, name = request
    key = format_api_key(secrets.token_bytes(KEY_BYTES))
    target = LoggedTarget(entity=entity, project=project)
    with admin_transaction(ledger, principal) as transaction:
        if _count_active(transaction.connection) >= MAX_API_KEYS:
            raise BadInput(f"{MAX_API_KEYS:,} API keys are active, which is the limit; revoke one first")
        entry = transaction.record(
            ApiKeyCreated(aim=target, digest=api_key_digest(key), gateway=gateway, name=name)
        )
        require_api_keys_fit(transaction.connection)
    return NewApiKey(entry, key, warning, try_to_publish(ledger))


def revocable_api_keys(ledger: Ledger, principal: Principal) -> dict[int, ApiKeyRequest]:
    """The active keys that the principal may revoke, by id, newest first."""
    with ledger.database.reading() as connection:
        return {
            entry: ApiKeyRequest(key.aim.entity, key.aim.project, key.gateway, key.name)
            for entry, _, _, key in reversed(active_api_keys(connection))
            if principal.has_right("operate", key.aim.entity)
        }


def revoke_api_key(ledger: Ledger, principal: Principal, id_or_key: str, reason: str) -> ControlResult:
    """Takes a key's id, or the key itself. The result's entry is the revocation."""
    operable = principal.viewer("operate")
    given = id_or_key.strip()
    digest = api_key_digest(given) if given.startswith(KEY_PREFIX) else None
    with admin_transaction(ledger, principal) as transaction:
        active = active_api_keys(transaction.connection)
        found = next((each for each in active if str(each.entry) == given or each.act.digest == digest), None)
        if found is None:  # The message does not quote what was given, which may be a secret.
            raise NotFound("that is not an active API key, or the id of one")
        operable.check(found.act.aim.entity)
        entry = _revoke(transaction, found, reason)
    publish_error = try_to_publish(ledger)
    update_journal(ledger)
    return ControlResult(entry, publish_error)


def reapply_revocations(transaction: AdminTransaction, digests: Container[str]) -> int:
    """Revokes the keys that a restored backup would revive, and returns how many there were."""
    revived = [each for each in active_api_keys(transaction.connection) if each.act.digest in digests]
    for each in revived:
        _revoke(transaction, each, "It was revoked after the backup was taken.")
    return len(revived)


def _revoke(transaction: AdminTransaction, key: RecordedAction[ApiKeyCreated], reason: str) -> int:
    action = ApiKeyRevoked(aim=key.act.aim, key=key.entry, digest=key.act.digest, gateway=key.act.gateway)
    return record_with_reason(transaction, action, reason)


def _count_active(connection: Connection) -> int:
    return admin_log.count(connection, ApiKeyCreated) - admin_log.count(connection, ApiKeyRevoked)


def _clean(what: str, value: str | None) -> str | None:
    if value is not None and not is_valid_name(value):
        raise BadInput(f"give the {what} in 1 to {MAX_NAME_LENGTH} printable characters")
    return value and value.strip()


def _policy_warning(policy: Policy, entity: str | None, gateway: str | None) -> str | None:
    if gateway and gateway not in policy.gateways:
        return f"the policy in force has no [gateways.{gateway}], so this key's requests will be unlabelled"
    if entity and entity not in policy.entities:
        return (
            f"the policy in force does not list the entity {entity!r}; until it does, "
            "an enforcing engine refuses this key's requests or serves them uncached"
        )
    return None
