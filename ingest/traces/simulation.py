"""Runs traced requests through the cache model and the tracker. The same input gives the same events."""

import zlib
from array import array
from collections.abc import Callable, Iterable
from typing import Literal, NamedTuple

from ingest.traces.reading import Traced
from ingest.tracking.forking import fork_by_scope
from ingest.tracking.model import CacheModel
from ingest.tracking.request import Request
from ingest.tracking.tracker import Tracker
from ingest.tracking.tree import Ints
from ledger.core.context import Context, Label
from ledger.core.events import Contract, EngineStart, Event, request_handle
from ledger.core.keys import EngineKeys
from ledger.core.policy.labelling import Span, label_prompt
from ledger.core.policy.model import Policy, SegmentRule

Format = Literal["mooncake", "ragpulse", "agent"]
Sharing = Literal["global", "segment", "entity", "conversation"]

SYNTHETIC = "Entities, scopes and sensitivities are synthetic: the trace records none."
_POLICY = Policy(segments={"output": SegmentRule(scope="conversation")})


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
        if options.sharing == "segment":
            key = fork_by_scope(keys.fork, request, key)
        cache.serve(request, key, at, tokens=_content(traced))
        tracker.finish(
            request,
            at,
            output_tokens=traced.output_tokens,
            first_token_us=traced.first_token_us,
            tool_calls=traced.tool_calls,
            request_id=f"{options.format}-{number + 1}",
        )
    return at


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
