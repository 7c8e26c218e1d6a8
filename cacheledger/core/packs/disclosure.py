"""What an entity's pack may hold. An event kind or a policy table that is not named here stays out."""

from collections.abc import Collection
from typing import Any

import msgspec

from cacheledger.core.policy.model import Policy

_GROUP_WIDE = (
    "ledger",
    "format",
    "preset",
    "jurisdictions",
    "engines",
    "providers",
    "segments",
    "sensitivities",
    "enforcement",
)


class _OutlineParty(msgspec.Struct, gc=False):
    entity: str | None = None
    owner: str | None = None


class _OutlineEvent(msgspec.Struct, gc=False):
    kind: str
    at: int
    caller: _OutlineParty | None = None
    labels: _OutlineParty | None = None
    consumer: str | None = None
    entity: str | None = None


class _OutlineTransfer(msgspec.Struct, gc=False):
    permission: str | None = None


class _OutlineVerdict(msgspec.Struct, gc=False):
    transfers: tuple[_OutlineTransfer, ...] = ()


class EntryOutline(msgspec.Struct, gc=False):
    """As much of an entry as says whose it is, and what of the policy it rests on."""

    event: _OutlineEvent
    policy: int = 0
    verdict: _OutlineVerdict | None = None

    @property
    def parties(self) -> tuple[str | None, ...]:
        """The entities whose packs hold it. A hit or a decision tells of its sender's own affairs.

        So does a reuse of public state: whoever first computed a template would learn of every request.
        """
        event = self.event
        owner = event.labels.owner if event.labels else None
        match event.kind:
            case "store" | "eviction":
                return (owner,)
            case "reuse":
                return (event.consumer,)
            case "exposure":
                return owner, event.consumer
            case "hit" if event.caller:
                return (event.caller.entity,)
            case "decision":
                return (event.entity,)
        return ()


decode_outline = msgspec.json.Decoder(EntryOutline).decode


def policy_extract(
    policy: Policy, entity: str, parties: Collection[str | None], relied_on: Collection[str | None]
) -> dict[str, Any]:
    """The rules that bear on one entity. Of the other parties to its entries, only where they are."""
    rules: dict[str, Any] = msgspec.to_builtins(policy)
    place = policy.entity_place(entity)
    transfers = [
        each if each.source == place else msgspec.structs.replace(each, basis=None)
        for each in policy.transfers
        if each.source == place or each.id in relied_on
    ]
    entities = {
        name: each if name == entity else {"jurisdiction": each.jurisdiction}
        for name, each in policy.entities.items()
        if name == entity or name in parties
    }
    own = {
        "entities": entities,
        "transfers": transfers,
        "sharing": [each for each in policy.sharing if entity in (each.source, each.target)],
        "exposure_limits": [each for each in policy.exposure_limits if each.entity in (None, entity)],
    }
    return {key: rules[key] for key in _GROUP_WIDE if key in rules} | dict(msgspec.to_builtins(own))
