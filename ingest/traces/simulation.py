"""Runs traced requests through the cache model and the tracker. The same input gives the same events."""

import zlib
from array import array
from collections.abc import Callable, Iterable
from typing import Literal, NamedTuple

from msgspec.structs import replace

from ingest.traces.reading import Traced
from ingest.tracking.model import CacheModel
from ingest.tracking.request import Request
from ingest.tracking.tracker import Tracker
from ingest.tracking.tree import Ints
from ledger.core.context import Context, Label
from ledger.core.controls import Controls
from ledger.core.enforcing.deciding import decide
from ledger.core.enforcing.ruling import EngineFacts, Question, Ruling
from ledger.core.enforcing.targets import InForce
from ledger.core.events import Contract, EngineStart, Event, request_handle
from ledger.core.keys import EngineKeys
from ledger.core.policy.labelling import Span, label_prompt
from ledger.core.policy.model import Engine, Entity, Policy, PolicyVersion, SegmentRule
from ledger.core.scopes import Sharing

Format = Literal["mooncake", "ragpulse", "agent"]

SYNTHETIC = "Entities, scopes and sensitivities are synthetic: the trace records none."
_POLICY = Policy(segments={"output": SegmentRule(scope="conversation")})
_NO_CONTROLS = InForce(Controls("replay", 0, 0))


class Options(NamedTuple):
    format: Format
    sharing: Sharing = "global"
    entities: int = 1
    capacity_tokens: int | None = None


def simulate(
    trace: Iterable[Traced],
    options: Options,
    keys: EngineKeys,
    boot: str,
    start: int,
    emit: Callable[[Event], object],
) -> int:
    """Emits all but the stop event, and returns the last request's time.

    The first request is at `start`. Requests keep their order, and time never runs backwards.
    """
    contract = Contract(
        options.format,
        capacity_tokens=options.capacity_tokens,
        settings={"sharing": options.sharing, "entities": str(options.entities), "eviction": "lru"},
    )
    mode: Literal["observe", "enforce"] = "enforce" if options.sharing == "segment" else "observe"
    emit(EngineStart(start, "trace", mode, contract, warnings=(SYNTHETIC,)))
    tracker = Tracker(emit, keys.fingerprint)
    cache = CacheModel(tracker, options.capacity_tokens, last_token_rule=False, stores_output=False)
    at, shift = start, None
    for number, traced in enumerate(trace):
        shift = start - traced.at_ms if shift is None else shift
        at = max(at, traced.at_ms + shift)
        request = _request(traced, options, keys, request_handle(boot, number))
        key = traced.key._replace(namespace=(traced.key.namespace, request.salt))
        ruling = rule(request, _POLICY, keys, at) if options.sharing == "segment" else None
        cache.serve(request, key, at, tokens=_content(traced), ruling=ruling)
        tracker.finish(
            request,
            at,
            output_tokens=traced.output_tokens,
            first_token_us=traced.first_token_us,
            tool_calls=traced.tool_calls,
            request_id=f"{options.format}-{number + 1}",
        )
    return at


def rule(request: Request, policy: Policy, keys: EngineKeys, at: int) -> Ruling:
    """What an enforcing engine decides. A trace records no places, so it is in its caller's own."""
    policy = replace(
        policy,
        entities={str(request.labelled.caller.entity): Entity(jurisdiction="here")},
        engines={keys.engine: Engine(jurisdiction="here")},
    )
    return decide(
        Question(request.labelled, request.lengths),
        PolicyVersion(0, 0, policy),
        _NO_CONTROLS,
        EngineFacts(keys.engine, request.model),
        now=at,
        nonce=request.handle,
        key=keys.fork,
    ).ruling


def _content(traced: Traced) -> Ints:
    """Equal ids in two namespaces are different text, and must not get equal fingerprints."""
    elements, namespace = traced.key.elements, traced.key.namespace
    if not isinstance(namespace, int):
        return elements
    return array("q", [element ^ (namespace << 40) for element in elements])


def _request(traced: Traced, options: Options, keys: EngineKeys, handle: str) -> Request:
    entity = f"synthetic-{zlib.crc32(traced.conversation.encode()) % options.entities}"
    context = Context(entity, options.format, conversation=traced.conversation)
    spans = [
        Span(chunk.type, (Label(scope=chunk.scope, document=chunk.document),)) for chunk in traced.chunks
    ]
    return Request(
        handle,
        label_prompt(_POLICY, context, spans, keys.pseudonym),
        [chunk.tokens for chunk in traced.chunks],
        traced.model,
        salt={"entity": entity, "conversation": traced.conversation}.get(options.sharing),
    )
