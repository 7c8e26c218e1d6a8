"""Keeps the controls within one Kafka message.

Each part has a share of its own, so API keys can never use up the room for a kill switch. What the shares
leave free is for the purges that are never refused.
"""

from collections.abc import Sequence
from typing import Literal

import msgspec

from cacheledger.core.controls import MAX_CONTROLS_BYTES, ControlTarget, PolicyText, Purge
from cacheledger.core.entries import PolicyApplied
from cacheledger.core.errors import BadInput

ControlsPart = Literal["policies", "switches", "purges", "API keys", "public prompts"]

SHARE_BYTES: dict[ControlsPart, int] = {
    "policies": 2048 * 1024,
    "switches": 1280 * 1024,
    "purges": 1280 * 1024,
    "API keys": 2048 * 1024,
    "public prompts": 512 * 1024,
}
_ENVELOPE_BYTES = 4096
HEADROOM_BYTES = MAX_CONTROLS_BYTES - sum(SHARE_BYTES.values()) - _ENVELOPE_BYTES
_REMEDIES: dict[ControlsPart, str] = {
    "policies": "shorten it, or wait until an earlier version takes effect",
    "switches": "end one first",
    "purges": "wait for one to finish, or abandon one",
    "API keys": "revoke one first",
    "public prompts": "remove one first",
}


class ControlsFull(BadInput):
    """The act would make the controls too large to reach the engines."""


def encoded_bytes(value: object) -> int:
    return len(msgspec.json.encode(value))


def require_room(part: ControlsPart, size_bytes: int) -> None:
    """`size_bytes` is the size that the part would have after the act."""
    if size_bytes > SHARE_BYTES[part]:
        name = "pauses" if part == "switches" else part
        raise ControlsFull(
            f"the {name} sent to engines would take {size_bytes:,} bytes, "
            f"and the limit is {SHARE_BYTES[part]:,}; {_REMEDIES[part]}"
        )


def policies_to_send(applied: Sequence[PolicyApplied], now: int) -> tuple[PolicyText, ...]:
    """The version in force, and those that take effect later."""
    in_force = max((each.version for each in applied if each.effective <= now), default=0)
    return tuple(
        PolicyText(each.version, each.text_for_engines) for each in applied if each.version >= in_force
    )


def fit_purges(purges: Sequence[Purge]) -> tuple[Purge, ...]:
    """If the purges outgrow the headroom too, the largest are sent as flushes, which cover any target.

    A purge of their entity would not do: it spares public segments, and a purge of a document does not.
    """
    fitted = list(purges)
    excess = encoded_bytes(fitted) - SHARE_BYTES["purges"] - HEADROOM_BYTES
    if excess > 0:
        for index, purge in sorted(enumerate(purges), key=lambda each: -encoded_bytes(each[1])):
            fitted[index] = Purge(purge.id, ControlTarget(), flush=True)
            excess -= encoded_bytes(purge) - encoded_bytes(fitted[index])
            if excess <= 0:
                break
    return tuple(fitted)
