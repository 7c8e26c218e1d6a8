"""Judges a request that a hosted provider served."""

from datetime import date

from cacheledger.core.policy.labelling import label_hosted_request
from cacheledger.core.policy.model import Policy, ProviderPolicy
from cacheledger.core.policy.verdicts import Finding, Verdict, judge_residency


def judge_hosted(
    policy: Policy,
    day: date,
    provider: str,
    region: str | None,
    retention_s: int | None,
    entity: str,
    project: str | None,
) -> Verdict:
    """`region` and `retention_s` come from the usage record. The policy supplies those that it lacks."""
    labels, declared = (
        label_hosted_request(policy, entity, project),
        policy.providers.get(provider) or ProviderPolicy(),
    )
    regions = {name.lower(): provider_place for name, provider_place in declared.regions.items()}
    owner_place = policy.entity_place(entity)
    provider_place = declared.jurisdiction if region is None else regions.get(region)
    findings, transfers = (
        ((), ())
        if labels.sensitivity == "public"
        else judge_residency(
            policy, day, labels.sensitivity, owner_place, provider_place, "residency_provider"
        )
    )
    longest_s = 0 if labels.scope == "none" else labels.ttl_s
    if longest_s is not None and retention_s != 0:
        kept_s = max((each for each in (retention_s, declared.retention_s) if each is not None), default=None)
        if kept_s is None or kept_s > longest_s:
            findings += (Finding("provider_retention", "unknown" if kept_s is None else "violation"),)
    return Verdict(findings, owner_place, provider_place, transfers=transfers, sensitivity=labels.sensitivity)
