"""Every act on the controls, read from one view of the admin log."""

from typing import Any

from sqlalchemy import Connection

from ledger.controls import current
from ledger.controls.model import PurgeClosed, PurgeOrdered, Revalidated, SwitchedOff, SwitchedOn
from ledger.core.entries import ADMIN_LOG, PolicyApplied
from ledger.store import acts, logs
from ledger.store.acts import Recorded


def admin_size(connection: Connection) -> int:
    tree = logs.heads(connection).get(ADMIN_LOG)
    return tree.size if tree else 0


class History:
    def __init__(self, connection: Connection) -> None:
        self.size = admin_size(connection)
        self.version = current.version(connection)
        self.policies = acts.policies(connection)
        self.applied_at = {each.act.version: each.at for each in acts.read(connection, PolicyApplied)}
        self.switches = acts.read(connection, SwitchedOff)
        self.purges = acts.read(connection, PurgeOrdered)
        self.revalidations = acts.read(connection, Revalidated)
        self.switched_on = {each.act.switch: each for each in acts.read(connection, SwitchedOn)}
        self.closed = {each.act.purge: each for each in acts.read(connection, PurgeClosed)}
        self.open_purges = [each for each in self.purges if each.entry not in self.closed]

    def find(self, entry: int) -> Recorded[Any] | None:
        every: list[Recorded[Any]] = [*self.switches, *self.switched_on.values(), *self.purges]
        return next((each for each in every if each.entry == entry), None)

    def rule_since(self, table: str, rule: str) -> int:
        """From when a rule of the policy counts: once it was applied, and had come into force."""
        since = 0
        for each in reversed(self.policies.versions):
            if any(named.id == rule for named in getattr(each.policy, table)):
                since = max(each.effective, self.applied_at[each.version])
            elif since:
                break
        return since
