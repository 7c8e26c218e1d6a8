"""The HTTP process: what the plugin adds to templating and tokenising a chat of eight messages."""

import time
from array import array
from collections import defaultdict
from collections.abc import Callable
from statistics import median
from typing import Any

from benchmarks.chats import Chats, Messages
from cacheledger.engine.frontend import enforcing_annotator
from cacheledger.engine.frontend.annotator import Annotator
from cacheledger.engine.request_metadata import RequestMetadata

ROUNDS = 200


def measure() -> RequestMetadata:
    """Prints the medians, and returns one request's metadata."""
    times: dict[str, list[float]] = defaultdict(list)

    def timing(name: str, work: Callable[..., Any]) -> Callable[..., Any]:
        def timed(*args: Any, **kwargs: Any) -> Any:
            began = time.perf_counter()
            result = work(*args, **kwargs)
            times[name].append((time.perf_counter() - began) * 1e6)
            return result

        return timed

    chats = Chats()
    observer, enforcer = chats.observer, chats.enforcer
    enforcer._token_offsets = timing("offsets", enforcer._token_offsets)
    enforcer._segment = timing("segment", enforcer._segment)
    enforcing_annotator._credentials_by_segment = timing("scan", enforcing_annotator._credentials_by_segment)
    enforcing_annotator.decide = timing("decide", enforcing_annotator.decide)

    def annotate(
        annotator: Annotator, messages: Messages, ids: list[int], tokens: "array[int]"
    ) -> RequestMetadata:
        assert 0 <= min(ids) <= max(ids)
        metadata = chats.annotate(annotator, messages, tokens)
        metadata.to_params()
        return metadata

    for _ in range(ROUNDS):
        messages = chats.generate()
        ids = timing("sglang", chats.tokenise)(messages)
        timing("observe", annotate)(observer, messages, ids, array("q", ids))
        metadata: RequestMetadata = timing("enforce", annotate)(enforcer, messages, ids, array("q", ids))
    assert metadata.decision and metadata.decision.outcome == "cached" and len(metadata.forks) == 2
    sglang_us = median(times["sglang"])
    finding = median(map(sum, zip(times["offsets"], times["segment"], times["scan"], strict=True)))
    print(f"SGLang's templating and tokenising, {len(ids)} tokens: {sglang_us:.0f} us")
    print(f"boundaries and scanning: {finding:.0f} us, {finding / sglang_us:.2f}x (target: under 1x)")
    print(f"the decision: {median(times['decide']):.0f} us (target: at most 1000)")
    for mode in ("observe", "enforce"):
        ours = median(times[mode])
        print(f"{mode} mode adds {ours:.0f} us to the HTTP process; {1 + ours / sglang_us:.2f}x no plugin")
    return metadata
