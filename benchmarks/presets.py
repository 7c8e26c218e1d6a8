"""Cached tokens under each preset on the public traces, compared with a shared cache and entity salts."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from pathlib import Path

from cacheledger.core.context import Context, Label
from cacheledger.core.events import SegmentType
from cacheledger.core.keys import EngineKeys, Key
from cacheledger.core.policy.labelling import Span, label_prompt
from cacheledger.core.policy.model import Policy, SegmentRule
from cacheledger.engine.tracker.cache_model import CacheModel
from cacheledger.engine.tracker.cache_tracker import CacheTracker
from cacheledger.engine.tracker.request import TrackedRequest
from ingest.importers.traces import agent, mooncake, ragpulse
from ingest.importers.traces.records import TraceRequest, TraceSegment
from ingest.importers.traces.simulation import decide_for_trace, synthetic_entity

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
ENTITIES = 50

_SECRET = Key("benchmark", bytes(32))
_KEYS = EngineKeys("benchmark", _SECRET, _SECRET, _SECRET, _SECRET, {}, {})
_PUBLIC_PREAMBLE: dict[SegmentType, SegmentRule] = {
    "system": SegmentRule(scope="public"),
    "tools": SegmentRule(scope="public"),
}
_POLICIES = {
    "balanced, system and tools public": Policy(preset="balanced", segments=_PUBLIC_PREAMBLE),
    "strict, system and tools public": Policy(preset="strict", segments=_PUBLIC_PREAMBLE),
    "balanced": Policy(preset="balanced"),
    "strict": Policy(preset="strict"),
}

Turns = Iterable[tuple[TraceRequest, int]]


def run(scratch: Path) -> None:
    if not DATA.is_dir():
        print("skipped: the public traces are not at ../shared/data beside the checkout")
        return
    traces: dict[str, Callable[[], Turns]] = {
        "RAGPulse": lambda: _one_turn_per_request(ragpulse.read(DATA / "ragpulse")),
        "Mooncake": lambda: _one_turn_per_request(mooncake.read(DATA / "mooncake")),
        "agents": lambda: _with_history(agent.read(DATA / "agent-traces")),
    }
    for name, read in traces.items():
        turns = list(read())
        prompt = sum(segment.tokens for traced, _ in turns for segment in traced.segments)
        shared = _count_cached_tokens(turns, None)
        print(f"{name}: {len(turns):,} requests, {prompt:,} prompt tokens")
        rows = {
            "one shared cache": shared,
            "a salt per entity": _count_cached_tokens(turns, None, salted=True),
        }
        rows |= {label: _count_cached_tokens(turns, policy) for label, policy in _POLICIES.items()}
        for label, cached in rows.items():
            print(f"  {label:34}{cached:>12,} cached, {cached / prompt:6.1%}; keeps {cached / shared:.2%}")


def _count_cached_tokens(turns: Turns, policy: Policy | None, salted: bool = False) -> int:
    """Simulates an unbounded cache. Each conversation has its own user, in a synthetic entity."""
    cache = CacheModel(CacheTracker(lambda event: None, _SECRET), last_token_rule=False, stores_output=False)
    cached = 0
    for number, (traced, turn) in enumerate(turns):
        name = traced.conversation
        entity = synthetic_entity(name, ENTITIES)
        spans = [Span(segment.type, (Label(document=segment.document),)) for segment in traced.segments]
        labelled = label_prompt(
            policy or Policy(), Context(entity, None, name, name, str(turn)), spans, _SECRET
        )
        request = TrackedRequest(
            str(number), labelled, [segment.tokens for segment in traced.segments], traced.model
        )
        key = traced.key._replace(namespace=(traced.key.namespace, traced.model, salted and entity))
        cached += cache.serve(
            request, key, 0, ruling=decide_for_trace(request, policy, _KEYS, 0) if policy else None
        )
    return cached


def _one_turn_per_request(trace: Iterable[TraceRequest]) -> Turns:
    return ((traced, number) for number, traced in enumerate(trace))


def _with_history(trace: Iterable[TraceRequest]) -> Iterator[tuple[TraceRequest, int]]:
    """Splits each prompt's history into segments, and numbers the turns.

    A block keeps the segment type of the request that first sent it. A request with no tool result starts a
    new turn.
    """
    types: dict[tuple[str, int], SegmentType] = {}
    turns: Counter[str] = Counter()
    for traced in trace:
        name, offsets, (*fixed, rest) = traced.conversation, traced.key.offsets, traced.segments
        assert offsets is not None
        turns[name] += rest.type != "tool_output"
        start = sum(segment.tokens for segment in fixed)
        blocks = [
            (types.setdefault((name, block), rest.type), end - max(begin, start))
            for block, begin, end in zip(traced.key.elements, offsets, offsets[1:], strict=False)
            if end > start
        ]
        blocks.append((rest.type, rest.tokens - sum(tokens for _, tokens in blocks)))
        history = [
            TraceSegment(type, rest.scope, sum(tokens for _, tokens in run))
            for type, run in groupby(blocks, lambda block: block[0])
        ]
        yield traced._replace(segments=[*fixed, *(each for each in history if each.tokens)]), turns[name]
