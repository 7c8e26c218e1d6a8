"""Measures the controls in an admin transaction, so that an act which would not fit is never recorded."""

from sqlalchemy import Connection, Table, func, select

from cacheledger.core.controls import ControlTarget
from cacheledger.core.controls_size import SHARE_BYTES, ControlsPart, encoded_bytes, require_room
from ledger.services.controls.active import api_keys_to_send, public_prompts_to_send
from ledger.store import tables

_AROUND_TARGET_BYTES = 60
"""The most that a switch or purge takes besides its target."""
_TRIGGERED_SHARE = 0.8


def require_room_for_target(connection: Connection, table: Table, target: ControlTarget) -> None:
    """Call it before adding the switch or purge."""
    require_room(_part(table), _used_bytes(connection, table) + encoded_bytes(target) + _AROUND_TARGET_BYTES)


def require_api_keys_fit(connection: Connection) -> None:
    """Call it after adding a key. The refusal rolls the transaction back."""
    require_room("API keys", encoded_bytes(api_keys_to_send(connection)))


def require_public_prompts_fit(connection: Connection) -> None:
    """Call it after adding an approval. The refusal rolls the transaction back."""
    require_room("public prompts", encoded_bytes(public_prompts_to_send(connection)))


def nearly_full(connection: Connection, table: Table) -> bool:
    """Whether rules should leave the rest of the room to operators."""
    return _used_bytes(connection, table) >= SHARE_BYTES[_part(table)] * _TRIGGERED_SHARE


def _part(table: Table) -> ControlsPart:
    return "purges" if table is tables.purge_targets else "switches"


def _used_bytes(connection: Connection, table: Table) -> int:
    return connection.scalar(select(func.sum(func.length(table.c.target) + _AROUND_TARGET_BYTES))) or 0
