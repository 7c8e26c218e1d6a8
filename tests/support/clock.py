"""Clocks for tests: one that the test moves, and the system's set to another date."""

import threading
import time
from types import SimpleNamespace
from unittest import mock

from cacheledger.clock import Clock, now_ms
from cacheledger.core.times import parse_instant


class FakeClock(Clock):
    """Stands still until it is advanced. Sleeping advances it at once."""

    def __init__(self, at_ms=None):
        self._start_ms = now_ms() if at_ms is None else at_ms
        self._elapsed_s = 0.0
        self._lock = threading.Lock()

    def now_ms(self):
        return self._start_ms + round(self._elapsed_s * 1000)

    def monotonic(self):
        return self._elapsed_s

    def advance(self, seconds):
        with self._lock:
            self._elapsed_s += seconds

    def set(self, at_ms):
        """Sets the date, as an operator would. Intervals are not affected."""
        self._start_ms += at_ms - self.now_ms()

    def sleep(self, seconds):
        self.advance(seconds)
        time.sleep(0)  # Lets other threads run.

    def wait(self, event, seconds):
        if not event.wait(0.001):  # A background loop must not starve the test's own thread.
            self.advance(seconds)
        return event.is_set()


def clock_at(instant):
    """A context in which the system's clock runs on from that instant, as the command sees it."""
    shift_ns = parse_instant(instant) * 1_000_000 - time.time_ns()
    shifted = SimpleNamespace(
        time_ns=lambda: time.time_ns() + shift_ns, monotonic=time.monotonic, sleep=time.sleep
    )
    return mock.patch("cacheledger.clock.time", shifted)
