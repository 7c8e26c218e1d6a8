"""Judges events under a policy. A verdict depends on its event alone, never on the order of arrival."""

from datetime import date
from typing import Literal

from msgspec.structs import replace

from cacheledger.core.events import DecisionEvent, FrozenValue, Tier
from cacheledger.core.policy.labelling import widest_scope
from cacheledger.core.policy.model import Policy, find_permission
from cacheledger.core.scopes import Scope, Sensitivity, intersect_scopes, scope_allows

FindingCode = Literal[
    "out_of_scope",
    "cross_entity",
    "salt_ignored",
    "residency_stored",
    "residency_served",
    "residency_consumer",
    "residency_uncached",
    "residency_refused",
    "tier_forbidden",
    "widening",
    "credential",
    "writer_unknown",
    "unlabelled",
    "count_mismatch",
    "contract_drift",
    "residency_provider",
    "provider_retention",
    "id_reused",
    "likely_overlap",
]
Certainty = Literal["violation", "unknown"]

EXPLANATIONS: dict[tuple[FindingCode, Certainty], str] = {
    ("out_of_scope", "violation"): "Cached data was served to someone outside those who may reuse it.",
    ("out_of_scope", "unknown"): "A request did not say enough about its sender to check the reuse.",
    ("cross_entity", "violation"): "Cached data was served to another entity, with no permission.",
    ("cross_entity", "unknown"): "The entity of the owner or of the recipient is not known.",
    ("salt_ignored", "violation"): "Two requests that asked to be kept apart shared cached data.",
    ("residency_stored", "violation"): "Data was stored where its owner may not send it.",
    ("residency_stored", "unknown"): "Data was stored, and a jurisdiction is not known.",
    ("residency_served", "violation"): "Data was served where its owner may not send it.",
    ("residency_served", "unknown"): "Data was served, and a jurisdiction is not known.",
    ("residency_consumer", "violation"): "Data was served to a recipient in a forbidden jurisdiction.",
    ("residency_consumer", "unknown"): "Data was served to another entity, and a jurisdiction is not known.",
    ("residency_uncached", "violation"): "Data was served uncached where its owner may not send it.",
    ("residency_uncached", "unknown"): "Data was served uncached, and a jurisdiction is not known.",
    ("residency_refused", "violation"): "A request was refused, as its data may not be on that engine.",
    ("residency_refused", "unknown"): "A request was refused, as a jurisdiction is not known.",
    ("widening", "violation"): "A caller asked for more sharing than it may have, and got none.",
    ("credential", "violation"): "A prompt held what looks like a password or key, which was not cached.",
    ("tier_forbidden", "violation"): "Data was put in memory or storage that its sensitivity rules out.",
    ("writer_unknown", "unknown"): "Cached data was served, and the request that cached it was not seen.",
    ("unlabelled", "unknown"): "A request came with no valid credential, so nobody is known to own it.",
    ("contract_drift", "violation"): "An engine started with settings other than those in the policy.",
    ("contract_drift", "unknown"): "An engine started, and did not report a setting that the policy fixes.",
    ("count_mismatch", "unknown"): "The engine's token counts for this request contradict each other.",
    ("residency_provider", "violation"): "A provider processed data where its owner may not send it.",
    ("residency_provider", "unknown"): "A provider processed data, and a jurisdiction is not known.",
    ("provider_retention", "violation"): "A provider cached a prompt for longer than its data may be kept.",
    ("provider_retention", "unknown"): "The data's lifetime is limited, and the provider's is not known.",
    ("id_reused", "unknown"): "An imported record has the id of another, with other content. Both count.",
    ("likely_overlap", "unknown"): "An imported record resembles one in another file, and may count twice.",
}


class Finding(FrozenValue, frozen=True):
    code: FindingCode
    certainty: Certainty
    outcome: Literal["detected", "prevented"] = "detected"
    part: int | None = None
    """The index of the decision's `unstored` item that the finding is about."""
    place: str | None = None
    """The jurisdiction of that item's owner."""
    fields: tuple[str, ...] = ()
    """The contract fields that the finding is about."""


class Transfer(FrozenValue, frozen=True):
    """Data left its owner's jurisdiction, under the named permission or under none."""

    leg: Literal["engine", "consumer"]
    source: str
    target: str
    permission: str | None = None
    part: int | None = None


class Verdict(FrozenValue, frozen=True):
    findings: tuple[Finding, ...] = ()
    owner_place: str | None = None
    engine_place: str | None = None
    consumer_place: str | None = None
    """The recipient's jurisdiction. The name is part of the stored format."""
    transfers: tuple[Transfer, ...] = ()
    sharing: tuple[str, ...] = ()
    """The permissions between entities that were relied on."""
    sensitivity: Sensitivity | None = None
    """Set for a hosted request, which has no labels of its own."""


def judge_hit(labelled: bool, counts_agree: bool) -> Verdict | None:
    findings: tuple[Finding, ...] = () if labelled else (Finding("unlabelled", "unknown"),)
    if not counts_agree:
        findings += (Finding("count_mismatch", "unknown"),)
    return Verdict(findings) if findings else None


def judge_store(
    policy: Policy, day: date, engine: str, owner: str | None, sensitivity: Sensitivity, tier: Tier = "device"
) -> Verdict | None:
    """Public data may be in any jurisdiction, so it gets a verdict only if policy forbids its tier."""
    misplaced = (
        () if tier in policy.tiers_for(engine, sensitivity) else (Finding("tier_forbidden", "violation"),)
    )
    if sensitivity == "public":
        return Verdict(misplaced) if misplaced else None
    owner_place, engine_place = policy.entity_place(owner), policy.engine_place(engine)
    findings, transfers = judge_residency(
        policy, day, sensitivity, owner_place, engine_place, "residency_stored"
    )
    return Verdict(findings + misplaced, owner_place, engine_place, transfers=transfers)


def judge_decision(policy: Policy, day: date, engine: str, decision: DecisionEvent) -> Verdict | None:
    """Data that was served uncached still reached the engine, so its transfer is detected, not prevented."""
    refused, causes = decision.outcome == "refused", {each.cause for each in decision.restrictions}
    prevented_codes: tuple[FindingCode, ...] = ("widening", "credential")
    findings = [Finding(code, "violation", "prevented") for code in prevented_codes if code in causes]
    if decision.entity is None and refused:
        findings.append(Finding("unlabelled", "unknown", "prevented"))
    transfers: list[Transfer] = []
    engine_place = policy.engine_place(engine)
    code: FindingCode = "residency_refused" if refused else "residency_uncached"
    for part, unstored in enumerate(decision.unstored):
        owner, sensitivity = unstored.owner, unstored.sensitivity
        if owner is not None:  # With no owner, the hit already has the finding `unlabelled`.
            place = policy.entity_place(owner)
            found, moved = judge_residency(policy, day, sensitivity, place, engine_place, code)
            outcome = "prevented" if refused else "detected"
            findings += (replace(each, outcome=outcome, part=part, place=place) for each in found)
            transfers += (replace(each, part=part) for each in moved if not refused)
    if not findings and not transfers:
        return None
    return Verdict(tuple(findings), engine_place=engine_place, transfers=tuple(transfers))


def judge_exposure(
    policy: Policy,
    day: date,
    engine: str,
    owner: str | None,
    sensitivity: Sensitivity,
    scope: Scope,
    writer_known: bool,
    writer_entity: str | None,
    recipient: str | None,
    shared: Scope,
    possible: Scope,
    salts_differ: bool,
) -> Verdict:
    owner_place, engine_place = policy.entity_place(owner), policy.engine_place(engine)
    recipient_place = policy.entity_place(recipient)
    if not writer_known:
        return Verdict((Finding("writer_unknown", "unknown"),), None, engine_place, recipient_place)

    scope = intersect_scopes(scope, widest_scope(policy, sensitivity))
    findings: tuple[Finding, ...] = ()
    sharing: tuple[str, ...] = ()
    if owner is None or writer_entity is None or recipient is None:
        findings = (
            Finding("out_of_scope", "violation") if scope == "none" else Finding("cross_entity", "unknown"),
        )
    else:
        # The state holds the owner's data, and a hit on it also reveals what the writer sent.
        sharing_entities = sorted({owner, writer_entity} - {recipient})
        permissions = [
            find_permission(policy.sharing, each, recipient, sensitivity, day) for each in sharing_entities
        ]
        sharing = tuple(each.id for each in permissions if each)
        if len(sharing) < len(sharing_entities):
            findings = (Finding("cross_entity", "violation"),)
        elif not scope_allows(scope, intersect_scopes(shared, "entity")):
            certain = not scope_allows(scope, intersect_scopes(possible, "entity"))
            findings = (Finding("out_of_scope", "violation" if certain else "unknown"),)
    if salts_differ:
        findings += (Finding("salt_ignored", "violation"),)

    transfers: tuple[Transfer, ...] = ()
    if sensitivity != "public":
        legs: list[tuple[str | None, FindingCode]] = [(engine_place, "residency_served")]
        if recipient != owner:
            legs.append((recipient_place, "residency_consumer"))
        for place, code in legs:
            found, moved = judge_residency(policy, day, sensitivity, owner_place, place, code)
            findings += found
            transfers += moved
    return Verdict(findings, owner_place, engine_place, recipient_place, transfers, sharing)


def judge_residency(
    policy: Policy,
    day: date,
    sensitivity: Sensitivity,
    source: str | None,
    target: str | None,
    code: FindingCode,
) -> tuple[tuple[Finding, ...], tuple[Transfer, ...]]:
    if source is None or target is None:
        return (Finding(code, "unknown"),), ()
    if source == target:
        return (), ()
    permission = find_permission(policy.transfers, source, target, sensitivity, day)
    leg: Literal["engine", "consumer"] = "consumer" if code == "residency_consumer" else "engine"
    transfer = Transfer(leg, source, target, permission.id if permission else None)
    return (() if permission else (Finding(code, "violation"),)), (transfer,)
