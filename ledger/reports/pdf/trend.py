"""Draws a table of days as bar charts. Each measure gets its own chart, since their scales differ."""

from collections import Counter
from datetime import date
from math import ceil, floor, log10
from zoneinfo import ZoneInfo

from cacheledger.core.times import to_datetime
from ledger.reports.model import Table
from ledger.reports.pdf.canvas import BLUE, MARGIN_MM, MUTED, RED, Colour, PdfCanvas

_HEIGHT_MM, _AXIS_MM, _GAP_MM = 34, 12, 8
_MAX_BARS = 120
_MIN_BAR_HEIGHT_MM = 0.35


def draw_trend(canvas: PdfCanvas, table: Table, zone: ZoneInfo) -> None:
    days = [to_datetime(row[table.columns[0].key], zone).toordinal() for row in table.rows]
    first, span = min(days), max(days) - min(days) + 1
    step = ceil(span / _MAX_BARS)
    labels = {column.key: column.label for column in table.columns}
    width = (canvas.width + _GAP_MM) / len(table.charted) - _GAP_MM
    canvas.heading("Trend", following=_HEIGHT_MM + 15)
    for number, key in enumerate(table.charted):
        bars: Counter[int] = Counter()
        for day, row in zip(days, table.rows, strict=True):
            bars[(day - first) // step] += row[key] or 0
        x = MARGIN_MM + number * (width + _GAP_MM)
        title = f"{labels[key]}, by {'day' if step == 1 else f'{step:,} days'}"
        canvas.draw_line(canvas.printable(title), x, canvas.y, width, 8.5, colour=MUTED)
        values = [float(bars[each]) for each in range(ceil(span / step))]
        _draw_bars(canvas, values, x, width, RED if number else BLUE)
        y = canvas.y + 8 + _HEIGHT_MM
        canvas.draw_line(str(date.fromordinal(first)), x + _AXIS_MM, y, width - _AXIS_MM, 7, colour=MUTED)
        if span > 1:
            canvas.draw_line(str(date.fromordinal(max(days))), x, y, width, 7, colour=MUTED, align="R")
    canvas.y += _HEIGHT_MM + 12


def _draw_bars(canvas: PdfCanvas, values: list[float], x: float, width: float, colour: Colour) -> None:
    half = max(*values, 2) / 2
    power = 10 ** floor(log10(half))
    top = 2 * next(each * power for each in (1, 2, 3, 4, 5, 6, 8, 10) if each * power >= half)
    base, left, room = canvas.y + 7 + _HEIGHT_MM, x + _AXIS_MM, width - _AXIS_MM
    for share in (0, 0.5, 1):
        y = base - share * _HEIGHT_MM
        canvas.rule(y, left, room)
        canvas.draw_line(_abbreviate(share * top), x, y - 1.8, _AXIS_MM - 1.5, 7, colour=MUTED, align="R")
    pitch = room / len(values)
    thickness = min(pitch * 0.75, 10)
    for number, value in enumerate(values):
        if value > 0:
            height = max(value / top * _HEIGHT_MM, _MIN_BAR_HEIGHT_MM)
            canvas.box(
                left + (number + 0.5) * pitch - thickness / 2, base - height, thickness, height, colour
            )


def _abbreviate(value: float) -> str:
    power = min(int(log10(max(value, 1))) // 3, 4)
    return f"{value / 1000**power:g}{('', 'k', 'M', 'G', 'T')[power]}"
