"""Colours and encodings for all charts. The palette is Okabe and Ito's, and suits light and dark themes."""

from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

import streamlit as st

from cacheledger.core.times import to_datetime
from dashboards.components import markup

BLUE, RED, GREY = "#1a86c7", "#d55e00", "#8c8c8c"
ORANGE, GREEN, PINK, SKY = "#e69f00", "#009e73", "#cc79a7", "#56b4e9"
PALETTE = (BLUE, ORANGE, GREEN, RED, PINK, SKY, GREY)

DAY = {"field": "day", "type": "temporal", "scale": {"type": "utc"}}
"""For days written as 2026-07-31. On a UTC scale, the browser's own zone cannot move them."""
DAY_AXIS = {"format": "%-d %b", "labelOverlap": True, "tickMinStep": 86_400_000}


class DailyChart(NamedTuple):
    title: str
    days: Sequence[Mapping[str, Any]]
    """Rows with `day_ms`, the start of a day."""
    key: str
    unit: str
    """What the values count. With "%" they are shares, and are drawn as a line."""
    colour: str = BLUE


def series_encoding(colours: Mapping[str, str]) -> dict[str, Any]:
    """The colour encoding for the field `series`, with a legend whose labels are never truncated."""
    return {
        "field": "series",
        "type": "nominal",
        "scale": {"domain": list(colours), "range": list(colours.values())},
        "legend": {"title": None, "orient": "top", "labelLimit": 0, "symbolType": "stroke"},
    }


def draw_chart(
    rows: Sequence[Mapping[str, Any]], spec: Mapping[str, Any], description: str, height: int = 300
) -> None:
    """`spec` is Vega-Lite. Users' text goes in `rows`, never in an expression."""
    chart = {"data": {"values": list(rows)}, "usermeta": {"embedOptions": {"renderer": "svg"}}, **spec}
    chart["padding"] = {"left": 6, "bottom": 20}  # A rotated axis title is wider than Vega estimates.
    chart["config"] = {"range": {"category": list(PALETTE)}, **spec.get("config", {})}
    st.vega_lite_chart(spec=chart, height=height, width="stretch", alt=description)


def draw_daily_charts(daily: Sequence[DailyChart], zone: ZoneInfo) -> None:
    """Draws the charts side by side, each on its own scale and all over the same days."""
    days = sorted(to_datetime(row["day_ms"], zone).date() for chart in daily for row in chart.days)
    x = DAY | {
        "timeUnit": "utcyearmonthdate",
        "title": f"Day ({zone.key})",
        "axis": DAY_AXIS,
        "scale": {
            "type": "utc",
            "domain": [f"{day}T00:00:00Z" for day in (days[0], days[-1] + timedelta(1))],
        },
    }
    for column, chart in zip(st.columns(len(daily), gap="medium"), daily, strict=True):
        is_share = chart.unit == "%"
        rows = [_point(chart, row, zone) for row in chart.days if row[chart.key] is not None]
        y = {
            "field": "value",
            "type": "quantitative",
            "title": None,
            "axis": {"format": ".0%" if is_share else ",~f", "tickCount": 4},
        }
        if all(isinstance(row[chart.key], int) for row in chart.days) and not is_share:
            y["axis"] = {"labelExpr": "format(datum.value, '~s')", "tickCount": 4, "tickMinStep": 1}
        line = {"type": "line", "point": {"color": chart.colour, "size": 14}}
        mark = (line if is_share else {"type": "bar", "binSpacing": 0.5}) | {"color": chart.colour}
        with column:
            markup.show(markup.tag("p", markup.tag("b", chart.title)))
            draw_chart(
                rows,
                {"mark": mark, "encoding": {"x": x, "y": y, "tooltip": {"field": "words"}}},
                chart.title,
                210,
            )


def _point(chart: DailyChart, row: Mapping[str, Any], zone: ZoneInfo) -> dict[str, Any]:
    day, value = to_datetime(row["day_ms"], zone).date(), row[chart.key]
    amount = (
        f"{value:.1%}"
        if chart.unit == "%"
        else f"{value:{',' if isinstance(value, int) else ',.2f'}} {chart.unit}"
    )
    return {"day": day.isoformat(), "value": float(value), "words": f"{amount} on {day:%-d %B %Y}"}
