"""Gives each span of a prompt its effective labels, from the policy and what the request says."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ledger.core.context import Context, Label
from ledger.core.errors import BadInput
from ledger.core.events import MAX_SUBJECTS, Caller, Labels, SegmentType
from ledger.core.keys import Key, Named, pseudonym
from ledger.core.policy.model import Policy, SegmentRule
from ledger.core.policy.presets import PRESETS
from ledger.core.records import Records
from ledger.core.scopes import Identity, Scope, Sensitivity, admits, highest, narrow


class Span(NamedTuple):
    """A piece of a prompt as the engine found it: its type by role, and the labels that cover it."""

    type: SegmentType
    signed: Sequence[Label] = ()
    """From the context. A later label overrides an earlier one."""
    unsigned: Sequence[Label] = ()


class Labelled(NamedTuple):
    """A request's labels, with every outside id replaced by its pseudonym."""

    caller: Caller
    identity: Identity
    segments: tuple[Labels, ...]
    versions: tuple[str | None, ...]
    output: Labels
    widening_refused: bool
    """The caller's own labels asked for more than they may, and that part was ignored."""
    records: Records = ()


class _Own(NamedTuple):
    type: SegmentType
    scope: Scope
    sensitivity: Sensitivity
    ttl_s: int | None
    owner: str | None


def label_prompt(policy: Policy, context: Context | None, spans: Iterable[Span], key: Key) -> Labelled:
    """Scope narrows, sensitivity rises and lifetime shortens along the prompt, and output inherits all."""
    entity = context.entity if context else None

    def named(kind: Named, of: str | None, outside_id: str | None) -> str | None:
        return None if outside_id is None else pseudonym(key, kind, of, outside_id)

    caller, identity = Caller(), Identity()
    if context:
        person = named("person", entity, context.user)
        caller = Caller(entity, context.project, context.agent, context.population, person)
        conversation = named("conversation", entity, context.conversation)
        identity = Identity(
            entity, context.project, person, conversation, named("turn", entity, context.turn)
        )

    scope: Scope = "public"
    sensitivity: Sensitivity = "public"
    ttl_s: int | None = None
    segments, versions, widening_refused = [], [], False
    for span in (*spans, Span("output")):
        granted = _granted(policy, context, span)
        own, refused = _narrowed(policy, context, granted, span.unsigned)
        widening_refused |= refused
        sensitivity = highest(sensitivity, own.sensitivity)
        scope = narrow(narrow(scope, own.scope), widest_scope(policy, sensitivity))
        ceiling = policy.sensitivities.get(sensitivity)
        ttl_s = _shortest(ttl_s, own.ttl_s, ceiling.longest_ttl_s if ceiling else None)
        said = (*span.unsigned, *span.signed)
        subjects = {pseudonym(key, "person", own.owner, each) for label in said for each in label.subjects}
        if len(subjects) > MAX_SUBJECTS:
            raise BadInput(f"a segment has {len(subjects)} data subjects; the limit is {MAX_SUBJECTS}")
        document = named("document", own.owner, _last(label.document for label in said))
        person = None if scope == "public" else caller.person
        segments.append(
            Labels(own.type, scope, sensitivity, own.owner, person, tuple(sorted(subjects)), document, ttl_s)
        )
        versions.append(named("version", own.owner, _last(label.version for label in said)))
    records = context.records if context else ()
    return Labelled(
        caller, identity, tuple(segments[:-1]), tuple(versions[:-1]), segments[-1], widening_refused, records
    )


def label_unseen(policy: Policy, entity: str, project: str | None) -> Labels:
    """Of a whole request of which only the sender is known.

    It is taken to hold a system prompt, a user's words, an answer, and each type that its project labels.
    """
    its = policy.entities[entity].projects.get(project or "") if entity in policy.entities else None
    types: list[SegmentType] = ["system", "user", *(its.segments if its else ())]
    return label_prompt(
        policy, Context(entity=entity, project=project), map(Span, types), Key("", b"")
    ).output


def widest_scope(policy: Policy, sensitivity: Sensitivity) -> Scope:
    """Only public data can have public scope, a secret has none, and policy may narrow the rest."""
    if sensitivity == "secret":
        return "none"
    rule = policy.sensitivities.get(sensitivity)
    floor: Scope = "public" if sensitivity == "public" else "entity"
    return narrow(floor, rule.widest_scope) if rule and rule.widest_scope else floor


def _by_policy(policy: Policy, context: Context | None, type: SegmentType) -> _Own:
    own = _Own(type, *PRESETS[policy.preset][type], None, context.entity if context else None)
    rules = [policy.segments.get(type)]
    if context and context.entity in policy.entities and context.project:
        project = policy.entities[context.entity].projects.get(context.project)
        rules.append(project.segments.get(type) if project else None)
    for rule in filter(None, rules):
        own = _overridden(own, rule)
    return own


def _overridden(own: _Own, rule: SegmentRule | Label) -> _Own:
    """Granting public scope also says that the content is public, unless the rule says otherwise."""
    sensitivity = rule.sensitivity or ("public" if rule.scope == "public" else own.sensitivity)
    if rule.scope not in (None, "public") and rule.sensitivity is None:
        sensitivity = highest(sensitivity, "internal")
    ttl_s = own.ttl_s if rule.ttl_s is None else rule.ttl_s
    return own._replace(scope=rule.scope or own.scope, sensitivity=sensitivity, ttl_s=ttl_s)


def _granted(policy: Policy, context: Context | None, span: Span) -> _Own:
    retyped = [label.type for label in span.signed if label.type]
    own = _by_policy(policy, context, retyped[-1] if retyped else span.type)
    for label in span.signed:
        own = _overridden(own, label)._replace(owner=label.owner or own.owner)
    return own


def _narrowed(
    policy: Policy, context: Context | None, granted: _Own, labels: Sequence[Label]
) -> tuple[_Own, bool]:
    own, refused = granted, False
    for label in labels:
        asked = _by_policy(policy, context, label.type) if label.type else own
        refused |= (
            label.scope is not None and label.scope != granted.scope and admits(label.scope, granted.scope)
        )
        refused |= label.sensitivity not in (
            None,
            highest(label.sensitivity or "public", granted.sensitivity),
        )
        refused |= label.owner not in (None, granted.owner)
        own = _Own(
            asked.type,
            narrow(narrow(own.scope, asked.scope), label.scope or "public"),
            highest(highest(own.sensitivity, asked.sensitivity), label.sensitivity or "public"),
            _shortest(own.ttl_s, asked.ttl_s, label.ttl_s),
            own.owner,
        )
    return own, refused


def _shortest(*lifetimes: int | None) -> int | None:
    return min((each for each in lifetimes if each is not None), default=None)


def _last(values: Iterable[str | None]) -> str | None:
    return next(reversed([value for value in values if value is not None]), None)
