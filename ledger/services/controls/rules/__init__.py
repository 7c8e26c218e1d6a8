"""The rules that trip a switch or a purge. Each says what is due, from the ledger and the acts so far."""

from typing import NamedTuple

from ledger.analytics.reader import LedgerReader
from ledger.services.controls.actions import LoggedTarget, RuleTrigger

COUNTED_AT_SQL = "least(at_ms, received_ms) AS counted_ms"
"""When an event counts as having happened, so that a fast clock cannot make old evidence new."""
FROM_REAL_ENGINES_SQL = "NOT list_contains($not_engines::VARCHAR[], boot)"


class TriggeredControl(NamedTuple):
    aim: LoggedTarget
    trip: RuleTrigger
    reason: str
    purge: bool = False


def non_engine_boots(reader: LedgerReader) -> list[str]:
    """The boots of replayed and generated traffic, which must not switch off real engines."""
    return [boot.boot for boot in reader.boots if boot.origin not in (None, "engine")]
