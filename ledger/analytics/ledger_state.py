"""What the database alone knows, at one moment. It needs neither the storage nor the projections."""

from collections.abc import Iterator
from contextlib import contextmanager
from zoneinfo import ZoneInfo

from ledger.access import Viewer
from ledger.analytics.imports import UsageImported, read_corrections
from ledger.analytics.retirements import retired_replicas
from ledger.ledger import Ledger
from ledger.store import boots, dead_letters, logs


class LedgerState:
    def __init__(self, ledger: Ledger, viewer: Viewer) -> None:
        self.ledger, self.viewer, self.now = ledger, viewer, ledger.clock.now_ms()
        self.zone = ZoneInfo("UTC")
        """The time zone in which a report that takes no period words its times. A page sets it."""
        with ledger.database.reading() as connection:
            self.sizes = {log: tree.size for log, tree in logs.heads(connection).items()}
            self.corrections = read_corrections(connection)
            self.boots = [
                each for each in boots.read_all(connection) if each.boot not in self.corrections.voided
            ]
            self.dead_letters = dead_letters.read_all(connection)
            self.policies = ledger.parsed_policies.read(connection)
            self.retired = retired_replicas(connection, self.boots)

    @contextmanager
    def imports_at(self, admin_size: int) -> Iterator[None]:
        """Shows imported usage as at that size of the admin log, with no later import, void or move."""
        now = self.corrections, self.boots
        later = {
            each.act.boot for each in self.ledger.admin_actions(UsageImported) if each.entry >= admin_size
        }
        with self.ledger.database.reading() as connection:
            then = read_corrections(connection, admin_size)
            self.corrections = then._replace(voided=then.voided | later)
            self.boots = [
                each for each in boots.read_all(connection) if each.boot not in self.corrections.voided
            ]
        try:
            yield
        finally:
            self.corrections, self.boots = now
