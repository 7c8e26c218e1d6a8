"""The reason given for an action. A reason about a person or a document is erased together with them."""

import secrets
from collections.abc import Sequence

from msgspec.structs import replace
from sqlalchemy import Connection

from cacheledger.core.sealing import NONCE_BYTES, seal, unseal
from ledger.services.controls.actions import TargetedAction
from ledger.services.transaction import AdminTransaction, validate_reason
from ledger.store import vault


def record_with_reason(transaction: AdminTransaction, action: TargetedAction, reason: str) -> int:
    """Records the action. Its reason is sealed if the target names a person, document or conversation."""
    plaintext = validate_reason(reason).encode(errors="replace")
    handles = action.aim.holders
    if handles or action.aim.conversation:
        keys = vault.keys(transaction.connection, handles)
        action = replace(action, sealed=seal(plaintext, handles, keys, secrets.token_bytes(NONCE_BYTES)))
    else:
        action = replace(action, reason=plaintext.decode())
    return transaction.record(action)


def read_reasons(connection: Connection, actions: Sequence[TargetedAction]) -> list[str | None]:
    """Each action's reason, or None where a person or document that it names has been erased."""
    keys = vault.keys(connection, {handle for action in actions for handle in action.aim.holders})
    reasons = []
    for action in actions:
        plaintext = unseal(action.sealed, action.aim.holders, keys) if action.sealed else None
        reasons.append(plaintext.decode() if plaintext else action.reason)
    return reasons
