"""Pages through single findings, the most severe first, without sorting them all.

The roll-ups say how many entries each kind has and when, so only the kinds on the page are read.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from cacheledger.core.times import Period
from ledger.analytics.reader import Filters, LedgerReader
from ledger.analytics.severity import FindingKind
from ledger.reports.columns import newest_rows
from ledger.reports.model import Column, Page

_KIND = ", ".join(FindingKind._fields)


def worst_first(
    reader: LedgerReader,
    filters: Filters,
    page: Page,
    groups: Sequence[Mapping[str, Any]],
    condition: str,
    columns: Sequence[Column],
    parameters: Mapping[str, object],
) -> tuple[list[dict[str, Any]], int]:
    """Returns the page's rows, newest first within each kind, and the number of rows on all pages.

    `groups` are the sums of the findings that meet the condition.
    """
    if groups and filters.period.start < reader.snapshot.expiry.before:
        groups = _unexpired(reader, filters, groups, condition, parameters)
    by_kind = defaultdict(list)
    for group in groups:
        by_kind[FindingKind.of(group)].append(group)
    rows: list[dict[str, Any]] = []
    total = 0
    for kind in sorted(by_kind, key=lambda each: each.rank):
        members, skipped = by_kind[kind], max(page.offset - total, 0)
        count = sum(each["entries"] for each in members)
        if (size := min(count - skipped, page.size - len(rows))) > 0:
            span = Period(
                min(each["first_ms"] for each in members), max(each["last_ms"] for each in members) + 1
            )
            same, values = _is_of_kind(kind)
            rows += newest_rows(
                reader,
                replace(filters, period=span),
                "findings",
                f"{condition} AND {same}",
                columns,
                {**parameters, **values, "size": size, "skipped": skipped},
            )
        total += count
    return rows, total


def _is_of_kind(kind: FindingKind) -> tuple[str, dict[str, object]]:
    """Plain equalities, which let DuckDB skip row groups."""
    facts = kind._asdict()
    tests = (f"{key} IS NULL" if value is None else f"{key} = $kind_{key}" for key, value in facts.items())
    return " AND ".join(tests), {f"kind_{key}": value for key, value in facts.items()}


def _unexpired(
    reader: LedgerReader,
    filters: Filters,
    groups: Sequence[Mapping[str, Any]],
    condition: str,
    parameters: Mapping[str, object],
) -> list[dict[str, Any]]:
    """The roll-ups still count expired entries, which cannot be listed."""
    kinds = set(map(FindingKind.of, groups))
    with reader.scan_period(filters.period):
        rows = reader.rows(
            f"""SELECT {_KIND}, count(*) AS entries, min(at_ms) AS first_ms, max(at_ms) AS last_ms
            FROM findings WHERE {condition} GROUP BY ALL""",
            filters,
            **parameters,
        )
    return [row for row in rows if FindingKind.of(row) in kinds]
