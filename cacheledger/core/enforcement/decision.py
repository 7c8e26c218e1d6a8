"""The decision, made once for each request. It reads no clock and draws no random number."""

from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import chain

from msgspec.structs import replace

from cacheledger.core.enforcement.forks import find_forks, salt_from_digest
from cacheledger.core.enforcement.restrictions import find_restrictions
from cacheledger.core.enforcement.ruling import DecisionInput, DecisionResult, EngineFacts, Ruling
from cacheledger.core.enforcement.targets import ActiveControls
from cacheledger.core.events import RestrictionCause, SegmentLabels, SegmentRestriction, UnstoredTokens
from cacheledger.core.keys import Key
from cacheledger.core.policy.labelling import LabelledPrompt
from cacheledger.core.policy.model import Policy, PolicyVersion
from cacheledger.core.probes import PROBE_AGENT
from cacheledger.core.times import to_datetime


def decide(
    request: DecisionInput,
    policy_version: PolicyVersion,
    controls: ActiveControls | None,
    engine: EngineFacts,
    *,
    now: int,
    nonce: bytes | str,
    key: Key,
) -> DecisionResult:
    """Decides where the request's cache key forks and how much of it is cached, or refuses it.

    `controls` is None if the engine has none, or they are stale. `nonce` must never repeat. Reuse and storing
    end at the first restriction. Permissions between entities never widen a scope.
    """
    policy = policy_version.policy
    credentials = (request.credentials or {}) if policy.enforcement.detect_credentials else {}
    request = request._replace(labelled=_mark_credentials_secret(request.labelled, credentials))
    reuse_key = _reuse_key(policy, request.reuse_key or {})
    causes = _restrictions(request, credentials, policy, controls, engine, now)
    restrictions = _first_of_each_cause(chain(causes, _cold_slice(policy, request.labelled, nonce, key)))
    refusal = _refusal(policy, restrictions)
    segments = len(request.lengths) + 1
    kept = 0 if refusal else restrictions[0].segment if restrictions else segments

    found = list(find_forks(request, kept, reuse_key, controls, engine, now, key)) if controls else []
    salts = {position: salt for _, position, salt in found}
    limit = None if kept == segments else sum(request.lengths[:kept])
    if limit is not None:
        salts[limit] = salt_from_digest(key.digest("alone", nonce))
    ruling = Ruling(
        "refused" if refusal else "cached" if limit is None else "partly_cached" if limit else "uncached",
        tuple(salts),
        tuple(salts.values()),
        limit,
        refusal,
        tuple(fork for fork, _, _ in found),
        restrictions,
        _unstored(request, kept),
        policy_version.version,
        controls.version if controls else None,
        unconfirmed_since=controls.unconfirmed_since if controls else None,
    )
    return DecisionResult(ruling, request.labelled, reuse_key or None)


def isolated_ruling(cause: RestrictionCause, nonce: bytes | str, key: Key) -> Ruling:
    """For a request that could not be decided: it reuses nothing and stores nothing."""
    return Ruling(
        "uncached",
        (0,),
        (salt_from_digest(key.digest("alone", nonce)),),
        0,
        restrictions=(SegmentRestriction(0, cause),),
    )


def _mark_credentials_secret(labelled: LabelledPrompt, credentials: Mapping[int, str]) -> LabelledPrompt:
    if not credentials:
        return labelled

    def secret(labels: SegmentLabels) -> SegmentLabels:
        return replace(
            labels, scope="none", sensitivity="secret", person=labelled.caller.person, missing_ids=()
        )

    first = min(credentials)
    segments = (*labelled.segments[:first], *map(secret, labelled.segments[first:]))
    return labelled._replace(segments=segments, output=secret(labelled.output))


def _reuse_key(policy: Policy, asked: Mapping[str, str]) -> dict[str, str]:
    parts = dict(asked)
    if not policy.enforcement.reuse_key_sampling:
        parts.pop("sampling", None)
    if policy.enforcement.safety_version:
        parts["safety"] = policy.enforcement.safety_version
    return parts


def _restrictions(
    request: DecisionInput,
    credentials: Mapping[int, str],
    policy: Policy,
    controls: ActiveControls | None,
    engine: EngineFacts,
    now: int,
) -> Iterator[SegmentRestriction]:
    labelled, day = request.labelled, to_datetime(now).date()
    if labelled.caller.entity is None:
        yield SegmentRestriction(0, "no_context")
    if labelled.widening_refused or request.tampered:
        yield SegmentRestriction(0, "widening")
    if controls is None:
        yield SegmentRestriction(0, "stale_controls")
    first = min(credentials, default=len(labelled.segments) + 1)
    if credentials:
        yield SegmentRestriction(first, "credential", rule=credentials[first])
    for each in find_restrictions(policy, controls, engine, labelled, day):
        if each.cause != "secret" or each.segment < first:
            yield each


def _cold_slice(
    policy: Policy, labelled: LabelledPrompt, nonce: bytes | str, key: Key
) -> Iterator[SegmentRestriction]:
    """Samples the requests that are served uncached. All requests of one turn get the same result."""
    share, identity = policy.enforcement.cold_share, labelled.identity
    if share and identity.entity and labelled.caller.agent != PROBE_AGENT:
        unit = (
            (identity.entity, identity.conversation, identity.turn)
            if identity.conversation and identity.turn
            else nonce
        )
        if int.from_bytes(key.digest("cold", policy.enforcement.cold_seed, unit, size=4)) < share * 2**32:
            yield SegmentRestriction(0, "cold_slice")


def _first_of_each_cause(restrictions: Iterator[SegmentRestriction]) -> tuple[SegmentRestriction, ...]:
    """The first of each cause, in the prompt's order."""
    first: dict[RestrictionCause, SegmentRestriction] = {}
    for each in sorted(restrictions, key=lambda each: each.segment):
        first.setdefault(each.cause, each)
    return tuple(first.values())


def _refusal(policy: Policy, restrictions: tuple[SegmentRestriction, ...]) -> str | None:
    """Returns the reason to refuse, if any. A policy with no jurisdictions skips the residency check."""
    for each in restrictions:
        if each.cause == "no_context" and policy.enforcement.unlabelled == "refuse":
            return "policy refuses a request that has no valid credential"
        if each.cause == "residency" and policy.enforcement.residency == "refuse" and policy.jurisdictions:
            if each.owner not in policy.entities:
                return f"the policy does not list the entity {each.owner!r}; add it under [entities]"
            if policy.entity_place(each.owner) is None:
                return f"the policy gives the entity {each.owner!r} no jurisdiction"
            return f"policy does not let {each.sensitivity} data of {each.owner} be on this engine"
    return None


def _unstored(request: DecisionInput, kept: int) -> tuple[UnstoredTokens, ...]:
    labelled = request.labelled
    tokens: Counter[UnstoredTokens] = Counter()
    rest = zip((*labelled.segments, labelled.output)[kept:], (*request.lengths, 0)[kept:], strict=True)
    for labels, length in rest:
        if labels.sensitivity != "public":
            tokens[UnstoredTokens(labels.owner, labels.sensitivity)] += length
    return tuple(replace(each, tokens=count) for each, count in tokens.items())
