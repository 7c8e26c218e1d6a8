"""The ledger's clock, set to another date."""

import time
from types import SimpleNamespace
from unittest import mock

from ledger.core.times import parse_instant


def clock_at(instant):
    """A context in which the clock runs on from that instant."""
    shift_ns = parse_instant(instant) * 1_000_000 - time.time_ns()
    return mock.patch("ledger.clock.time", SimpleNamespace(time_ns=lambda: time.time_ns() + shift_ns))
