import time
from types import SimpleNamespace

import pytest

from tests.support.clock import FakeClock


@pytest.fixture
def clock(monkeypatch):
    """A fake clock that stands in for the system's, so that the ledger and the command both read it."""
    fake = FakeClock()
    system = SimpleNamespace(
        time_ns=lambda: fake.now_ms() * 1_000_000, monotonic=time.monotonic, sleep=fake.sleep
    )
    monkeypatch.setattr("cacheledger.clock.time", system)
    return fake
