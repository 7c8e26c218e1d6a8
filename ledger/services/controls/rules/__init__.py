"""The rules that trigger a switch or a purge. Each works from the events and the earlier controls."""

from typing import NamedTuple

from ledger.analytics.reader import LedgerReader
from ledger.services.controls.actions import LoggedTarget, RuleTrigger

COUNTED_AT_SQL = "least(at_ms, received_ms) AS counted_ms"
"""When an event counts as having happened, so that a fast clock cannot make an old event look new."""
FROM_REAL_ENGINES_SQL = "NOT list_contains($not_engines::VARCHAR[], boot)"


class TriggeredControl(NamedTuple):
    """A switch or purge that a rule asks for, and that is not recorded yet."""

    target: LoggedTarget
    trigger: RuleTrigger
    reason: str
    purge: bool = False


def non_engine_boots(reader: LedgerReader) -> list[str]:
    """The boots of replayed and generated traffic, which must not pause reuse on real engines."""
    return [boot.boot for boot in reader.boots if boot.origin not in (None, "engine")]
