"""The replay's model of SGLang's cache, beside the real one."""

from array import array

from cacheledger.engine.tracker.cache_model import CacheModel
from cacheledger.engine.tracker.cache_tracker import CacheTracker
from cacheledger.engine.tracker.radix_tree import CacheKey
from cacheledger.engine.tracker.request import TrackedRequest
from tests.conformance.checks import overflow, resident


def compare_with_cache_model(rig, seed, requests, page_size, capacity):
    """Checks that both give the same hits, and returns the tokens that each holds at the end."""
    served, held = overflow(rig, seed, requests, capacity)
    modelled = []
    model = CacheModel(CacheTracker(modelled.append, rig.home.key("fingerprint"), page_size), capacity)
    nobody = TrackedRequest.internal("", "smol").labelled
    for n, (prompt, answer) in enumerate(served):
        request = TrackedRequest(str(n), nobody._replace(segments=(nobody.output,)), [len(prompt)], "smol")
        output = array("q", answer["output_ids"])
        assert model.serve(request, CacheKey(array("q", prompt)), n, output=output) == answer["cached_tokens"]
    return held, resident(modelled)
