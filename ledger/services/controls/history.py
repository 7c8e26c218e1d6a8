"""Every act on the controls, read from one view of the admin log."""

from typing import Any

from sqlalchemy import Connection

from cacheledger.core.entries import ADMIN_LOG, PolicyApplied
from cacheledger.core.policy.model import PolicyHistory
from ledger.services.controls import active
from ledger.services.controls.actions import (
    PurgeClosed,
    PurgeRequested,
    ReusePaused,
    ReuseResumed,
    Revalidated,
)
from ledger.store import admin_log, logs
from ledger.store.admin_log import RecordedAction


def admin_log_size(connection: Connection) -> int:
    tree = logs.heads(connection).get(ADMIN_LOG)
    return tree.size if tree else 0


class ControlHistory:
    def __init__(self, connection: Connection) -> None:
        self.size = 0
        self.policies = PolicyHistory()
        self.applied_at: dict[int, int] = {}
        self.switches: list[RecordedAction[ReusePaused]] = []
        self.purges: list[RecordedAction[PurgeRequested]] = []
        self.revalidations: list[RecordedAction[Revalidated]] = []
        self.switched_on: dict[int, RecordedAction[ReuseResumed]] = {}
        self.closed: dict[int, RecordedAction[PurgeClosed]] = {}
        self.catch_up(connection)

    def catch_up(self, connection: Connection) -> None:
        """Reads only the acts that are new. If it fails, start a new history."""
        start, self.size = self.size, admin_log_size(connection)
        self.version = active.controls_version(connection)
        if applied := admin_log.read(connection, PolicyApplied, start):
            self.policies = admin_log.policies(connection)
            self.applied_at |= {each.act.version: each.at for each in applied}
        self.switches += admin_log.read(connection, ReusePaused, start)
        self.purges += admin_log.read(connection, PurgeRequested, start)
        self.revalidations += admin_log.read(connection, Revalidated, start)
        self.switched_on |= {
            each.act.switch: each for each in admin_log.read(connection, ReuseResumed, start)
        }
        self.closed |= {each.act.purge: each for each in admin_log.read(connection, PurgeClosed, start)}
        self.open_purges = [each for each in self.purges if each.entry not in self.closed]

    def find(self, entry: int) -> RecordedAction[Any] | None:
        every: list[RecordedAction[Any]] = [*self.switches, *self.switched_on.values(), *self.purges]
        return next((each for each in every if each.entry == entry), None)

    def rule_start_ms(self, table: str, rule: str) -> int:
        """From when a rule of the policy counts: once it was applied, and had come into force."""
        since = 0
        for each in reversed(self.policies.versions):
            if any(named.id == rule for named in getattr(each.policy, table)):
                since = max(each.effective, self.applied_at[each.version])
            elif since:
                break
        return since
