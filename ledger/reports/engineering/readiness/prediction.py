"""Predicts what an enforcing engine would cache of requests that were served in observe mode.

Reuses and fingerprints say which tokens two requests have in common. The engine's own `decide` says where
each cache key would fork. A request then hits a token if an earlier one stored it behind the same forks.
"""

import json
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import date
from itertools import accumulate
from typing import NamedTuple, cast

from msgspec.structs import replace

from cacheledger.core.controls import Controls
from cacheledger.core.enforcement.decision import decide
from cacheledger.core.enforcement.ruling import DecisionInput, EngineFacts, Ruling
from cacheledger.core.enforcement.targets import ActiveControls
from cacheledger.core.events import Tier
from cacheledger.core.policy.labelling import LabelledPrompt, Span
from cacheledger.core.policy.model import Permission, Policy, PolicyHistory, PolicyVersion
from cacheledger.core.scopes import Identity, scope_allows
from cacheledger.core.times import to_datetime
from ledger.reports.engineering.readiness.relabelling import SIMULATION_KEY, Relabeller, infer_spans
from ledger.reports.engineering.what_if.prefixes import PrefixNode, build_prefix_paths
from ledger.reports.engineering.what_if.recorded_requests import RecordedRequest
from ledger.reports.engineering.what_if.span_cache import SimulatedReplica, SpanCache

_NO_CONTROLS = ActiveControls(Controls("simulation", 0, 0))


class SentPrompt(NamedTuple):
    """What a decision depends on and an application or an approval could change."""

    identity: Identity
    spans: tuple[Span, ...]
    lengths: Sequence[int]


class RequestPlan(NamedTuple):
    """One request as enforcement would treat it, whatever the cache holds."""

    ruling: Ruling
    labelled: LabelledPrompt
    keyed_spans: list[tuple[int, int, PrefixNode]]
    inherited: int
    """The tokens that it may reuse from writers that are not among the simulated requests."""


class PredictedHit(NamedTuple):
    cached: int
    written: int
    """The uncached tokens of the prompt that may be stored."""
    refused: bool = False


class EnforcementModel:
    """`plans` and `hits` hold the prediction under the policy in force, in the order of `requests`."""

    def __init__(
        self,
        requests: Sequence[RecordedRequest],
        replicas: Mapping[str, SimulatedReplica],
        flushes: Mapping[str, Sequence[int]],
        policies: PolicyHistory,
        now: int,
        *,
        all_entities: bool,
    ) -> None:
        """`flushes` holds the times at which each boot's cache was emptied, in order.

        Without `all_entities`, the requests are only a part of what competes for room in each cache.
        """
        self.requests = requests
        self.replicas = defaultdict(SimulatedReplica, replicas)
        self.policy = _with_permissions_of(to_datetime(now).date(), policies.at(now).policy)
        self.relabeller = Relabeller(self.policy)
        self.paths = build_prefix_paths(
            requests, {boot for boot, each in replicas.items() if each.from_trace}
        )
        self.index_of = {request.request: index for index, request in enumerate(requests)}
        self._flushes, self._all_entities = flushes, all_entities
        earlier = {0: Relabeller(Policy())} | {
            each.version: Relabeller(each.policy) for each in policies.versions
        }
        self.prompts = [
            SentPrompt(
                each.identity,
                infer_spans(each, earlier.get(each.policy_version, self.relabeller)),
                [segment.tokens for segment in each.segments],
            )
            for each in requests
        ]
        self.plans = [self.plan(index, prompt, self.relabeller) for index, prompt in enumerate(self.prompts)]
        self.hits = self.simulate({})

    def plan(self, index: int, prompt: SentPrompt, relabeller: Relabeller) -> RequestPlan:
        """Decides a request as if it had been sent as `prompt`, under the relabeller's policy."""
        request = self.requests[index]
        labelled = relabeller.label(request, prompt.identity, prompt.spans)
        reuse_key = json.loads(request.reuse_key) | ({"tools": request.tools} if request.tools else {})
        tiers = cast(tuple[Tier, ...], self.replicas[request.boot].tiers)
        ruling = decide(
            DecisionInput(labelled, prompt.lengths, (), reuse_key, request.salt),
            PolicyVersion(0, 0, relabeller.policy),
            _NO_CONTROLS,
            EngineFacts(request.engine, request.model, tiers),
            now=request.at,
            nonce=request.request,
            key=SIMULATION_KEY,
        ).ruling
        salts, keyed_spans = dict(zip(ruling.positions, ruling.salts, strict=True)), []
        key = start = 0
        for node, _ in self.paths[index]:
            if ruling.store_limit is not None and start >= ruling.store_limit:
                break
            key = hash((key, id(node), salts.get(start)))
            keyed_spans.append((key, node.end, node))
            start = node.end
        inherited = self._inherited_tokens(request, labelled, prompt.lengths, ruling)
        return RequestPlan(ruling, labelled, keyed_spans, min(inherited, start))

    def simulate(self, changed: Mapping[int, RequestPlan]) -> list[PredictedHit]:
        """Serves every request in order, each on its own replica. `changed` replaces some of the plans."""
        caches: dict[str, SpanCache[PrefixNode]] = {}
        flushes_seen: dict[str, int] = {}
        hits = []
        for index, request in enumerate(self.requests):
            plan, replica = changed.get(index, self.plans[index]), self.replicas[request.boot]
            # With a slower tier behind the device, the contract does not say how much the cache holds.
            capacity = replica.capacity_tokens if len(replica.tiers) == 1 else None
            flushed = bisect_right(self._flushes.get(request.boot, ()), request.at)
            if flushes_seen.get(request.boot) != flushed:
                caches[request.boot], flushes_seen[request.boot] = SpanCache(capacity), flushed
            cache, prompt_tokens = caches[request.boot], request.prompt_tokens
            cached = replica.cached_tokens(max(cache.match(plan.keyed_spans), plan.inherited), prompt_tokens)
            # What really missed would miss again, unless it was evicted and the model can work that out.
            if not (request.missed_evicted and capacity and self._all_entities):
                cached = min(cached, request.cached_tokens)
            cache.store(plan.keyed_spans, prompt_tokens)
            limit = prompt_tokens if plan.ruling.store_limit is None else plan.ruling.store_limit
            hits.append(PredictedHit(cached, limit - cached, plan.ruling.refusal is not None))
        return hits

    def _inherited_tokens(
        self, request: RecordedRequest, labelled: LabelledPrompt, lengths: Sequence[int], ruling: Ruling
    ) -> int:
        """Without this, a conversation that began before the first simulated request would start cold."""
        inherited = 0
        for source in request.sources:
            if source.writer in self.index_of:
                continue
            for segment, (labels, end) in enumerate(zip(labelled.segments, accumulate(lengths), strict=True)):
                expires_at = ruling.expires_at(segment)
                expired = expires_at and source.written_at < expires_at - (labels.ttl_s or 0) * 1000
                if expired or not scope_allows(labels.scope, source.shared):
                    break
                inherited = max(inherited, min(end, source.end))
                if end >= source.end:
                    break
        return inherited


def _with_permissions_of(day: date, policy: Policy) -> Policy:
    """Makes the permissions that are valid on `day` hold for requests of any date, and drops the others."""

    def valid(permissions: tuple[Permission, ...]) -> tuple[Permission, ...]:
        return tuple(
            replace(each, valid_from=date.min, valid_until=date.max)
            for each in permissions
            if each.valid_from <= day <= each.valid_until
        )

    return replace(policy, transfers=valid(policy.transfers), sharing=valid(policy.sharing))
