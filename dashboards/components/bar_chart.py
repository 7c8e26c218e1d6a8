"""A horizontal bar chart that keeps the given order and leaves room for each name."""

from collections.abc import Mapping, Sequence
from decimal import Decimal
from math import ceil
from typing import Any

from dashboards.components import charts

Bar = tuple[str, str, float | Decimal]
"""A name, a series and an amount."""

_MAX_NAME_LENGTH = 60


def draw_bars(
    bars: Sequence[Bar], colours: Mapping[str, str], unit: str, description: str, *, stacked: bool = False
) -> None:
    """Draws each name's series side by side, or stacked. The tooltip shows a long name in full."""
    if not bars:
        return
    order = list(colours)
    rows = [
        {
            "name": name,
            "series": series,
            "order": order.index(series),
            "amount": float(amount),
            "words": f"{name}. {series}: {amount:,} {unit}",
        }
        for name, series, amount in bars
    ]
    is_count = all(isinstance(amount, int) for _, _, amount in bars)
    legend = {"title": None, "orient": "top", "labelLimit": 0, "columns": 3} if len(order) > 1 else None
    encoding: dict[str, Any] = {
        "y": {
            "field": "name",
            "type": "nominal",
            "sort": None,
            "title": None,
            "axis": {
                "labelLimit": _MAX_NAME_LENGTH * 7,
                "maxExtent": _MAX_NAME_LENGTH * 8,
                "labelOverlap": False,
            },
        },
        "x": {
            "field": "amount",
            "type": "quantitative",
            "title": unit[:1].upper() + unit[1:],
            "axis": {"tickCount": 6} | ({"tickMinStep": 1} if is_count else {}),
        },
        "color": charts.series_encoding(colours) | {"legend": legend},
        "tooltip": {"field": "words"},
    }
    encoding |= {"order": {"field": "order"}} if stacked else {"yOffset": {"field": "series", "sort": order}}
    row_height = 28 if stacked or len(order) == 1 else 14 * len(order) + 8
    margins = 85 + (20 + 20 * ceil(len(order) / 3) if legend else 0)
    height = margins + row_height * len({row["name"] for row in rows})
    charts.draw_chart(rows, {"mark": "bar", "encoding": encoding}, description, height=height)
