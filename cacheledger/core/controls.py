"""The signed controls that the ledger sends to engines: the policy, kill switches and purges.

Two kinds of record are sent, and each replaces the last of its kind: the controls, and a heartbeat that names
the current version. Engines can verify them but not sign them. An engine that has no recent confirmation of
its version stops sharing cached state, after any grace period that the policy gives.
"""

from collections.abc import Mapping
from typing import Annotated, Literal, TypeVar

import msgspec
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from msgspec import Meta, Struct

from cacheledger.core.errors import BadInput
from cacheledger.core.events import Count, FrozenValue, Instant, Name, SegmentType
from cacheledger.core.keys import Key

MAX_CONTROLS = 5000
"""The most kill switches, and the most purges, that can be active at once."""
MAX_API_KEYS = 10_000
MAX_PUBLIC_PROMPTS = 1000
MAX_MESSAGE_BYTES = 8 * 1024 * 1024
"""Where managed brokers, such as Amazon MSK Serverless, cap a message."""
MAX_CONTROLS_BYTES = MAX_MESSAGE_BYTES - 16 * 1024
CONTROLS_HEARTBEAT_MS = 5000

ControlsStatus = Literal["fresh", "grace", "stale"]
"""Recently confirmed; unconfirmed, but still used in the policy's grace period; or not usable."""


class ControlTarget(FrozenValue, frozen=True):
    """Matches the segments that have all the given values, or every segment if none is given.

    `project` belongs to `entity`. People, conversations and documents are given as pseudonyms, one for each
    pseudonym key.
    """

    engine: Name | None = None
    model: Name | None = None
    entity: Name | None = None
    """The segment's owner or the caller's entity."""
    project: Name | None = None
    type: SegmentType | None = None
    people: tuple[Name, ...] = ()
    """The user or a data subject."""
    conversations: tuple[Name, ...] = ()
    documents: tuple[Name, ...] = ()


class KillSwitch(FrozenValue, frozen=True):
    """Pauses reuse: from the first segment that it matches onwards, nothing is reused or stored."""

    id: Count
    """The index in the admin log of the action that created it, as for every control."""
    target: ControlTarget
    cause: Literal["kill_switch", "exposure_limit"] = "kill_switch"


class Purge(FrozenValue, frozen=True):
    """Makes matching cached state unreachable at once, and then evicts it. Later requests are cached anew."""

    id: Count
    target: ControlTarget
    flush: bool = False
    """Empty the whole cache of each engine that the target names."""


class PolicyText(FrozenValue, frozen=True):
    version: Count
    text: str


class ApiKey(FrozenValue, frozen=True):
    """An API key that has not been revoked. It belongs to an entity or to a gateway."""

    id: Count
    digest: Name
    entity: Name | None = None
    project: Name | None = None
    gateway: Name | None = None


class PublicPrompt(FrozenValue, frozen=True):
    """An approved text or tool set, which every entity may share. See `cacheledger.core.public_prompts`."""

    id: Count
    name: Name
    digest: Name
    length: Count
    """The characters of a text, not counting white space, or the number of tools."""
    tools: bool = False


class Controls(
    Struct, frozen=True, tag="controls.v1", tag_field="kind", forbid_unknown_fields=True, omit_defaults=True
):
    """An empty field is left out, so an older engine reads the controls until a newer feature is used."""

    ledger: Name
    version: Count
    """It increases with every change, and an engine never goes back to a lower one."""
    issued_at: Instant
    policies: tuple[PolicyText, ...] = ()
    """The version in force, and those that take effect later."""
    switches: Annotated[tuple[KillSwitch, ...], Meta(max_length=MAX_CONTROLS)] = ()
    purges: Annotated[tuple[Purge, ...], Meta(max_length=MAX_CONTROLS)] = ()
    """Each stays until every engine has reported it evicted."""
    api_keys: Annotated[tuple[ApiKey, ...], Meta(max_length=MAX_API_KEYS)] = ()
    public_prompts: Annotated[tuple[PublicPrompt, ...], Meta(max_length=MAX_PUBLIC_PROMPTS)] = ()


class ControlsHeartbeat(
    Struct, frozen=True, tag="heartbeat.v1", tag_field="kind", forbid_unknown_fields=True
):
    ledger: Name
    version: Count
    issued_at: Instant


ControlMessageT = TypeVar("ControlMessageT", Controls, ControlsHeartbeat)


def sign_controls(message: Controls | ControlsHeartbeat, key: Key) -> bytes:
    """Returns a line with the key's name and an Ed25519 signature in hex, followed by the signed JSON."""
    body = msgspec.json.encode(message)
    return f"{key.name} {key.signer().sign(body).hex()}\n".encode() + body


def verify_controls(
    data: bytes, kind: type[ControlMessageT], verifiers: Mapping[str, bytes]
) -> ControlMessageT:
    head, _, body = data.partition(b"\n")
    try:
        name, signature = head.decode().split(" ")
        Ed25519PublicKey.from_public_bytes(verifiers[name]).verify(bytes.fromhex(signature), body)
    except (ValueError, KeyError, InvalidSignature):
        raise BadInput("the controls are not signed by a control key that this engine knows") from None
    try:
        return msgspec.json.decode(body, type=kind)
    except msgspec.DecodeError:
        raise BadInput("the controls are in a format that this version does not read") from None
