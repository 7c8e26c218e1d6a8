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
    """The fields of an entry that say whose it is, and which parts of the policy its verdict relies on."""

    event: _OutlineEvent
    policy: int = 0
    verdict: _OutlineVerdict | None = None

    @property
    def parties(self) -> tuple[str | None, ...]:
        """The entities whose packs include this entry.

        A hit or a decision concerns only its sender. A reuse of public state concerns only its recipient:
        otherwise, whoever first computed a template would learn of every request that used it.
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
    """The rules that apply to one entity. Other parties to its entries appear by jurisdiction only."""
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
