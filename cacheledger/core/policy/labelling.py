"""Computes the effective labels of each span of a prompt, from the policy and the request's own labels."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from cacheledger.core.application_records import ApplicationRecords
from cacheledger.core.context import Context, Label
from cacheledger.core.errors import BadInput
from cacheledger.core.events import MAX_SUBJECTS, Caller, SegmentLabels, SegmentType
from cacheledger.core.keys import Key, PseudonymKind, pseudonym
from cacheledger.core.policy.model import Policy, SegmentRule
from cacheledger.core.policy.presets import PRESETS
from cacheledger.core.scopes import (
    Identity,
    IdName,
    Scope,
    Sensitivity,
    higher_sensitivity,
    intersect_scopes,
    missing_ids,
    nearest_scope,
    required_ids,
    scope_allows,
)


class Span(NamedTuple):
    """A part of a prompt as the engine found it: the type that its role implies, and the labels on it."""

    type: SegmentType
    signed: Sequence[Label] = ()
    """The labels from the context. A later label overrides an earlier one."""
    unsigned: Sequence[Label] = ()
    approved: bool = False
    """It is part of an approved public prompt, so it is public unless a label narrows it."""


class LabelledPrompt(NamedTuple):
    """A request's labels, with every external id replaced by its pseudonym."""

    caller: Caller
    identity: Identity
    segments: tuple[SegmentLabels, ...]
    versions: tuple[str | None, ...]
    output: SegmentLabels
    widening_refused: bool
    """The caller's own labels asked for more sharing than is allowed, and that part was ignored."""
    records: ApplicationRecords = ()


class _SpanLabels(NamedTuple):
    type: SegmentType
    scope: Scope
    sensitivity: Sensitivity
    ttl_s: int | None
    owner: str | None


def label_prompt(
    policy: Policy,
    context: Context | None,
    spans: Iterable[Span],
    key: Key,
    api_key: str | None = None,
    *,
    per_user_conversations: bool = False,
) -> LabelledPrompt:
    """Along the prompt, scope narrows, sensitivity rises and lifetime shortens. The output inherits all.

    With `per_user_conversations`, a scope that needs the conversation also needs the user, if there is one.
    """
    entity = context.entity if context else None

    def optional_pseudonym(kind: PseudonymKind, owner: str | None, outside_id: str | None) -> str | None:
        return None if outside_id is None else pseudonym(key, kind, owner, outside_id)

    caller, identity = Caller(), Identity()
    if context:
        person = optional_pseudonym("person", entity, context.user)
        caller = Caller(entity, context.project, context.agent, context.population, person, api_key)
        conversation = optional_pseudonym("conversation", entity, context.conversation)
        turn = optional_pseudonym("turn", entity, context.turn)
        identity = Identity(entity, context.project, person, conversation, turn, api_key)

    declared: Scope = "public"
    widest: Scope = "public"
    sensitivity: Sensitivity = "public"
    ttl_s: int | None = None
    segments, versions, widening_refused = [], [], False
    resolved: dict[tuple[Scope, Scope], tuple[Scope, tuple[IdName, ...]]] = {}
    for span in (*spans, Span("output")):
        granted = _granted_labels(policy, context, span)
        own, refused = _apply_unsigned_labels(policy, context, granted, span.unsigned)
        widening_refused |= refused
        sensitivity = higher_sensitivity(sensitivity, own.sensitivity)
        widest = intersect_scopes(widest, widest_scope(policy, sensitivity))
        declared = intersect_scopes(intersect_scopes(declared, own.scope), widest)
        if per_user_conversations and identity.user and "conversation" in required_ids(declared):
            declared = intersect_scopes(declared, "user")
        if (declared, widest) not in resolved:
            resolved[declared, widest] = _resolve_missing_ids(policy, declared, widest, identity)
        scope, missing = resolved[declared, widest]
        if per_user_conversations and identity.user and "conversation" in required_ids(scope):
            scope = intersect_scopes(scope, "user")  # The nearest id may be the conversation.
        ceiling = policy.sensitivities.get(sensitivity)
        ttl_s = _shortest(ttl_s, own.ttl_s, ceiling.longest_ttl_s if ceiling else None)
        all_labels = (*span.unsigned, *span.signed)
        subjects = {
            pseudonym(key, "person", own.owner, each) for label in all_labels for each in label.subjects
        }
        if len(subjects) > MAX_SUBJECTS:
            raise BadInput(f"a segment has {len(subjects)} data subjects; the limit is {MAX_SUBJECTS}")
        document = optional_pseudonym(
            "document", own.owner, _last_given(label.document for label in all_labels)
        )
        person = None if scope == "public" else caller.person
        about = tuple(sorted(subjects))
        segments.append(
            SegmentLabels(own.type, scope, sensitivity, own.owner, person, about, document, ttl_s, missing)
        )
        versions.append(
            optional_pseudonym("version", own.owner, _last_given(label.version for label in all_labels))
        )
    records = context.records if context else ()
    return LabelledPrompt(
        caller, identity, tuple(segments[:-1]), tuple(versions[:-1]), segments[-1], widening_refused, records
    )


def label_hosted_request(policy: Policy, entity: str, project: str | None) -> SegmentLabels:
    """Returns the labels of a whole request of which only the sender is known.

    The request is assumed to hold a system prompt, a user message, an answer, and each type of segment for
    which its project has a rule.
    """
    project_policy = (
        policy.entities[entity].projects.get(project or "") if entity in policy.entities else None
    )
    types: list[SegmentType] = ["system", "user", *(project_policy.segments if project_policy else ())]
    return label_prompt(
        policy, Context(entity=entity, project=project), map(Span, types), Key("", b"")
    ).output


def widest_scope(policy: Policy, sensitivity: Sensitivity) -> Scope:
    """Only public data can have public scope, a secret has none, and policy may narrow the rest."""
    if sensitivity == "secret":
        return "none"
    rule = policy.sensitivities.get(sensitivity)
    widest: Scope = "public" if sensitivity == "public" else "entity"
    return intersect_scopes(widest, rule.widest_scope) if rule and rule.widest_scope else widest


def _resolve_missing_ids(
    policy: Policy, declared: Scope, widest: Scope, identity: Identity
) -> tuple[Scope, tuple[IdName, ...]]:
    """Returns the scope to use, and the missing ids that it does without."""
    if policy.enforcement.missing_id == "uncached":
        return declared, ()
    scope = nearest_scope(declared, identity, widest)
    still_missing = missing_ids(scope, identity)
    return scope, tuple(name for name in missing_ids(declared, identity) if name not in still_missing)


def _labels_from_policy(policy: Policy, context: Context | None, type: SegmentType) -> _SpanLabels:
    own = _SpanLabels(type, *PRESETS[policy.preset][type], None, context.entity if context else None)
    rules = [policy.segments.get(type)]
    if context and context.entity in policy.entities and context.project:
        project = policy.entities[context.entity].projects.get(context.project)
        rules.append(project.segments.get(type) if project else None)
    for rule in filter(None, rules):
        own = _apply_override(own, rule)
    return own


def _apply_override(own: _SpanLabels, rule: SegmentRule | Label) -> _SpanLabels:
    """A rule that grants public scope also makes the sensitivity public, unless it gives another."""
    sensitivity = rule.sensitivity or ("public" if rule.scope == "public" else own.sensitivity)
    if rule.scope not in (None, "public") and rule.sensitivity is None:
        sensitivity = higher_sensitivity(sensitivity, "internal")
    ttl_s = own.ttl_s if rule.ttl_s is None else rule.ttl_s
    return own._replace(scope=rule.scope or own.scope, sensitivity=sensitivity, ttl_s=ttl_s)


def _granted_labels(policy: Policy, context: Context | None, span: Span) -> _SpanLabels:
    retyped = [label.type for label in span.signed if label.type]
    own = _labels_from_policy(policy, context, retyped[-1] if retyped else span.type)
    if span.approved:
        own = own._replace(scope="public", sensitivity="public")
    for label in span.signed:
        own = _apply_override(own, label)._replace(owner=label.owner or own.owner)
    return own


def _apply_unsigned_labels(
    policy: Policy, context: Context | None, granted: _SpanLabels, labels: Sequence[Label]
) -> tuple[_SpanLabels, bool]:
    own, refused = granted, False
    for label in labels:
        requested = _labels_from_policy(policy, context, label.type) if label.type else own
        refused |= (
            label.scope is not None
            and label.scope != granted.scope
            and scope_allows(label.scope, granted.scope)
        )
        refused |= label.sensitivity not in (
            None,
            higher_sensitivity(label.sensitivity or "public", granted.sensitivity),
        )
        refused |= label.owner not in (None, granted.owner)
        own = _SpanLabels(
            requested.type,
            intersect_scopes(intersect_scopes(own.scope, requested.scope), label.scope or "public"),
            higher_sensitivity(
                higher_sensitivity(own.sensitivity, requested.sensitivity), label.sensitivity or "public"
            ),
            _shortest(own.ttl_s, requested.ttl_s, label.ttl_s),
            own.owner,
        )
    return own, refused


def _shortest(*lifetimes: int | None) -> int | None:
    return min((each for each in lifetimes if each is not None), default=None)


def _last_given(values: Iterable[str | None]) -> str | None:
    return next(reversed([value for value in values if value is not None]), None)
