"""A table across pages, with its header on each."""

from collections.abc import Sequence

from ledger.reports.pdf.canvas import MARGIN_MM, SHADING, TEXT_COLOUR, PdfCanvas, line_height_mm

_FONT_SIZE = 7.5
_PAD_MM = 1.3
_LINE_MM = line_height_mm(_FONT_SIZE)
_LONGEST_WORD_MM = 42
_MAX_ROW_LINES = 20


def draw_table(
    sheet: PdfCanvas, title: str, head: Sequence[str], rows: Sequence[Sequence[str]], numeric: Sequence[bool]
) -> None:
    widths = _column_widths(sheet, head, rows)

    def wrapped(cells: Sequence[str], bold: bool = False) -> list[list[str]]:
        return [
            sheet.wrap(cell, width - 2 * _PAD_MM, _FONT_SIZE, bold)
            for cell, width in zip(cells, widths, strict=True)
        ]

    def draw(cells: list[list[str]], bold: bool = False) -> None:
        if bold:
            sheet.box(MARGIN_MM, sheet.y, sheet.width, _row_height(cells), SHADING)
        x = MARGIN_MM + _PAD_MM
        for lines, width, right in zip(cells, widths, numeric, strict=True):
            for number, line in enumerate(lines):
                y, room = sheet.y + _PAD_MM / 1.5 + number * _LINE_MM, width - 2 * _PAD_MM
                sheet.draw_line(
                    line, x, y, room, _FONT_SIZE, bold=bold, colour=TEXT_COLOUR, align="R" if right else "L"
                )
            x += width
        sheet.y += _row_height(cells)
        sheet.rule(sheet.y)

    header = wrapped(head, bold=True)
    # A row that is taller than a page goes on in further rows.
    parts = [
        [lines[first : first + _MAX_ROW_LINES] for lines in cells]
        for cells in map(wrapped, rows)
        for first in range(0, max(map(len, cells)), _MAX_ROW_LINES)
    ]
    sheet.heading(
        title, following=1 + _row_height(header) + sum(map(_row_height, parts[: 1 if len(parts) > 6 else 6]))
    )
    draw(header, bold=True)
    for cells in parts:
        if not sheet.fits(_row_height(cells)):
            sheet.new_page()
            sheet.paragraph(f"{title} (continued)", bold=True)
            draw(header, bold=True)
        draw(cells)
    sheet.y += 1.5


def _row_height(cells: list[list[str]]) -> float:
    return max(map(len, cells)) * _LINE_MM + _PAD_MM * 4 / 3


def _column_widths(sheet: PdfCanvas, head: Sequence[str], rows: Sequence[Sequence[str]]) -> list[float]:
    """Each column gets its longest word, and what is left goes to those that would wrap most."""
    least, most = [], []
    space = sheet.measure(" ", _FONT_SIZE)
    for label, *cells in zip(head, *rows, strict=True):
        words = [
            [sheet.measure(word, _FONT_SIZE) for word in sheet.printable(c).split(" ")] for c in set(cells)
        ]
        labelled = max(sheet.measure(word, _FONT_SIZE, True) for word in sheet.printable(label).split(" "))
        word = min(max(labelled, *map(max, words)), _LONGEST_WORD_MM)
        whole = max(sum(each) + space * (len(each) - 1) for each in words)
        least.append(word + 2 * _PAD_MM)
        most.append(max(word, min(whole, sheet.width)) + 2 * _PAD_MM)
    if sum(least) >= sheet.width:
        return [each * sheet.width / sum(least) for each in least]
    if sum(most) <= sheet.width:
        return [each + (sheet.width - sum(most)) / len(most) for each in most]
    # Short cells, such as a time, are satisfied first, so that only long ones wrap.
    widths, spare = list(least), sheet.width - sum(least)
    for done, column in enumerate(sorted(range(len(head)), key=lambda n: most[n] - least[n])):
        more = min(most[column] - least[column], spare / (len(head) - done))
        widths[column] += more
        spare -= more
    return widths
