"""Every act on the controls, read from one view of the admin log."""

from typing import Any

from sqlalchemy import Connection

from ledger.controls import current
from ledger.controls.model import PurgeClosed, PurgeOrdered, Revalidated, SwitchedOff, SwitchedOn
from ledger.core.entries import ADMIN_LOG, PolicyApplied
from ledger.core.policy.model import PolicyHistory
from ledger.store import acts, logs
from ledger.store.acts import Recorded


def admin_size(connection: Connection) -> int:
    tree = logs.heads(connection).get(ADMIN_LOG)
    return tree.size if tree else 0


class History:
    def __init__(self, connection: Connection) -> None:
        self.size = 0
        self.policies = PolicyHistory()
        self.applied_at: dict[int, int] = {}
        self.switches: list[Recorded[SwitchedOff]] = []
        self.purges: list[Recorded[PurgeOrdered]] = []
        self.revalidations: list[Recorded[Revalidated]] = []
        self.switched_on: dict[int, Recorded[SwitchedOn]] = {}
        self.closed: dict[int, Recorded[PurgeClosed]] = {}
        self.catch_up(connection)

    def catch_up(self, connection: Connection) -> None:
        """Reads only the acts that are new. If it fails, start a new history."""
        start, self.size = self.size, admin_size(connection)
        self.version = current.version(connection)
        if applied := acts.read(connection, PolicyApplied, start):
            self.policies = acts.policies(connection)
            self.applied_at |= {each.act.version: each.at for each in applied}
        self.switches += acts.read(connection, SwitchedOff, start)
        self.purges += acts.read(connection, PurgeOrdered, start)
        self.revalidations += acts.read(connection, Revalidated, start)
        self.switched_on |= {each.act.switch: each for each in acts.read(connection, SwitchedOn, start)}
        self.closed |= {each.act.purge: each for each in acts.read(connection, PurgeClosed, start)}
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
