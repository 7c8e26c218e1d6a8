"""Serves recorded requests again, each on its own replica, under another sharing mode and capacity."""

from collections import Counter, OrderedDict, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from functools import cache
from typing import NamedTuple

from ledger.core.money.rates import RateBook
from ledger.core.policy.model import PolicyHistory
from ledger.core.policy.verdicts import judge_exposure
from ledger.core.scopes import Identity, Scope, Sharing, ids_of, relate
from ledger.core.times import to_datetime
from ledger.reports.engineering.what_if.pieces import Path, paths
from ledger.reports.engineering.what_if.recorded import Part, Served
from ledger.reports.engineering.what_if.scenarios import Capacity, Tally


class Replica(NamedTuple):
    capacity_tokens: int | None = None
    page_size: int = 1
    traced: bool = False
    """A replayed trace stores no output, and does not compute a full repeat's last token again."""


class _Held(NamedTuple):
    tokens: int
    part: Part
    writer: Identity
    audience: Hashable
    """Those who are certainly in its scope, or None where only policy can tell."""


_Keyed = list[tuple[int, int, _Held]]
"""Of each piece that a request may reuse and store: its name in the cache, and its end."""


class Rerun:
    def __init__(
        self,
        requests: Sequence[Served],
        replicas: Mapping[str, Replica],
        policies: PolicyHistory,
        book: RateBook,
    ) -> None:
        """`replicas` is by boot."""
        self._requests, self._policies, self._book = requests, policies, book
        self._replicas = defaultdict(Replica, replicas)
        self._paths = paths(requests, {boot for boot, each in replicas.items() if each.traced})
        self._sharing: Sharing | None = None
        self._keys: list[_Keyed] = []

    def __call__(self, sharing: Sharing, capacity: Capacity) -> Tally:
        if sharing != self._sharing:
            names: dict[Hashable, int] = {}
            pairs = zip(self._requests, self._paths, strict=True)
            self._sharing, self._keys = sharing, [_keyed(*pair, sharing, names) for pair in pairs]
        tally, used = Tally(self._book), Counter[str]()
        caches: dict[str, OrderedDict[int, _Held]] = defaultdict(OrderedDict)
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
        self, request: Served, keyed: _Keyed, held: Mapping[int, _Held], replica: Replica, tally: Tally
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

    def _out_of_scope(self, held: _Held, request: Served) -> bool:
        """The ledger's own verdict, under the policy of the time. What it cannot decide does not count."""
        part, writer, consumer = held.part, held.writer, request.identity
        if part.scope == "public":
            return False
        shared, possible = relate(writer, consumer)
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


def _keyed(request: Served, path: Path, sharing: Sharing, names: dict[Hashable, int]) -> _Keyed:
    """It ends at the first piece that the request may share with nobody."""
    identity, keyed = request.identity, _Keyed()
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
        keyed.append((name, piece.end, _Held(piece.end - start, part, identity, own)))
        start = piece.end
    return keyed


def _audience(scope: Scope, identity: Identity) -> tuple[str | None, ...] | None:
    """None where the scope admits nobody, or needs an id that the request lacks."""
    ids = [identity[index] for index in _needed(scope)]
    return None if scope == "none" or None in ids else (scope, *ids)


@cache
def _needed(scope: Scope) -> tuple[int, ...]:
    return tuple(index for index, name in enumerate(Identity._fields) if name in ids_of(scope))
