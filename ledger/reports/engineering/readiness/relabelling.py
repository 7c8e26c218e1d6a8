"""Labels a recorded request again under another policy.

The ledger holds a segment's effective labels, and not what the caller sent. Whatever the policy of the time
does not explain is taken to be the caller's own label, and is kept.
"""

from collections.abc import Sequence
from functools import lru_cache, reduce

from cacheledger.core.context import Context, Label
from cacheledger.core.events import Caller, SegmentLabels
from cacheledger.core.keys import Key
from cacheledger.core.policy.labelling import LabelledPrompt, Span, label_prompt
from cacheledger.core.policy.model import Policy
from cacheledger.core.scopes import Identity, intersect_scopes
from ledger.reports.engineering.what_if.recorded_requests import RecordedRequest, RecordedSegment

SIMULATION_KEY = Key("simulation", bytes(32))
"""A simulation only compares its digests with each other, so it needs no secret."""
_CACHED_PROMPTS = 1024


class Relabeller:
    """Labels prompts under one policy. Most prompts differ only in their ids, so it remembers the rest."""

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self._label_shape = lru_cache(_CACHED_PROMPTS)(self._label)

    def label(self, request: RecordedRequest, identity: Identity, spans: tuple[Span, ...]) -> LabelledPrompt:
        """Labels the request as if it had been sent with this identity and these spans."""
        shape = Identity(identity.entity, identity.project, *(each and "given" for each in identity[2:]))
        caller = Caller(identity.entity, identity.project, request.agent)
        labelled = self._label_shape(shape, spans, request.context != "signed")
        return labelled._replace(caller=caller, identity=identity)

    def _label(self, ids: Identity, spans: tuple[Span, ...], per_user: bool) -> LabelledPrompt:
        context = (
            Context(ids.entity, ids.project, ids.user, ids.conversation, ids.turn) if ids.entity else None
        )
        return label_prompt(
            self.policy, context, spans, SIMULATION_KEY, ids.api_key, per_user_conversations=per_user
        )


def infer_spans(request: RecordedRequest, at_the_time: Relabeller) -> tuple[Span, ...]:
    """Returns spans to which the policy of the request's time gives the recorded labels."""
    defaults = at_the_time.label(
        request, request.identity, tuple(Span(each.type) for each in request.segments)
    )
    return tuple(
        Span(recorded.type, _own_labels(recorded, default))
        for recorded, default in zip(request.segments, defaults.segments, strict=True)
    )


def _own_labels(recorded: RecordedSegment, default: SegmentLabels) -> Sequence[Label]:
    fields: dict[str, object] = {
        name: value for name in ("document", "version", "subjects") if (value := getattr(recorded, name))
    }
    if (recorded.scope, recorded.sensitivity) != (default.scope, default.sensitivity):
        declared = reduce(intersect_scopes, recorded.missing_ids, recorded.scope)
        fields |= {"scope": declared, "sensitivity": recorded.sensitivity}
    for name in ("owner", "ttl_s"):
        if getattr(recorded, name) != getattr(default, name):
            fields[name] = getattr(recorded, name)
    # The scope may be a combination, which a header cannot declare but `label_prompt` accepts.
    return (Label(**fields),) if fields else ()  # type: ignore[arg-type]
