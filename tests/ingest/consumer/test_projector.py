import threading

import pytest

from cacheledger.core.errors import Unavailable
from ingest.consumer.projector import EVERY_S, MAX_LEAD_S, Projector
from ledger.analytics import projections
from ledger.analytics.projections.manifest import pin_manifest
from tests.support.clock import FakeClock
from tests.support.events import hit, send


def hits_projected(ledger):
    with pin_manifest(ledger.home.projections) as manifest:
        return sum(part.rows for part in manifest.parts.get("hits", []))


def test_a_failure_is_raised_at_every_turn_until_it_is_fixed(ledger):
    ledger.clock = FakeClock()
    send(ledger, [hit()])
    ledger.home.projections.write_text("a file where the folder belongs")
    with Projector(ledger) as projector:
        projector.poll()
        ledger.clock.advance(MAX_LEAD_S)
        for _ in range(2):
            with pytest.raises(Unavailable, match="cannot be written"):
                projector.poll()
        ledger.home.projections.unlink()
        projector.poll()
        assert hits_projected(ledger) == 1
        send(ledger, [hit("r2")])
        ledger.clock.advance(EVERY_S)
        projector.poll()
    assert hits_projected(ledger) == 2


def test_the_fold_goes_on_while_a_catch_up_is_under_way(ledger, monkeypatch):
    released, calls = threading.Event(), []
    ledger.clock = FakeClock()
    monkeypatch.setattr(projections, "catch_up", lambda *_, **__: calls.append(released.wait(60)))
    with Projector(ledger) as projector:
        projector.poll()
        ledger.clock.advance(EVERY_S)
        projector.poll()
        assert calls == []
        released.set()
    assert calls == [True]
