"""Previews an engine's decision before sending, with the engine's own function and signed controls."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from msgspec.structs import replace

from cacheledger.client.connection import LedgerConnection
from cacheledger.client.segments import MessageLayout, Segment, build_messages
from cacheledger.core.context import Context
from cacheledger.core.credentials import find_credentials
from cacheledger.core.enforcement.decision import decide
from cacheledger.core.enforcement.explanation import explain_decision, explain_grace_period
from cacheledger.core.enforcement.ruling import DecisionInput, DecisionResult, EngineFacts
from cacheledger.core.keys import Key
from cacheledger.core.policy.labelling import Span, label_prompt
from cacheledger.core.public_prompts import NO_PUBLIC_PROMPTS, PublicPromptIndex, is_blank

_PLACEHOLDER_FORK_KEY = Key("", b"")  # An application has no fork key, and discards the salts.


@dataclass(frozen=True)
class Decision:
    """What an enforcing engine would decide now."""

    outcome: Literal["cached", "partly_cached", "uncached", "refused"]
    kept: int
    """How many of the segments, from the first, may be reused and stored."""
    causes: tuple[str, ...]
    """Why the rest may not, such as `residency` or `credential`."""
    explanation: tuple[str, ...]
    """A sentence for each segment, and then one for the output."""


def decide_locally(
    connection: LedgerConnection,
    context: Context,
    segments: Sequence[Segment],
    engine: EngineFacts,
    tools: Sequence[Any] = (),
) -> tuple[DecisionResult, list[int]]:
    """Returns the engine's decision and, for each span in it, the index of the span's segment."""
    layout = build_messages(segments)
    version, controls = connection.policy_and_controls()
    approved = controls.public_prompts if controls else NO_PUBLIC_PROMPTS
    spans = [(-1, Span("template")), *_split_at_approved_ends(layout, approved)]
    if tools:  # Tool schemas follow the leading system segments.
        after = max(
            n for n, (at, _) in enumerate(spans) if all(s.type == "system" for s in segments[: at + 1])
        )
        spans.insert(after + 1, (spans[after][0], Span("tools", approved=approved.approves_tools(tools))))
    positions = [position for position, _ in spans]
    # No approved text holds a credential, so one that was found lies after it.
    first_spans = {at: index for index, (at, span) in reversed(list(enumerate(spans))) if not span.approved}
    credentials = {
        first_spans.get(position, positions.index(position)): found[0].rule
        for position, segment in enumerate(segments)
        if (found := find_credentials(segment.text))
    }
    # The cold slice is sampled with the fork key, so it cannot be predicted here.
    enforcement = replace(version.policy.enforcement, cold_share=0)
    version = replace(version, policy=replace(version.policy, enforcement=enforcement))
    labelled = label_prompt(version.policy, context, (span for _, span in spans), connection.keys.pseudonym)
    decision_input = DecisionInput(labelled, [1] * len(spans), credentials=credentials)
    now = connection.clock.now_ms()
    result = decide(decision_input, version, controls, engine, now=now, nonce="", key=_PLACEHOLDER_FORK_KEY)
    return result, positions


def _split_at_approved_ends(layout: MessageLayout, approved: PublicPromptIndex) -> Iterator[tuple[int, Span]]:
    """Marks the spans that an approved text covers, and splits the one in which it ends."""
    texts = [message["content"] for message in layout.messages]
    ends = [approved.approved_ends([text])[0] for text in texts]
    for position, span in layout.spans:
        label = span.signed[0] if span.signed else None  # A tool call has none, and is never approved.
        if label and isinstance(label.message, int) and (label.start or 0) < ends[label.message]:
            yield position, span._replace(approved=True)
            if is_blank(texts[label.message][: label.end], ends[label.message]):
                continue
        yield position, span


def preview_decision(
    connection: LedgerConnection,
    context: Context,
    segments: Sequence[Segment],
    engine: EngineFacts,
    tools: Sequence[Any],
) -> Decision:
    (ruling, labelled, _), positions = decide_locally(connection, context, segments, engine, tools)
    positions.append(len(segments))
    scopes = dict(enumerate(each.scope for each in (*labelled.segments, labelled.output)))
    # The time of expiry depends on the fork key, so it is not known here.
    forks = [replace(fork, expires_at=None) for fork in ruling.forks]
    steps = list(explain_decision(ruling.refusal is not None, forks, ruling.restrictions, scopes))
    explanation = []
    for position in range(len(segments) + 1):
        reached = [step for step in steps if positions[step.segment] <= position]
        restricted = [step for step in (steps if ruling.refusal else reached) if not step.kept]
        sentences = [step.explanation for step in restricted or reached[-1:]]
        own = [index for index, at in enumerate(positions) if at == position]
        kept_until = ruling.restrictions[0].segment if ruling.restrictions else len(positions)
        if scopes[own[0]] == "public" != scopes[own[-1]] and own[0] < kept_until and not ruling.refusal:
            sentences.insert(0, "Kept for everyone as far as it is public.")
        explanation.append(" ".join(sentences))
    if ruling.unconfirmed_since:
        explanation[0] += f" {explain_grace_period(ruling.unconfirmed_since)}"
    first = positions[ruling.restrictions[0].segment] if ruling.restrictions else len(segments)
    return Decision(
        ruling.outcome,
        0 if ruling.refusal else max(first, 0),
        tuple(each.cause for each in ruling.restrictions),
        tuple(explanation),
    )
