"""What differs between the contracts of two releases."""

from collections.abc import Iterator, Sequence
from typing import Any

from ledger.analytics.coverage import coverage
from ledger.analytics.reader import NO_FILTERS, Filters, LedgerReader
from ledger.analytics.visible_engines import is_engine_visible
from ledger.reports.contracts.boot_contracts import (
    EVIDENCE_NOTE,
    FIELD,
    ROUTE,
    TOPIC,
    BootContract,
    boot_contracts,
    describe_field,
    evidence_table,
    field_values,
    latest_per_replica,
    ordered_fields,
    require_known,
)
from ledger.reports.model import Column, Figure, Report, Table


def releases(reader: LedgerReader) -> list[str]:
    """Returns the releases in the order in which they first started."""
    rows = reader.rows("SELECT engine, release FROM starts WHERE release IS NOT NULL ORDER BY at_ms, release")
    return list(dict.fromkeys(row["release"] for row in rows if is_engine_visible(reader, row["engine"])))


def compare_releases(
    reader: LedgerReader, filters: Filters = NO_FILTERS, *, before: str, after: str
) -> Report:
    """Compares two releases on each route that both ran on, or as a whole if they share no route.

    The filters select the requests for the warm and cold evidence.
    """
    boots = boot_contracts(reader, NO_FILTERS)
    for release in (before, after):
        require_known(release, (each.release for each in boots), "release")
    old, new = ([each for each in boots if each.release == release] for release in (before, after))
    old_routes, new_routes = ({each.route for each in side} for side in (old, new))
    if common := sorted(old_routes & new_routes):
        rows = [
            row
            for route in common
            for row in _changed_fields(route, _on_route(route, old), _on_route(route, new))
        ]
        compared = [each for each in (*old, *new) if each.route in common]
        unshared = ", ".join(sorted(old_routes ^ new_routes))
        notes = [f"Not compared, because only one of the releases ran there: {unshared}."] if unshared else []
    else:
        rows, compared = list(_changed_fields(None, old, new)), [*old, *new]
        notes = ["The releases share no route, so all of one is compared with all of the other."]
    change_columns = (ROUTE, TOPIC, FIELD, Column("before", "Before"), Column("after", "After"))
    figures = [
        Figure("before", "Before", before, "text"),
        Figure("after", "After", after, "text"),
        Figure("changed_fields", "Fields changed", len(rows), "count", "Counted once for each route."),
    ]
    tables = [
        Table("changes", "What changed", change_columns, rows, "The recorded contracts are the same."),
        evidence_table(reader, filters, compared),
    ]
    return Report("Two releases", coverage(reader, filters), figures, tables, [*notes, EVIDENCE_NOTE])


def _on_route(route: str, boots: Sequence[BootContract]) -> list[BootContract]:
    return [each for each in boots if each.route == route]


def _changed_fields(
    route: str | None, old: Sequence[BootContract], new: Sequence[BootContract]
) -> Iterator[dict[str, Any]]:
    old, new = latest_per_replica(old), latest_per_replica(new)
    for row in ordered_fields(name for boot in (*old, *new) for name in boot.fields if name != "release"):
        name = row["field"]
        if field_values(old, name) != field_values(new, name):
            before, after = describe_field(old, name), describe_field(new, name)
            yield {"route": route, **row, "before": before, "after": after}
