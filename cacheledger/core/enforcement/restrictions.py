"""The reasons why a segment may be neither reused nor stored."""

from collections.abc import Iterator
from datetime import date

from cacheledger.core.enforcement.ruling import EngineFacts
from cacheledger.core.enforcement.targets import ActiveControls
from cacheledger.core.events import RestrictionCause, SegmentLabels, SegmentRestriction
from cacheledger.core.policy.labelling import LabelledPrompt
from cacheledger.core.policy.model import Policy, find_permission
from cacheledger.core.scopes import Identity, Sensitivity, missing_ids


def find_restrictions(
    policy: Policy, controls: ActiveControls | None, engine: EngineFacts, labelled: LabelledPrompt, day: date
) -> Iterator[SegmentRestriction]:
    """Yields the restrictions from kill switches and labels, in prompt order. Repeats may be left out."""
    identity = labelled.identity
    if identity.entity is None:
        return
    seen: set[object] = set()
    for index, labels in enumerate((*labelled.segments, labelled.output)):
        if labels in seen:
            continue
        if controls and (switch := controls.switch(labels, identity, engine.name, engine.model)):
            yield SegmentRestriction(index, switch.cause, switch.id)
        policy_inputs = (labels.owner, labels.sensitivity, labels.scope, labels.ttl_s)
        if policy_inputs not in seen:
            for cause in _causes(policy, engine, identity, labels, day):
                yield SegmentRestriction(index, cause, owner=labels.owner, sensitivity=labels.sensitivity)
        seen.update((labels, policy_inputs))


def _causes(
    policy: Policy, engine: EngineFacts, identity: Identity, labels: SegmentLabels, day: date
) -> Iterator[RestrictionCause]:
    owner, sensitivity = labels.owner, labels.sensitivity
    if not _may_be_in(policy, owner, policy.engine_place(engine.name), sensitivity, day):
        yield "residency"
    if sensitivity == "secret":
        yield "secret"
    elif labels.scope == "none":
        yield "scope_none"
    elif missing_ids(labels.scope, identity):
        yield "missing_id"
    if labels.ttl_s == 0:
        yield "no_lifetime"
    if not set(engine.tiers).issubset(policy.tiers_for(engine.name, sensitivity)):
        yield "tier"
    if owner and identity.entity and owner != identity.entity and not labels.public:
        shared = find_permission(policy.sharing, owner, identity.entity, sensitivity, day)
        if not shared or not _may_be_in(
            policy, owner, policy.entity_place(identity.entity), sensitivity, day
        ):
            yield "other_owner"


def _may_be_in(
    policy: Policy, owner: str | None, jurisdiction: str | None, level: Sensitivity, day: date
) -> bool:
    if level == "public":
        return True
    home = policy.entity_place(owner)
    if home is None or jurisdiction is None:
        return False
    return (
        home == jurisdiction or find_permission(policy.transfers, home, jurisdiction, level, day) is not None
    )
