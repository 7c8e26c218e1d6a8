"""Engines' answers and operators' acts, for tests of the controls."""

from cacheledger.clock import now_ms
from cacheledger.core.events import Acknowledgement, PurgeProgress
from ledger.services.controls.active import build_controls
from ledger.services.controls.targets import TargetSelection, resolve_target
from ledger.services.transaction import admin_transaction
from tests.support.events import send, start


class FakeReplica:
    def __init__(self, ledger, engine="dubai", replica=0, boot="00000000000000aa", mode="enforce", **more):
        self.ledger, self.where = ledger, {"engine": engine, "replica": replica, "boot": boot}
        self.say(start(now_ms(), mode=mode, **more))

    def say(self, *events):
        send(self.ledger, events, **self.where)

    def acknowledge(self):
        self.say(Acknowledgement(now_ms(), active_controls(self.ledger).version))

    def purged(self, purge, evicted=None, remaining=None, **more):
        self.say(PurgeProgress(now_ms(), purge, evicted or {}, remaining or {}, **more))


def active_controls(ledger):
    with ledger.database.reading() as connection:
        return build_controls(connection, now_ms())


def add_control(ledger, action, reason="drill", **selection):
    """`action` is switch_off or purge."""
    target = resolve_target(ledger, TargetSelection(**selection))
    with admin_transaction(ledger, "ana") as desk:
        return getattr(desk, action)(target, reason)


def end_switch(ledger, switch):
    with admin_transaction(ledger, "ana") as desk:
        return desk.switch_on(switch, "mended")
