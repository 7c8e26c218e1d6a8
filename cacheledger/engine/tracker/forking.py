"""Applies a ruling to a modelled cache's key, as an enforcing scheduler does to the real one."""

from bisect import bisect_right

from cacheledger.core.enforcement.ruling import Ruling, fork_value
from cacheledger.engine.tracker.radix_tree import CacheKey


def forked(key: CacheKey, ruling: Ruling) -> CacheKey:
    """The key may include output. A block that straddles a boundary forks with the narrower side."""
    elements = key.elements[:]
    for position, salt in zip(ruling.positions, ruling.salts, strict=True):
        if (index := element_at(key, position)) < len(elements):
            elements[index] = fork_value(salt, elements[index])
    return key._replace(elements=elements)


def element_at(key: CacheKey, token: int) -> int:
    return token if key.offsets is None else bisect_right(key.offsets, token) - 1
