"""Reads a request's decision in the scheduler, on every rank.

Nothing here reads a clock, a policy or a random number, so ranks that see the same requests build the same
cache keys.
"""

from array import array
from collections.abc import Mapping
from hashlib import blake2b
from typing import Any, NamedTuple

from cacheledger.engine.faults import log_fault
from cacheledger.engine.request_metadata import FORKS_PARAM, STORE_UNTIL_PARAM


class ForkPlan(NamedTuple):
    """Where one request's cache key forks, and how much of it may use the cache."""

    forks: list[tuple[int, int]]
    """Each position and its salt, as `apply_forks` takes them."""
    store_until: int | None
    """The position from which the request may neither match nor store."""

    def limit(self, length: int) -> int:
        """How many of a key's first `length` elements may be matched or stored."""
        return length if self.store_until is None else min(length, self.store_until)


def read_fork_plan(params: Mapping[str, Any] | None, request_id: str) -> ForkPlan:
    """Never raises. A request with no decision, or with a malformed one, matches and stores nothing.

    The parameters are checked here, once, so that applying the plan cannot fail in the middle of an insert.
    """
    try:
        params = params or {}
        flat = array("Q", params.get(FORKS_PARAM) or ())
        if flat and flat[0] == 0:
            until = params[STORE_UNTIL_PARAM]
            forks = list(zip(flat[::2], flat[1::2], strict=True))
            return ForkPlan(forks, None if until is None else max(0, int(until)))
    except Exception as error:
        log_fault("reading a request's decision", error)
    # The key is still forked: even the order of the queue must not show that two such requests begin alike.
    salt = int.from_bytes(blake2b(repr(request_id).encode(), digest_size=7).digest())
    return ForkPlan([(0, salt)], 0)
