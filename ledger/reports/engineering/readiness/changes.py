"""The changes that could win hits back. Each decides again the requests that it affects."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Literal, NamedTuple

from msgspec.structs import replace

from cacheledger.core.context import Label
from cacheledger.core.policy.model import EnginePolicy, EntityPolicy, Policy, find_permission
from cacheledger.core.scopes import SENSITIVITIES, IdName, missing_ids
from cacheledger.core.times import to_datetime
from ledger.reports.engineering.readiness.candidates import PromptCandidate
from ledger.reports.engineering.readiness.prediction import EnforcementModel, RequestPlan, SentPrompt
from ledger.reports.engineering.readiness.relabelling import Relabeller

ChangeCode = Literal["nearest_id", "send_ids", "api_key", "residency", "public_prompt"]

_PUBLIC = Label(scope="public", sensitivity="public")
_STAND_IN = "\0"
"""Names an entity, project or jurisdiction that a change would supply. No policy has this name."""
_TEMPLATE_SLACK = 16
"""A chat template may write this many of a prompt's last tokens differently once the answer follows."""
_MAX_STEPS_NAMED = 3


class ProposedChange(NamedTuple):
    code: ChangeCode
    plans: Mapping[int, RequestPlan]
    """By index, the requests that it changes."""
    advice: Callable[[Iterable[int]], str]
    """Says what to do for these of the changed requests."""


def proposed_changes(model: EnforcementModel) -> Iterator[ProposedChange]:
    """Yields those that need only a new policy before those that need an application to change."""
    for build in (_permit_residency, _use_nearest_id, _issue_api_key, _send_ids):
        if (change := build(model)).plans:
            yield change


def approve_prompt(model: EnforcementModel, candidate: PromptCandidate, number: int) -> ProposedChange:
    plans = {
        index: model.plan(index, _public_up_to(model.prompts[index], candidate.end), model.relabeller)
        for index in candidate.members
    }
    advice = (
        f"Approve shared prompt {number} as a public prompt, if nothing in its "
        f"{candidate.private_tokens:,} tokens is private."
    )
    return ProposedChange("public_prompt", plans, lambda _: advice)


def _restricted_by(model: EnforcementModel, cause: str) -> list[int]:
    return [
        index
        for index, plan in enumerate(model.plans)
        if any(each.cause == cause for each in plan.ruling.restrictions)
    ]


def _use_nearest_id(model: EnforcementModel) -> ProposedChange:
    enforcement = model.policy.enforcement
    nearest = Relabeller(replace(model.policy, enforcement=replace(enforcement, missing_id="nearest")))
    affected = _restricted_by(model, "missing_id") if enforcement.missing_id != "nearest" else []
    plans = {index: model.plan(index, model.prompts[index], nearest) for index in affected}
    advice = 'Set missing_id = "nearest" under [enforcement] in the policy.'
    return ProposedChange("nearest_id", plans, lambda _: advice)


def _send_ids(model: EnforcementModel) -> ProposedChange:
    """Takes each conversation to have a user of its own, which is the least that user ids would win."""
    conversations, plans, lacking = _infer_conversations(model), {}, {}
    for index in _restricted_by(model, "missing_id"):
        prompt = model.prompts[index]
        lacking[index] = missing_ids(model.plans[index].labelled.output.scope, prompt.identity)
        supplied: dict[IdName, str] = {
            "project": _STAND_IN,
            "user": prompt.identity.conversation or conversations[index],
            "conversation": conversations[index],
            "turn": str(sum(span.type == "user" for span in prompt.spans)),
        }
        identity = prompt.identity._replace(**{str(name): supplied[name] for name in lacking[index]})
        plans[index] = model.plan(index, prompt._replace(identity=identity), model.relabeller)

    def advice(indexes: Iterable[int]) -> str:
        names = sorted({name for index in indexes for name in lacking[index]})
        return f"Send a {' id and a '.join(names)} id with each request."

    return ProposedChange("send_ids", plans, advice)


def _infer_conversations(model: EnforcementModel) -> list[str]:
    """A request continues the conversation of the same caller's request whose whole prompt it reused."""
    conversations: list[str] = []
    for index, request in enumerate(model.requests):
        conversation, slack = request.request, _TEMPLATE_SLACK + model.replicas[request.boot].page_size
        for source in request.sources:
            earlier = model.index_of.get(source.writer, index)
            writer = model.requests[earlier]
            continues = writer.identity == request.identity and source.end + slack >= writer.prompt_tokens
            if earlier < index and continues:
                conversation = conversations[earlier]
        conversations.append(conversation)
    return conversations


def _issue_api_key(model: EnforcementModel) -> ProposedChange:
    """Takes all unlabelled requests to come from one application, which is the most that keys would win."""
    relabeller, plans = Relabeller(_in_one_jurisdiction(model)), {}
    for index in _restricted_by(model, "no_context"):
        prompt = model.prompts[index]
        identity = prompt.identity._replace(entity=_STAND_IN, api_key=_STAND_IN)
        plans[index] = model.plan(index, prompt._replace(identity=identity), relabeller)
    advice = "Give each application that sends these requests an API key."
    return ProposedChange("api_key", plans, lambda _: advice)


def _permit_residency(model: EnforcementModel) -> ProposedChange:
    relabeller = Relabeller(_in_one_jurisdiction(model))
    affected = _restricted_by(model, "residency")
    plans = {index: model.plan(index, model.prompts[index], relabeller) for index in affected}
    return ProposedChange("residency", plans, lambda indexes: _residency_advice(model, indexes))


def _in_one_jurisdiction(model: EnforcementModel) -> Policy:
    """Returns the policy with every owner and engine of the requests in one place, so residency holds."""
    policy = model.policy
    owners = {segment.owner for request in model.requests for segment in request.segments}
    owners |= {request.identity.entity for request in model.requests}
    return replace(
        policy,
        entities={
            name: replace(policy.entities.get(name, EntityPolicy()), jurisdiction=_STAND_IN)
            for name in (*filter(None, owners), _STAND_IN)
        },
        engines={
            name: replace(policy.engines.get(name, EnginePolicy()), jurisdiction=_STAND_IN)
            for name in {request.engine for request in model.requests}
        },
    )


def _residency_advice(model: EnforcementModel, indexes: Iterable[int]) -> str:
    policy, steps = model.policy, set[str]()
    transfers: dict[tuple[str, str], set[str]] = defaultdict(set)
    for index in indexes:
        request, labelled = model.requests[index], model.plans[index].labelled
        target, day = policy.engine_place(request.engine), to_datetime(request.at).date()
        if target is None:
            steps.add(f"Give engine {request.engine} a jurisdiction under [engines] in the policy.")
        for owner, level in {
            (each.owner, each.sensitivity) for each in (*labelled.segments, labelled.output)
        }:
            if level == "public":
                continue
            if (source := policy.entity_place(owner)) is None:
                steps.add(f"List entity {owner} with its jurisdiction under [entities] in the policy.")
            elif target not in (None, source) and not find_permission(
                policy.transfers, source, target, level, day
            ):
                transfers[source, target].add(level)
    for (source, target), levels in transfers.items():
        named = " and ".join(each for each in SENSITIVITIES if each in levels)
        steps.add(
            f"Use an engine in {source} or, if it is lawful, permit {named} data from {source} to {target} "
            "under [[transfers]] in the policy."
        )
    more = [f"And {len(steps) - _MAX_STEPS_NAMED:,} more."] if len(steps) > _MAX_STEPS_NAMED else []
    return " ".join([*sorted(steps)[:_MAX_STEPS_NAMED], *more])


def _public_up_to(prompt: SentPrompt, end: int) -> SentPrompt:
    spans, lengths = [], []
    for span, length in zip(prompt.spans, prompt.lengths, strict=True):
        if end > 0:
            spans.append(span._replace(signed=(*span.signed, _PUBLIC)))
            lengths.append(min(length, end))
        if end <= 0 or length > end:
            spans.append(span)
            lengths.append(length - max(end, 0))
        end -= length
    return prompt._replace(spans=tuple(spans), lengths=lengths)
