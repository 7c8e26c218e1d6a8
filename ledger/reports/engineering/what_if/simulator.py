"""Serves recorded requests again, each on its own replica, under another sharing mode and capacity."""

from collections import Counter, OrderedDict, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from functools import cache
from typing import NamedTuple

from cacheledger.core.money.rates import RateBook
from cacheledger.core.policy.model import PolicyHistory
from cacheledger.core.policy.verdicts import judge_exposure
from cacheledger.core.scopes import Identity, Scope, SharingMode, required_ids, shared_scopes
from cacheledger.core.times import to_datetime
from ledger.reports.engineering.what_if.prefixes import PrefixPath, build_prefix_paths
from ledger.reports.engineering.what_if.recorded_requests import RecordedRequest, RecordedSegment
from ledger.reports.engineering.what_if.scenarios import Capacity, ScenarioTotals


class SimulatedReplica(NamedTuple):
    capacity_tokens: int | None = None
    page_size: int = 1
    traced: bool = False
    """A replayed trace stores no output, and does not compute a full repeat's last token again."""


class _CachedSpan(NamedTuple):
    tokens: int
    part: RecordedSegment
    writer: Identity
    audience: Hashable
    """Those who are certainly in its scope, or None where only policy can tell."""


_KeyedSpans = list[tuple[int, int, _CachedSpan]]
"""Of each piece that a request may reuse and store: its name in the cache, and its end."""


class HistorySimulator:
    def __init__(
        self,
        requests: Sequence[RecordedRequest],
        replicas: Mapping[str, SimulatedReplica],
        policies: PolicyHistory,
        book: RateBook,
    ) -> None:
        """`replicas` is by boot."""
        self._requests, self._policies, self._book = requests, policies, book
        self._replicas = defaultdict(SimulatedReplica, replicas)
        self._paths = build_prefix_paths(requests, {boot for boot, each in replicas.items() if each.traced})
        self._sharing: SharingMode | None = None
        self._keys: list[_KeyedSpans] = []

    def __call__(self, sharing: SharingMode, capacity: Capacity) -> ScenarioTotals:
        if sharing != self._sharing:
            names: dict[Hashable, int] = {}
            pairs = zip(self._requests, self._paths, strict=True)
            self._sharing, self._keys = sharing, [_key_spans(*pair, sharing, names) for pair in pairs]
        tally, used = ScenarioTotals(self._book), Counter[str]()
        caches: dict[str, OrderedDict[int, _CachedSpan]] = defaultdict(OrderedDict)
        for request, keyed in zip(self._requests, self._keys, strict=True):
            replica, oldest_first = self._replicas[request.boot], caches[request.boot]
            sizes = {"unbounded": None, "deployed": replica.capacity_tokens}
            room = (capacity if isinstance(capacity, int) else sizes[capacity]) or 2**62
            cached = self._look_up(request, keyed, oldest_first, replica, tally)
            held = stored = 0
            # Backwards, so that a prefix is always newer than what follows it, and the oldest is a leaf.
            for name, end, own in reversed(keyed):
                if name in oldest_first:
                    oldest_first.move_to_end(name)
                elif end <= room:
                    oldest_first[name] = own
                    stored += own.tokens
                    held = max(held, end)
            size = used[request.boot] + stored
            while size > room:
                size -= oldest_first.popitem(last=False)[1].tokens
            used[request.boot] = size
            written = max(min(held, request.prompt_tokens) - (held - stored), 0)
            tally.add(
                request.model, request.at, request.prompt_tokens, cached, written, request.output_tokens
            )
        tally.stored_tokens = max(used.values(), default=0)
        return tally

    def _look_up(
        self,
        request: RecordedRequest,
        keyed: _KeyedSpans,
        held: Mapping[int, _CachedSpan],
        replica: SimulatedReplica,
        tally: ScenarioTotals,
    ) -> int:
        reached = 0
        for name, end, _ in keyed:
            if name not in held:
                break
            reached = end
        cached = max(min(reached, request.prompt_tokens - (not replica.traced)), 0)
        cached -= cached % replica.page_size
        for name, end, own in keyed:
            if (start := end - own.tokens) >= cached:
                break
            theirs = held[name]
            if (not own.audience or own.audience != theirs.audience) and self._out_of_scope(theirs, request):
                tally.out_of_scope_tokens += min(end, cached) - start
        return cached

    def _out_of_scope(self, held: _CachedSpan, request: RecordedRequest) -> bool:
        """The ledger's own verdict, under the policy of the time. What it cannot decide does not count."""
        part, writer, consumer = held.part, held.writer, request.identity
        if part.scope == "public":
            return False
        shared, possible = shared_scopes(writer, consumer)
        verdict = judge_exposure(
            self._policies.at(request.at).policy,
            to_datetime(request.at).date(),
            request.engine,
            part.owner,
            part.sensitivity,
            part.scope,
            True,
            writer.entity,
            consumer.entity,
            shared,
            possible,
            False,
        )
        return any(
            each.certainty == "violation" and each.code in ("out_of_scope", "cross_entity")
            for each in verdict.findings
        )


def _key_spans(
    request: RecordedRequest, path: PrefixPath, sharing: SharingMode, names: dict[Hashable, int]
) -> _KeyedSpans:
    """It ends at the first piece that the request may share with nobody."""
    identity, keyed = request.identity, _KeyedSpans()
    audiences = {part.scope: _audience(part.scope, identity) for part in request.parts}
    whole = (
        None if sharing == "segment" else _audience("public" if sharing == "global" else sharing, identity)
    )
    name, start = -1, 0
    for piece, part in path:
        foreign = identity.entity is None or (part.scope != "public" and part.owner != identity.entity)
        own = None if foreign else audiences[part.scope]
        audience = own if sharing == "segment" else whole
        if audience is None:
            break
        name = names.setdefault((name, piece, audience), len(names))
        keyed.append((name, piece.end, _CachedSpan(piece.end - start, part, identity, own)))
        start = piece.end
    return keyed


def _audience(scope: Scope, identity: Identity) -> tuple[str | None, ...] | None:
    """None where the scope admits nobody, or needs an id that the request lacks."""
    ids = [identity[index] for index in _required_id_indexes(scope)]
    return None if scope == "none" or None in ids else (scope, *ids)


@cache
def _required_id_indexes(scope: Scope) -> tuple[int, ...]:
    return tuple(index for index, name in enumerate(Identity._fields) if name in required_ids(scope))
