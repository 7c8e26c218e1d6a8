"""Scopes each segment inside a modelled cache, by forking its key wherever the scope narrows."""

from bisect import bisect_right

from ingest.tracking.request import Request
from ingest.tracking.tree import CacheKey
from ledger.core.keys import Key
from ledger.core.scopes import Identity, Scope, ids_of


def fork_by_scope(secret: Key, request: Request, key: CacheKey) -> CacheKey:
    """A block that straddles a boundary forks with the narrower side. A missing id matches nobody."""
    elements = key.elements[:]
    identity = request.labelled.identity
    scope: Scope = "public"
    for labels, start in zip(request.labelled.segments, request.starts, strict=False):
        position = start if key.offsets is None else bisect_right(key.offsets, start) - 1
        if labels.scope == scope or position >= len(elements):
            continue
        scope = labels.scope
        ids = [getattr(identity, name) for name in Identity._fields if name in ids_of(scope)]
        alone = request.handle if scope == "none" or None in ids else None
        digest = secret.digest(elements[position], scope, alone, *ids, size=8)
        elements[position] = 2**62 + (int.from_bytes(digest) >> 2)
    return key._replace(elements=elements)
