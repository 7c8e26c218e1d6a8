"""A modelled engine that enforces: the real decision, cache model and tracker."""

from array import array
from itertools import count

from msgspec.structs import replace

from cacheledger.core.context import Context, Label
from cacheledger.core.controls import Controls
from cacheledger.core.enforcement.decision import decide
from cacheledger.core.enforcement.ruling import DecisionInput, EngineFacts
from cacheledger.core.enforcement.targets import ActiveControls
from cacheledger.core.policy.labelling import Span, label_prompt
from cacheledger.core.policy.model import PolicyVersion
from cacheledger.core.policy.parser import parse_policy
from cacheledger.engine.tracker.cache_model import CacheModel
from cacheledger.engine.tracker.radix_tree import CacheKey
from cacheledger.engine.tracker.request import TrackedRequest
from tests.support.events import POLICY, T0
from tests.support.tracking import SECRET, recording_tracker

ANA = Context("alpha", "chat", "ana", "c1", "t1")
ALI = Context("alpha", "chat", "ali", "c2", "t1")
BEN = Context("beta", "chat", "ben", "c3", "t1")
GUS = Context("gamma", "chat", "gus", "c4", "t1")


def part(type, tokens, unsigned=(), /, **signed):
    return Span(type, [Label(**signed)] if signed else [], unsigned), list(tokens)


PUBLIC = part("system", range(200), scope="public")
USER_TURN = part("user", range(200, 300))


class ModelledEngine:
    """The last prompt token is reused like any other, so that counts are round."""

    def __init__(self, more_policy="", page_size=1, capacity=None, enforcing=True, **policy):
        self.policy = replace(parse_policy(POLICY + more_policy)[0], **policy)
        self.facts = EngineFacts("dubai", "m")
        self.tracker, self.events = recording_tracker(page_size)
        self.cache = CacheModel(self.tracker, capacity, last_token_rule=False)
        self.enforcing, self.now, self._numbers = enforcing, T0, count()
        self.requests = {}
        self.control()

    def control(self, switches=(), purges=()):
        self.controls = ActiveControls(Controls("ledger", 1, T0, (), tuple(switches), tuple(purges)))

    def ask(self, context, *parts, output=(), api_key=None, **asked):
        """The cached tokens, or None for a refusal. `ruling` is then the request's."""
        handle = f"r{next(self._numbers):05}"
        labelled = label_prompt(self.policy, context, [span for span, _ in parts], SECRET, api_key)
        lengths = [len(tokens) for _, tokens in parts]
        tokens = array("q", [token for _, tokens in parts for token in tokens])
        self.ruling = reuse_key = None
        if self.enforcing:
            self.ruling, labelled, reuse_key = decide(
                DecisionInput(labelled, lengths, tokens, **asked),
                PolicyVersion(1, 0, self.policy),
                self.controls,
                self.facts,
                now=self.now,
                nonce=handle,
                key=SECRET,
            )
            self.events.append(self.ruling.event(self.now, handle, labelled.caller.entity))
            if self.ruling.refusal:
                return None
        request = TrackedRequest(
            handle, labelled, lengths, self.facts.model, asked.get("salt"), reuse_key=reuse_key
        )
        self.requests[handle] = request
        cached = self.cache.serve(request, CacheKey(tokens), self.now, array("q", output), ruling=self.ruling)
        self.tracker.finish(request, self.now)
        return cached

    def twice(self, context, *parts, **asked):
        self.ask(context, *parts, **asked)
        return self.ask(context, *parts, **asked)

    @property
    def causes(self):
        return [(each.segment, each.cause) for each in self.ruling.restrictions]
