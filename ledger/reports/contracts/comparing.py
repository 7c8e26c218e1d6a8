"""What differs between the contracts of two releases."""

from collections.abc import Iterator, Sequence
from typing import Any

from ledger.reading.coverage import coverage
from ledger.reading.own_engines import is_own
from ledger.reading.reader import EVERYTHING, Filters, Reader
from ledger.reports.contracts import recorded as past
from ledger.reports.contracts.recorded import Recorded
from ledger.reports.shape import Column, Figure, Report, Table


def releases(reader: Reader) -> list[str]:
    """In the order in which they first started."""
    rows = reader.rows("SELECT engine, release FROM starts WHERE release IS NOT NULL ORDER BY at_ms, release")
    return list(dict.fromkeys(row["release"] for row in rows if is_own(reader, row["engine"])))


def compare(reader: Reader, filters: Filters = EVERYTHING, *, before: str, after: str) -> Report:
    """Route by route, where both ran. If they share no route, all of one against all of the other.

    The filters choose the requests that are evidence.
    """
    boots = past.recorded(reader, EVERYTHING)
    for release in (before, after):
        past.must_know(release, (each.release for each in boots), "release")
    old, new = ([each for each in boots if each.release == release] for release in (before, after))
    old_routes, new_routes = ({each.route for each in side} for side in (old, new))
    if common := sorted(old_routes & new_routes):
        rows = [row for route in common for row in _changes(route, _on(route, old), _on(route, new))]
        compared = [each for each in (*old, *new) if each.route in common]
        alone = ", ".join(sorted(old_routes ^ new_routes))
        notes = [f"Not compared, because only one of the releases ran there: {alone}."] if alone else []
    else:
        rows, compared = list(_changes(None, old, new)), [*old, *new]
        notes = ["The releases share no route, so all of one is compared with all of the other."]
    columns = (past.ROUTE, past.TOPIC, past.FIELD, Column("before", "Before"), Column("after", "After"))
    figures = [
        Figure("before", "Before", before, "text"),
        Figure("after", "After", after, "text"),
        Figure("changed_fields", "Fields changed", len(rows), "count", "Counted once for each route."),
    ]
    tables = [
        Table("changes", "What changed", columns, rows, "The recorded contracts are the same."),
        past.evidence(reader, filters, compared),
    ]
    return Report("Two releases", coverage(reader, filters), figures, tables, [*notes, past.EVIDENCE_NOTE])


def _on(route: str, boots: Sequence[Recorded]) -> list[Recorded]:
    return [each for each in boots if each.route == route]


def _changes(route: str | None, old: Sequence[Recorded], new: Sequence[Recorded]) -> Iterator[dict[str, Any]]:
    old, new = past.latest(old), past.latest(new)
    for row in past.in_order(name for boot in (*old, *new) for name in boot.fields if name != "release"):
        name = row["field"]
        if past.values(old, name) != past.values(new, name):
            before, after = past.value_in_words(old, name), past.value_in_words(new, name)
            yield {"route": route, **row, "before": before, "after": after}
