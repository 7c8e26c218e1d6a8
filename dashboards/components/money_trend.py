"""The trends on the Finance pages: money by day or by month, and the month before a chosen one."""

from collections.abc import Callable, Sequence
from datetime import date, timedelta

from cacheledger.core.times import DAY_MS
from dashboards.components import charts, markup
from dashboards.components.layout import Row, format_month
from dashboards.components.page_context import PageContext
from dashboards.components.previous_period import EarlierFigures
from ledger.analytics.reader import Filters
from ledger.reports.finance.spend_filter import SpendFilter
from ledger.reports.model import Report

_MAX_DAYS = 125


def figures_of_month_before(
    context: PageContext, month: str, report_for: Callable[[str], Report]
) -> EarlierFigures:
    """Like `earlier_figures`, for a page that always shows one month."""
    before = f"{date.fromisoformat(f'{month}-01') - timedelta(1):%Y-%m}"
    return [(format_month(before), report_for(before).figures)] if before in context.months() else []


def spend_over_time(context: PageContext, filters: Filters, within: SpendFilter) -> Sequence[Row]:
    """The rows of the spend report by day or, where the traffic spans many days, by month."""
    boots, period = context.reader.boots, filters.period
    first = max(period.start, min((boot.first_at for boot in boots), default=0))
    last = min(period.end, max((boot.last_at for boot in boots), default=0))
    by = "day" if last - first <= _MAX_DAYS * DAY_MS else "month"
    report = context.report("spend", filters=filters, by=[by], within=within, zone=context.zone.key)
    return report.table("spend").rows


def draw_money_trend(title: str, rows: Sequence[Row], key: str) -> None:
    """Draws a chart for each currency that has several rows. Each row has a `day` or a `month`."""
    for code in sorted({row["currency"] for row in rows} - {None}):
        own = [row for row in rows if row["currency"] == code and row[key] is not None]
        if len(own) < 2:
            continue
        step = "day" if "day" in own[0] else "month"
        unit, words = ("utcyearmonthdate", "%-d %b") if step == "day" else ("utcyearmonth", "%b %Y")
        days = [date.fromisoformat(f"{row[step]}-01"[:10]) for row in own]
        points = [
            {"day": str(day), "amount": float(row[key]), "words": f"{day:{words}}: {row[key]:,} {code}"}
            for day, row in zip(days, own, strict=True)
        ]
        axis = {"format": words, "labelOverlap": True, "labelSeparation": 12, "grid": False}
        encoding = {
            "x": charts.DAY
            | {
                "timeUnit": unit,
                "title": None,
                "axis": axis | ({"tickCount": step} if len(own) <= 24 else {}),
            },
            "y": {"field": "amount", "type": "quantitative", "title": code},
            "tooltip": {"field": "words"},
        }
        markup.heading(heading := f"{title} by {step}, in {code}")
        mark = {"type": "bar", "color": charts.BLUE}
        charts.draw_chart(points, {"mark": mark, "encoding": encoding}, heading, height=220)
