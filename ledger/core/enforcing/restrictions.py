"""The reasons why a segment may be neither reused nor stored."""

from collections.abc import Iterator
from datetime import date

from ledger.core.enforcing.ruling import EngineFacts
from ledger.core.enforcing.targets import InForce
from ledger.core.events import Labels, Restricted, Restriction
from ledger.core.policy.labelling import Labelled
from ledger.core.policy.model import Policy, permission_for
from ledger.core.scopes import Identity, Sensitivity, ids_of


def restrict(
    policy: Policy, controls: InForce | None, engine: EngineFacts, labelled: Labelled, day: date
) -> Iterator[Restricted]:
    """What the switches and the segments' labels hold against them, in order. Repeats may be left out."""
    identity = labelled.identity
    if identity.entity is None:
        return
    seen: set[object] = set()
    for index, labels in enumerate((*labelled.segments, labelled.output)):
        if labels in seen:
            continue
        if controls and (switch := controls.switch(labels, identity, engine.name, engine.model)):
            yield Restricted(index, switch.cause, switch.id)
        standing = (labels.owner, labels.sensitivity, labels.scope, labels.ttl_s)
        if standing not in seen:
            for cause in _causes(policy, engine, identity, labels, day):
                yield Restricted(index, cause, owner=labels.owner, sensitivity=labels.sensitivity)
        seen.update((labels, standing))


def _causes(
    policy: Policy, engine: EngineFacts, identity: Identity, labels: Labels, day: date
) -> Iterator[Restriction]:
    owner, sensitivity = labels.owner, labels.sensitivity
    if not _may_go(policy, owner, policy.engine_place(engine.name), sensitivity, day):
        yield "residency"
    if sensitivity == "secret":
        yield "secret"
    elif labels.scope == "none":
        yield "scope_none"
    elif any(getattr(identity, name) is None for name in ids_of(labels.scope)):
        # No other id can stand in: sharing a conversation does not show that the user is the same.
        yield "missing_id"
    if labels.ttl_s == 0:
        yield "no_lifetime"
    if not set(engine.tiers).issubset(policy.tiers_for(engine.name, sensitivity)):
        yield "tier"
    if owner and identity.entity and owner != identity.entity and not labels.public:
        shared = permission_for(policy.sharing, owner, identity.entity, sensitivity, day)
        if not shared or not _may_go(policy, owner, policy.entity_place(identity.entity), sensitivity, day):
            yield "other_owner"


def _may_go(policy: Policy, owner: str | None, place: str | None, level: Sensitivity, day: date) -> bool:
    if level == "public":
        return True
    home = policy.entity_place(owner)
    if home is None or place is None:
        return False
    return home == place or permission_for(policy.transfers, home, place, level, day) is not None
