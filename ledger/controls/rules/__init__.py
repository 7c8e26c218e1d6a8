"""The rules that trip a switch or a purge. Each says what is due, from the ledger and the acts so far."""

from typing import NamedTuple

from ledger.controls.model import Aim, Trip
from ledger.reading.reader import Reader

EVIDENCE = "least(at_ms, received_ms) AS counted_ms"
"""When an event counts as having happened, so that a fast clock cannot make old evidence new."""
FROM_ENGINES = "NOT list_contains($not_engines::VARCHAR[], boot)"


class Due(NamedTuple):
    aim: Aim
    trip: Trip
    reason: str
    purge: bool = False


def not_engines(reader: Reader) -> list[str]:
    """The boots of replayed and generated traffic, which must not switch off real engines."""
    return [boot.boot for boot in reader.boots if boot.origin not in (None, "engine")]
