"""Limits each caller's requests, with a token bucket that holds one minute's worth."""

import math
from collections import OrderedDict

from starlette.exceptions import HTTPException

from cacheledger.clock import Clock

_MAX_CALLERS = 10_000


class RateLimiter:
    """Use it from the event loop only. Each process counts by itself."""

    def __init__(self, per_minute: int, clock: Clock) -> None:
        self._per_minute, self._clock = per_minute, clock
        self._buckets: OrderedDict[str, tuple[float, float]] = OrderedDict()
        """For each caller, the requests that were left and when. The least recent caller is first."""

    def count(self, caller: str) -> None:
        """Raises a 429 if the caller has no request left."""
        now, per_second = self._clock.monotonic(), self._per_minute / 60
        left, then = self._buckets.pop(caller, (self._per_minute, now))
        left = min(self._per_minute, left + (now - then) * per_second)
        self._buckets[caller] = (left - 1 if left >= 1 else left, now)
        if len(self._buckets) > _MAX_CALLERS:
            self._buckets.popitem(last=False)
        if left < 1:
            wait = {"Retry-After": str(math.ceil((1 - left) / per_second))}
            raise HTTPException(429, f"the limit is {self._per_minute:,} requests a minute", wait)
