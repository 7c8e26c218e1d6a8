"""Charts of an amount of money by day or by month."""

from collections.abc import Sequence
from datetime import date

from cacheledger.core.times import DAY_MS
from dashboards.components import charts, markup
from dashboards.components.layout import Row
from dashboards.components.page_context import PageContext
from ledger.analytics.reader import Filters
from ledger.reports.finance.spend_filter import SpendFilter

_MAX_DAYS = 125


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
            "x": charts.DAY | {"timeUnit": unit, "title": None, "axis": axis | ({"tickCount": step} if len(own) <= 24 else {})},
            "y": {"field": "amount", "type": "quantitative", "title": code},
            "tooltip": {"field": "words"},
        }
        markup.heading(heading := f"{title} by {step}, in {code}")
        mark = {"type": "bar", "color": charts.BLUE}
        charts.draw_chart(points, {"mark": mark, "encoding": encoding}, heading, height=220)
