"""Engines' answers and operators' acts, for tests of the controls."""

from ledger.clock import now_ms
from ledger.controls.acting import acting
from ledger.controls.current import controls
from ledger.controls.targeting import Selection, target_of
from ledger.core.events import Acknowledgement, Purged
from tests.support.events import send, start


class Replica:
    def __init__(self, ledger, engine="dubai", replica=0, boot="00000000000000aa", mode="enforce", **more):
        self.ledger, self.where = ledger, {"engine": engine, "replica": replica, "boot": boot}
        self.say(start(now_ms(), mode=mode, **more))

    def say(self, *events):
        send(self.ledger, events, **self.where)

    def acknowledge(self):
        self.say(Acknowledgement(now_ms(), in_force(self.ledger).version))

    def purged(self, purge, evicted=None, remaining=None, **more):
        self.say(Purged(now_ms(), purge, evicted or {}, remaining or {}, **more))


def in_force(ledger):
    with ledger.database.reading() as connection:
        return controls(connection, now_ms())


def order(ledger, action, reason="drill", **selection):
    """`action` is switch_off or purge."""
    target = target_of(ledger, Selection(**selection))
    with acting(ledger, "ana") as desk:
        return getattr(desk, action)(target, reason)


def switch_on(ledger, switch):
    with acting(ledger, "ana") as desk:
        return desk.switch_on(switch, "mended")
