"""Finds how far back a new or removed rate or owner, an event or a corrected import reaches."""

from cacheledger.core.boots import Boot
from cacheledger.core.entries import ADMIN_LOG
from cacheledger.core.times import END_OF_TIME_MS
from ledger.analytics.costing.cost import cost_centre_map, rate_book
from ledger.analytics.imports import ImportMoved, ImportVoided
from ledger.analytics.reader import LedgerReader
from ledger.services.closing.model import MonthClosed

_EARLIEST_EVENT = " UNION ALL ".join(
    f"SELECT min(at_ms) AS since FROM {table} WHERE at_ms < $closed_ms"
    for table in ("hits", "aggregates", "decode_hits", "stores", "evictions", "reuses")
)


def changed_since(reader: LedgerReader, last: MonthClosed) -> int:
    """The time of the earliest. Storage may change before that, since an event can end what began earlier."""
    rates = set(rate_book(reader).rates) ^ set(rate_book(reader, last.sizes).rates)
    owners = set(cost_centre_map(reader).owners) ^ set(cost_centre_map(reader, last.sizes).owners)
    with reader.scan_arrivals(after=last.sizes, before_ms=(closed_ms := last.coverage.period.end)):
        times = [row["since"] for row in reader.rows(_EARLIEST_EVENT, closed_ms=closed_ms)]
    instants = [each.effective for each in rates] + [each.effective for each in owners]
    instants += [each.first_at for each in corrected_imports(reader, last)]
    return min([END_OF_TIME_MS, *(at for at in times if at is not None), *instants])


def corrected_imports(reader: LedgerReader, last: MonthClosed) -> list[Boot]:
    """The imports that were voided or moved since the last close."""
    ledger, since = reader.ledger, last.sizes[ADMIN_LOG]
    names = {each.act.boot for each in ledger.admin_actions(ImportVoided) if each.entry >= since}
    names |= {each.act.boot for each in ledger.admin_actions(ImportMoved) if each.entry >= since}
    return [boot for name in sorted(names) if (boot := ledger.boot(name))]
