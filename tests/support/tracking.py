"""Small requests and a recording tracker."""

from array import array

from cacheledger.core.context import Context, Label
from cacheledger.core.keys import EngineKeys, Key
from cacheledger.core.policy.labelling import Span, label_prompt
from cacheledger.core.policy.model import Policy
from cacheledger.engine.tracker.cache_tracker import CacheTracker
from cacheledger.engine.tracker.radix_tree import CacheKey
from cacheledger.engine.tracker.request import TrackedRequest

SECRET = Key("test", bytes(32))
KEYS = EngineKeys("test", SECRET, SECRET, SECRET, SECRET, {}, {})


def request(handle, *lengths, entity="a", user="user-1", public=0, salt=None):
    """`public` tokens of system prompt, if any, then one user segment for each length."""
    spans = [Span("system", [Label(scope="public")])] * bool(public) + [Span("user")] * len(lengths)
    labelled = label_prompt(Policy(), Context(entity, user=user), spans, SECRET)
    return TrackedRequest(handle, labelled, [public] * bool(public) + list(lengths), "model", salt)


def key(tokens, namespace=None):
    return CacheKey(array("q", tokens), namespace)


class Events(list):
    def of(self, *kinds):
        return [event for event in self if type(event) in kinds]

    def tokens(self, *kinds):
        return sum(event.tokens for event in self.of(*kinds))


def recording_tracker(page_size=1, **options):
    events = Events()
    return CacheTracker(events.append, SECRET, page_size, **options), events
