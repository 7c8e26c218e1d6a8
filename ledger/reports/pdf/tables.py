"""Draws a table that may span pages, and repeats its header on each."""

from collections.abc import Sequence

from ledger.reports.pdf.canvas import MARGIN_MM, SHADING, TEXT_COLOUR, PdfCanvas, line_height_mm

_FONT_SIZE = 7.5
_PAD_MM = 1.3
_LINE_MM = line_height_mm(_FONT_SIZE)
_LONGEST_WORD_MM = 42
_MAX_ROW_LINES = 20


def draw_table(
    canvas: PdfCanvas,
    title: str,
    labels: Sequence[str],
    rows: Sequence[Sequence[str]],
    numeric: Sequence[bool],
    totals: Sequence[Sequence[str]] = (),
    remark: str = "",
) -> None:
    widths = _column_widths(canvas, labels, rows, totals)

    def wrapped(cells: Sequence[str], bold: bool = False) -> list[list[str]]:
        return [
            canvas.wrap(cell, width - 2 * _PAD_MM, _FONT_SIZE, bold)
            for cell, width in zip(cells, widths, strict=True)
        ]

    def draw(cells: list[list[str]], bold: bool = False) -> None:
        if bold:
            canvas.box(MARGIN_MM, canvas.y, canvas.width, _row_height(cells), SHADING)
        x = MARGIN_MM + _PAD_MM
        for lines, width, right in zip(cells, widths, numeric, strict=True):
            for number, line in enumerate(lines):
                y, room = canvas.y + _PAD_MM / 1.5 + number * _LINE_MM, width - 2 * _PAD_MM
                canvas.draw_line(
                    line, x, y, room, _FONT_SIZE, bold=bold, colour=TEXT_COLOUR, align="R" if right else "L"
                )
            x += width
        canvas.y += _row_height(cells)
        canvas.rule(canvas.y)

    header = wrapped(labels, bold=True)
    # A row that is taller than a page is split into several rows.
    parts = [
        [lines[first : first + _MAX_ROW_LINES] for lines in cells]
        for cells in map(wrapped, rows)
        for first in range(0, max(map(len, cells)), _MAX_ROW_LINES)
    ]
    canvas.heading(
        title,
        following=(11 if remark else 1)
        + _row_height(header)
        + sum(map(_row_height, parts[: 1 if len(parts) > 3 else 3])),
    )
    if remark:
        canvas.paragraph(remark)
    draw(header, bold=True)
    for number, cells in enumerate([*parts, *(wrapped(each, bold=True) for each in totals)]):
        if not canvas.fits(_row_height(cells)):
            canvas.new_page()
            canvas.paragraph(f"{title} (continued)", bold=True)
            draw(header, bold=True)
        draw(cells, bold=number >= len(parts))
    canvas.y += 1.5


def _row_height(cells: list[list[str]]) -> float:
    return max(map(len, cells)) * _LINE_MM + _PAD_MM * 4 / 3


def _column_widths(
    canvas: PdfCanvas, labels: Sequence[str], rows: Sequence[Sequence[str]], totals: Sequence[Sequence[str]]
) -> list[float]:
    """Each column gets its longest word, and what is left goes to those that would wrap most."""
    minimums, preferred = [], []
    space = canvas.measure(" ", _FONT_SIZE)
    for column, (label, *cells) in enumerate(zip(labels, *rows, strict=True)):
        bold = " ".join([label, *(each[column] for each in totals)])
        words = [
            [canvas.measure(word, _FONT_SIZE) for word in canvas.printable(c).split(" ")] for c in set(cells)
        ]
        labelled = max(canvas.measure(word, _FONT_SIZE, True) for word in canvas.printable(bold).split(" "))
        word = min(max(labelled, *map(max, words)), _LONGEST_WORD_MM)
        whole = max(sum(each) + space * (len(each) - 1) for each in words)
        minimums.append(word + 2 * _PAD_MM)
        preferred.append(max(word, min(whole, canvas.width)) + 2 * _PAD_MM)
    if sum(minimums) >= canvas.width:
        return [each * canvas.width / sum(minimums) for each in minimums]
    if sum(preferred) <= canvas.width:
        return [each + (canvas.width - sum(preferred)) / len(preferred) for each in preferred]
    # Short cells, such as a time, are satisfied first, so that only long ones wrap.
    widths, spare = list(minimums), canvas.width - sum(minimums)
    for done, column in enumerate(sorted(range(len(labels)), key=lambda n: preferred[n] - minimums[n])):
        more = min(preferred[column] - minimums[column], spare / (len(labels) - done))
        widths[column] += more
        spare -= more
    return widths
