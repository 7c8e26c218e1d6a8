import threading

import pytest

from cacheledger.core.errors import Unavailable
from ingest.consumer import projector as projecting
from ingest.consumer.projector import Projector
from ledger.analytics import projections
from ledger.analytics.projections.manifest import pin_manifest
from tests.support.events import hit, send
from tests.support.servers import wait_until


def hits_projected(ledger):
    with pin_manifest(ledger.home.projections) as manifest:
        return sum(part.rows for part in manifest.parts.get("hits", []))


def test_a_failure_is_raised_at_every_turn_until_it_is_mended(ledger, monkeypatch):
    monkeypatch.setattr(projecting, "MAX_LEAD_S", 0)
    send(ledger, [hit()])
    ledger.home.projections.write_text("a file where the folder belongs")
    with Projector(ledger) as projector:
        projector.poll()
        for _ in range(2):
            with pytest.raises(Unavailable, match="cannot be written"):
                projector.poll()
        ledger.home.projections.unlink()
        projector.poll()
        assert hits_projected(ledger) == 1
        send(ledger, [hit("r2")])
        wait_until(lambda: projector.poll() or hits_projected(ledger) == 2, "the second hit", 60)


def test_the_fold_goes_on_while_a_catch_up_is_under_way(ledger, monkeypatch):
    released, calls = threading.Event(), []
    monkeypatch.setattr(projecting, "EVERY_S", 0)
    monkeypatch.setattr(projecting, "MAX_LEAD_S", 3600)
    monkeypatch.setattr(projections, "catch_up", lambda *_, **__: calls.append(released.wait(60)))
    with Projector(ledger) as projector:
        projector.poll()
        projector.poll()
        assert calls == []
        released.set()
    assert calls == [True]
