"""The earlier figures that stand beside a page's headline figures, so that a reader sees the trend."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import timedelta

from cacheledger.core.times import DAY_MS, END_OF_TIME_MS, Period, to_datetime, to_ms
from dashboards.components import url
from dashboards.components.layout import format_month
from dashboards.components.page_context import PageContext
from ledger.analytics.reader import Filters
from ledger.reports.model import Figure

EarlierFigures = Sequence[tuple[str, Sequence[Figure]]]
"""Periods by name, each with its figures."""

_TREND_DAYS = 30


def earlier_figures(
    context: PageContext, filters: Filters, figures_of: Callable[[Filters], Sequence[Figure]]
) -> EarlierFigures:
    """Runs `figures_of` for the period before the chosen one, unless that ended before the first event.

    A period with no start has none before it. It gets its last 30 days and the 30 before those.
    """
    first_event = min((boot.first_at for boot in context.reader.boots), default=END_OF_TIME_MS)
    periods = _periods_to_compare(context, filters.period)
    if min(period.end for period in periods.values()) <= first_event:
        return []
    return [(name, figures_of(replace(filters, period=period))) for name, period in periods.items()]


def _periods_to_compare(context: PageContext, period: Period) -> dict[str, Period]:
    zone = context.zone
    if context.month():
        month = f"{to_datetime(period.start - 1, zone):%Y-%m}"
        return {format_month(month): Period.month(month, zone)}
    if url.value("period") == "24h":
        return {"The 24 hours before": Period(period.start - DAY_MS, period.start)}
    last_day = to_datetime(min(period.end - 1, context.reader.now), zone).date()
    if not period.start:
        first, middle, end = (to_ms(last_day - timedelta(n * _TREND_DAYS - 1), zone) for n in (2, 1, 0))
        return {
            f"Last {_TREND_DAYS} days": Period(middle, end),
            f"The {_TREND_DAYS} before": Period(first, middle),
        }
    if url.value("period") == "days":
        first_day = to_datetime(period.start, zone).date()
        days = max((last_day - first_day).days + 1, 1)
        start = to_ms(first_day - timedelta(days), zone)
    else:
        days = round((context.reader.now - period.start) / DAY_MS)
        start = period.start - days * DAY_MS
    name = "The day before" if days == 1 else f"The {days:,} days before"
    return {name: Period(max(start, 0), period.start)}
