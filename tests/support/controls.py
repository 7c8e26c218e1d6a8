"""A fake engine replica, and shortcuts that record controls."""

from cacheledger.core.controls import ControlTarget
from cacheledger.core.events import Acknowledgement, PurgeProgress
from ledger.access import administrator
from ledger.services.controls import changes
from ledger.services.controls.active import active_switches, build_controls
from ledger.services.controls.targets import TargetSelection, resolve_target
from ledger.services.transaction import admin_transaction
from tests.support.events import send, start

ANA = administrator("ana")


class FakeReplica:
    def __init__(self, ledger, engine="dubai", replica=0, boot="00000000000000aa", mode="enforce", **more):
        self.ledger, self.where = ledger, {"engine": engine, "replica": replica, "boot": boot}
        self.say(start(ledger.clock.now_ms(), mode=mode, **more))

    def say(self, *events):
        send(self.ledger, events, **self.where)

    def acknowledge(self):
        self.say(Acknowledgement(self.ledger.clock.now_ms(), active_controls(self.ledger).version))

    def purged(self, purge, evicted=None, remaining=None, **more):
        self.say(PurgeProgress(self.ledger.clock.now_ms(), purge, evicted or {}, remaining or {}, **more))


def active_controls(ledger):
    with ledger.database.reading() as connection:
        return build_controls(connection, ledger.clock.now_ms())


def add_control(ledger, action, reason="drill", **selection):
    """Records a `switch_off` or a `purge` without publishing it, and returns its id."""
    return record_control(ledger, action, resolve_target(ledger, TargetSelection(**selection)), reason)


def record_control(ledger, action, target, reason="drill"):
    """`target` is a ControlTarget, the engine to `flush`, or the id to `switch_on` or `close_purge`."""
    with admin_transaction(ledger, ANA) as transaction:
        if action == "switch_on":
            [switch] = (each for each in active_switches(transaction.connection) if each.entry == target)
            return changes.end_switch(transaction, switch, reason)
        if action == "close_purge":
            return changes.close_purge(transaction, target, reason, abandoned=False)
        if action == "flush":
            return changes.add_purge(transaction, ControlTarget(engine=target), reason, flush=True)
        add = {"switch_off": changes.add_switch, "purge": changes.add_purge}[action]
        return add(transaction, target, reason)


def end_switch(ledger, switch):
    return record_control(ledger, "switch_on", switch, "mended")
