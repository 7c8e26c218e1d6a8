"""Every switch, purge, re-validation and policy version, read from one snapshot of the admin log."""

from typing import Any

from sqlalchemy import Connection

from cacheledger.core.entries import PolicyApplied
from cacheledger.core.errors import NotFound
from cacheledger.core.policy.model import PolicyHistory
from ledger.analytics.retirements import EngineRetired
from ledger.ledger import Ledger
from ledger.services.controls import active
from ledger.services.controls.actions import (
    ApiKeyCreated,
    ApiKeyRevoked,
    PublicPromptApproved,
    PublicPromptRemoved,
    PurgeClosed,
    PurgeRequested,
    ReusePaused,
    ReuseResumed,
    Revalidated,
)
from ledger.store import admin_log
from ledger.store.admin_log import RecordedAction
from ledger.store.parsed_policies import ParsedPolicies


class ControlHistory:
    def __init__(self, connection: Connection, parsed_policies: ParsedPolicies) -> None:
        self._parsed_policies = parsed_policies
        self.size = 0
        self.policies = PolicyHistory()
        self.applied_at: dict[int, int] = {}
        self.switches: list[RecordedAction[ReusePaused]] = []
        self.purges: list[RecordedAction[PurgeRequested]] = []
        self.revalidations: list[RecordedAction[Revalidated]] = []
        self.retirements: list[RecordedAction[EngineRetired]] = []
        self.api_keys: list[RecordedAction[ApiKeyCreated]] = []
        self.revoked_keys: dict[int, RecordedAction[ApiKeyRevoked]] = {}
        self.public_prompts: list[RecordedAction[PublicPromptApproved]] = []
        self.removed_prompts: dict[int, RecordedAction[PublicPromptRemoved]] = {}
        self.ended_switches: dict[int, RecordedAction[ReuseResumed]] = {}
        self.closed_purges: dict[int, RecordedAction[PurgeClosed]] = {}
        self.catch_up(connection)

    def catch_up(self, connection: Connection) -> None:
        """Reads the actions recorded since the last call. If it raises, discard this history."""
        start, self.size = self.size, admin_log.size(connection)
        self.version = active.controls_version(connection)
        if applied := admin_log.read(connection, PolicyApplied, start):
            self.policies = self._parsed_policies.read(connection)
            self.applied_at |= {each.act.version: each.at for each in applied}
        self.switches += admin_log.read(connection, ReusePaused, start)
        self.purges += admin_log.read(connection, PurgeRequested, start)
        self.revalidations += admin_log.read(connection, Revalidated, start)
        self.retirements += admin_log.read(connection, EngineRetired, start)
        self.api_keys += admin_log.read(connection, ApiKeyCreated, start)
        self.revoked_keys |= {each.act.key: each for each in admin_log.read(connection, ApiKeyRevoked, start)}
        self.public_prompts += admin_log.read(connection, PublicPromptApproved, start)
        self.removed_prompts |= {
            each.act.approval: each for each in admin_log.read(connection, PublicPromptRemoved, start)
        }
        self.ended_switches |= {
            each.act.switch: each for each in admin_log.read(connection, ReuseResumed, start)
        }
        self.closed_purges |= {
            each.act.purge: each for each in admin_log.read(connection, PurgeClosed, start)
        }
        self.open_purges = [each for each in self.purges if each.entry not in self.closed_purges]

    def find(self, entry: int) -> RecordedAction[Any]:
        """The switch, end of a switch or purge with this id. Raises NotFound if there is none."""
        every: list[RecordedAction[Any]] = [*self.switches, *self.ended_switches.values(), *self.purges]
        every += (*self.public_prompts, *self.removed_prompts.values())
        every += (*self.api_keys, *self.revoked_keys.values())
        for each in every:
            if each.entry == entry:
                return each
        raise control_not_found(entry)

    def rule_start_ms(self, table: str, rule: str) -> int:
        """When a policy rule began to count: the later of when it was applied and when it took effect."""
        since = 0
        for each in reversed(self.policies.versions):
            if any(named.id == rule for named in getattr(each.policy, table)):
                since = max(each.effective, self.applied_at[each.version])
            elif since:
                break
        return since


def read_history(ledger: Ledger) -> ControlHistory:
    with ledger.database.reading() as connection:
        return ControlHistory(connection, ledger.parsed_policies)


def control_not_found(entry: int) -> NotFound:
    """Also raised for another entity's control, so that its existence is not revealed."""
    return NotFound(f"there is no pause or purge {entry}")
