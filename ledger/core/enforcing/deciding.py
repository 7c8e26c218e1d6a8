"""The decision, made once for each request. It reads no clock and draws no random number."""

from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import chain

from msgspec.structs import replace

from ledger.core.enforcing.forks import find_forks, salt_of
from ledger.core.enforcing.restrictions import restrict
from ledger.core.enforcing.ruling import Decided, EngineFacts, Question, Ruling
from ledger.core.enforcing.targets import InForce
from ledger.core.events import Labels, Restricted, Restriction, Unstored
from ledger.core.keys import Key
from ledger.core.policy.labelling import Labelled
from ledger.core.policy.model import Policy, PolicyVersion
from ledger.core.probes import PROBE_AGENT
from ledger.core.times import to_datetime


def decide(
    question: Question,
    in_force: PolicyVersion,
    controls: InForce | None,
    engine: EngineFacts,
    *,
    now: int,
    nonce: bytes | str,
    key: Key,
) -> Decided:
    """`controls` is None where the engine has none, or they are stale. `nonce` must never repeat.

    The first restriction ends reuse and storing. Permissions between entities widen nothing.
    """
    policy = in_force.policy
    credentials = (question.credentials or {}) if policy.enforcement.detect_credentials else {}
    question = question._replace(labelled=_raised(question.labelled, credentials))
    reuse_key = _reuse_key(policy, question.reuse_key or {})
    causes = _restrictions(question, credentials, policy, controls, engine, now)
    restrictions = _distinct(chain(causes, _cold_slice(policy, question.labelled, nonce, key)))
    refusal = _refusal(policy, restrictions)
    segments = len(question.lengths) + 1
    kept = 0 if refusal else restrictions[0].segment if restrictions else segments

    found = list(find_forks(question, kept, reuse_key, controls, engine, now, key)) if controls else []
    salts = {position: salt for _, position, salt in found}
    limit = None if kept == segments else sum(question.lengths[:kept])
    if limit is not None:
        salts[limit] = salt_of(key.digest("alone", nonce))
    ruling = Ruling(
        "refused" if refusal else "cached" if limit is None else "partly_cached" if limit else "uncached",
        tuple(salts),
        tuple(salts.values()),
        limit,
        refusal,
        tuple(fork for fork, _, _ in found),
        restrictions,
        _unstored(question, kept),
        in_force.version,
        controls.version if controls else None,
    )
    return Decided(ruling, question.labelled, reuse_key or None)


def isolate(cause: Restriction, nonce: bytes | str, key: Key) -> Ruling:
    """For a request that could not be decided: it reuses nothing and stores nothing."""
    return Ruling(
        "uncached", (0,), (salt_of(key.digest("alone", nonce)),), 0, restrictions=(Restricted(0, cause),)
    )


def _raised(labelled: Labelled, credentials: Mapping[int, str]) -> Labelled:
    if not credentials:
        return labelled

    def secret(labels: Labels) -> Labels:
        return replace(labels, scope="none", sensitivity="secret", person=labelled.caller.person)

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
    question: Question,
    credentials: Mapping[int, str],
    policy: Policy,
    controls: InForce | None,
    engine: EngineFacts,
    now: int,
) -> Iterator[Restricted]:
    labelled, day = question.labelled, to_datetime(now).date()
    if labelled.caller.entity is None:
        yield Restricted(0, "no_context")
    if labelled.widening_refused or question.tampered:
        yield Restricted(0, "widening")
    if controls is None:
        yield Restricted(0, "stale_controls")
    first = min(credentials, default=len(labelled.segments) + 1)
    if credentials:
        yield Restricted(first, "credential", rule=credentials[first])
    for each in restrict(policy, controls, engine, labelled, day):
        if each.cause != "secret" or each.segment < first:
            yield each


def _cold_slice(policy: Policy, labelled: Labelled, nonce: bytes | str, key: Key) -> Iterator[Restricted]:
    """The seed puts a whole turn in one arm. A request that names no turn is drawn by itself."""
    share, who = policy.enforcement.cold_share, labelled.identity
    if share and who.entity and labelled.caller.agent != PROBE_AGENT:
        unit = (who.entity, who.conversation, who.turn) if who.conversation and who.turn else nonce
        if int.from_bytes(key.digest("cold", policy.enforcement.cold_seed, unit, size=4)) < share * 2**32:
            yield Restricted(0, "cold_slice")


def _distinct(restrictions: Iterator[Restricted]) -> tuple[Restricted, ...]:
    """The first of each cause, in the prompt's order."""
    first: dict[Restriction, Restricted] = {}
    for each in sorted(restrictions, key=lambda each: each.segment):
        first.setdefault(each.cause, each)
    return tuple(first.values())


def _refusal(policy: Policy, restrictions: tuple[Restricted, ...]) -> str | None:
    """A policy that names no jurisdiction, as before the first has arrived, refuses nothing."""
    for each in restrictions:
        if each.cause == "no_context" and policy.enforcement.unlabelled == "refuse":
            return "policy refuses a request that has no valid context"
        if each.cause == "residency" and policy.enforcement.residency == "refuse" and policy.jurisdictions:
            return f"policy does not let {each.sensitivity} data of {each.owner} be on this engine"
    return None


def _unstored(question: Question, kept: int) -> tuple[Unstored, ...]:
    labelled = question.labelled
    tokens: Counter[Unstored] = Counter()
    rest = zip((*labelled.segments, labelled.output)[kept:], (*question.lengths, 0)[kept:], strict=True)
    for labels, length in rest:
        if labels.sensitivity != "public":
            tokens[Unstored(labels.owner, labels.sensitivity)] += length
    return tuple(replace(each, tokens=count) for each, count in tokens.items())
