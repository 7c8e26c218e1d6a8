"""Runs a trace's requests through the cache model and the tracker. The same input gives the same events."""

import zlib
from array import array
from collections.abc import Callable, Iterable
from typing import Literal, NamedTuple, get_args

from msgspec.structs import replace

from cacheledger.core.context import Context, Label
from cacheledger.core.controls import Controls
from cacheledger.core.enforcement.decision import decide
from cacheledger.core.enforcement.ruling import DecisionInput, EngineFacts, Ruling
from cacheledger.core.enforcement.targets import ActiveControls
from cacheledger.core.errors import BadInput
from cacheledger.core.events import CacheContract, EngineStart, Event, request_handle
from cacheledger.core.keys import EngineKeys
from cacheledger.core.policy.labelling import Span, label_prompt
from cacheledger.core.policy.model import EnginePolicy, EntityPolicy, Policy, PolicyVersion, SegmentRule
from cacheledger.core.scopes import SharingMode
from cacheledger.engine.tracker.cache_model import CacheModel
from cacheledger.engine.tracker.cache_tracker import CacheTracker
from cacheledger.engine.tracker.radix_tree import IntArray
from cacheledger.engine.tracker.request import TrackedRequest
from ingest.importers.traces.records import TraceRequest

TraceFormat = Literal["mooncake", "ragpulse", "agent"]

MAX_ENTITIES = 1_000_000
SYNTHETIC_LABELS_NOTE = "Entities, scopes and sensitivities are synthetic: the trace records none."
_POLICY = Policy(segments={"output": SegmentRule(scope="conversation")})
_NO_CONTROLS = ActiveControls(Controls("replay", 0, 0))


class SimulationOptions(NamedTuple):
    """How to model a trace. The values, in this order, are hashed into a replay's boot id."""

    format: TraceFormat
    sharing: SharingMode = "global"
    entities: int = 1
    capacity_tokens: int | None = None

    def validate(self) -> None:
        """Raises BadInput for an option that is out of range."""
        if self.format not in get_args(TraceFormat):
            raise BadInput(f"--format must be one of {', '.join(get_args(TraceFormat))}")
        if self.sharing not in get_args(SharingMode):
            raise BadInput(f"--sharing must be one of {', '.join(get_args(SharingMode))}")
        if not 1 <= self.entities <= MAX_ENTITIES:
            raise BadInput(f"--entities must be from 1 to {MAX_ENTITIES:,}")
        if self.capacity_tokens is not None and not 1 <= self.capacity_tokens < 2**40:
            raise BadInput("--capacity-tokens must be at least 1 and less than 2^40")


def simulate(
    trace: Iterable[TraceRequest],
    options: SimulationOptions,
    keys: EngineKeys,
    boot: str,
    start: int,
    emit: Callable[[Event], object],
) -> int:
    """Emits every event of the boot except its stop event, and returns the last request's time.

    The first request is at `start`. Requests keep their order, and time never runs backwards.
    """
    contract = CacheContract(
        options.format,
        capacity_tokens=options.capacity_tokens,
        settings={"sharing": options.sharing, "entities": str(options.entities), "eviction": "lru"},
    )
    mode: Literal["observe", "enforce"] = "enforce" if options.sharing == "segment" else "observe"
    emit(EngineStart(start, "trace", mode, contract, warnings=(SYNTHETIC_LABELS_NOTE,)))
    tracker = CacheTracker(emit, keys.fingerprint)
    cache = CacheModel(tracker, options.capacity_tokens, last_token_rule=False, stores_output=False)
    at, shift = start, None
    for number, trace_request in enumerate(trace):
        shift = start - trace_request.at_ms if shift is None else shift
        at = max(at, trace_request.at_ms + shift)
        request = _build_request(trace_request, options, keys, request_handle(boot, number))
        key = trace_request.key._replace(namespace=(trace_request.key.namespace, request.salt))
        ruling = decide_for_trace(request, _POLICY, keys, at) if options.sharing == "segment" else None
        cache.serve(request, key, at, tokens=_fingerprint_tokens(trace_request), ruling=ruling)
        tracker.finish(
            request,
            at,
            output_tokens=trace_request.output_tokens,
            first_token_us=trace_request.first_token_us,
            tool_calls=trace_request.tool_calls,
            request_id=f"{options.format}-{number + 1}",
        )
    return at


def synthetic_entity(conversation: str, entities: int) -> str:
    """Assigns a conversation to one of that many entities, by a hash of its id."""
    return f"synthetic-{zlib.crc32(conversation.encode()) % entities}"


def decide_for_trace(request: TrackedRequest, policy: Policy, keys: EngineKeys, at: int) -> Ruling:
    """Returns an enforcing engine's ruling on the request.

    A trace records no jurisdictions, so the engine is placed in the same one as its caller.
    """
    policy = replace(
        policy,
        entities={str(request.labelled.caller.entity): EntityPolicy(jurisdiction="here")},
        engines={keys.engine: EnginePolicy(jurisdiction="here")},
    )
    return decide(
        DecisionInput(request.labelled, request.lengths),
        PolicyVersion(0, 0, policy),
        _NO_CONTROLS,
        EngineFacts(keys.engine, request.model),
        now=at,
        nonce=request.handle,
        key=keys.fork,
    ).ruling


def _fingerprint_tokens(trace_request: TraceRequest) -> IntArray:
    """Mixes the namespace into the ids, since equal ids in two namespaces stand for different text."""
    elements, namespace = trace_request.key.elements, trace_request.key.namespace
    if not isinstance(namespace, int):
        return elements
    return array("q", [element ^ (namespace << 40) for element in elements])


def _build_request(
    trace_request: TraceRequest, options: SimulationOptions, keys: EngineKeys, handle: str
) -> TrackedRequest:
    entity = synthetic_entity(trace_request.conversation, options.entities)
    context = Context(entity, options.format, conversation=trace_request.conversation)
    spans = [
        Span(segment.type, (Label(scope=segment.scope, document=segment.document),))
        for segment in trace_request.segments
    ]
    return TrackedRequest(
        handle,
        label_prompt(_POLICY, context, spans, keys.pseudonym),
        [segment.tokens for segment in trace_request.segments],
        trace_request.model,
        salt={"entity": entity, "conversation": trace_request.conversation}.get(options.sharing),
    )
