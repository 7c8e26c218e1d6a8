"""Colours and encodings for all charts. The palette is Okabe and Ito's, and suits light and dark themes."""

from collections.abc import Mapping, Sequence
from typing import Any

import streamlit as st

BLUE, RED, GREY = "#1a86c7", "#d55e00", "#8c8c8c"
ORANGE, GREEN, PINK, SKY = "#e69f00", "#009e73", "#cc79a7", "#56b4e9"
PALETTE = (BLUE, ORANGE, GREEN, RED, PINK, SKY, GREY)

DAY = {"field": "day", "type": "temporal", "scale": {"type": "utc"}}
"""For days written as 2026-07-31. On a UTC scale, the browser's own zone cannot move them."""
DAY_AXIS = {"format": "%-d %b", "labelOverlap": True, "tickMinStep": 86_400_000}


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
