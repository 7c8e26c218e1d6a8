"""Traffic and cost by day, from the roll-ups. A long period is cut to its last days that have events."""

from bisect import bisect_right
from dataclasses import replace
from datetime import timedelta

from cacheledger.core.money.pricing import Cost, trim_for_display
from cacheledger.core.times import Period, to_datetime, to_ms
from ledger.analytics.costing.cost import compute_spend, total_cost
from ledger.analytics.coverage import coverage
from ledger.analytics.projections.rollups.sums import roll_up_sql
from ledger.analytics.reader import NO_FILTERS, Filters, LedgerReader
from ledger.reports import columns
from ledger.reports.local_days import LocalDays
from ledger.reports.model import Column, Figure, Report, Table
from ledger.reports.summary import HIT_RATE, HIT_RATE_SQL, REQUESTS

MAX_TREND_DAYS = 92

_COST = Column("cost", "Cost", "money", "Of the priced tokens, in the currency with the largest total.")


def traffic_trend(reader: LedgerReader, filters: Filters = NO_FILTERS) -> Report:
    recent, _, notes = _recent_days(reader, filters)
    days = LocalDays(reader, recent)
    rows = reader.rows(
        f"""SELECT {days.start_sql} AS day_ms, sum(requests) AS requests, {HIT_RATE_SQL} AS hit_rate
        FROM {roll_up_sql("traffic", recent.period, days.cuts)} WHERE {recent.entity_condition("entity")}
        GROUP BY ALL ORDER BY day_ms""",
        recent,
    )
    table = Table("days", "By day", (columns.DAY, REQUESTS, HIT_RATE), rows, "No requests are recorded.")
    return Report("Traffic by day", coverage(reader, filters), [], [table], notes)


def cost_trend(reader: LedgerReader, filters: Filters = NO_FILTERS) -> Report:
    recent, midnights, notes = _recent_days(reader, filters)
    spends = compute_spend(reader, recent, cuts=midnights)
    currency = total_cost(spends).summary_fields()["currency"]
    by_day: dict[int, Cost] = {}
    for each in spends:
        day = midnights[max(bisect_right(midnights, each.since) - 1, 0)]
        by_day.setdefault(day, Cost()).add(each.cost)
    rows = [
        {"day_ms": day, "cost": trim_for_display(cost.amounts[currency])}
        for day, cost in sorted(by_day.items())
        if currency in cost.amounts
    ]
    table = Table("days", "By day", (columns.DAY, _COST), rows, "No cost is recorded.")
    figures = [Figure("currency", "Currency", currency, "text")]
    return Report("Cost by day", coverage(reader, filters), figures, [table], notes)


def _recent_days(reader: LedgerReader, filters: Filters) -> tuple[Filters, list[int], list[str]]:
    """Returns the filters of the days to show, the start of each, and a note if earlier ones are left out."""
    period, zone = filters.period, filters.zone
    boots = [boot for boot in reader.boots if period.overlaps(boot.first_at, boot.last_at)]
    first = max(period.start, min((boot.first_at for boot in boots), default=0))
    last = max(first, min(period.end - 1, reader.now, max((boot.last_at for boot in boots), default=0)))
    last_day = to_datetime(last, zone).date()
    days = (last_day - to_datetime(first, zone).date()).days + 1
    *midnights, end = (to_ms(last_day + timedelta(n), zone) for n in range(1 - min(days, MAX_TREND_DAYS), 2))
    notes = [f"The charts show the last {MAX_TREND_DAYS} days of this period."] * (days > MAX_TREND_DAYS)
    return (
        replace(filters, period=Period(max(period.start, midnights[0]), min(period.end, end))),
        midnights,
        notes,
    )
