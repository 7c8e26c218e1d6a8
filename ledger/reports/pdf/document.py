"""Lays a report out: title, period, coverage, figures, trend, tables, notes and the ledger's position."""

from collections.abc import Mapping, Sequence

from ledger.core.errors import BadInput
from ledger.core.times import END_OF_TIME_MS, Period, to_datetime
from ledger.reading.coverage import Coverage
from ledger.reports.naming import Naming
from ledger.reports.pdf.grid import draw_grid
from ledger.reports.pdf.sheet import AMBER, BLUE, MARGIN_MM, QUIET, WASH, Sheet, line_mm
from ledger.reports.pdf.trend import draw_trend
from ledger.reports.shape import NUMERIC, Column, Figure, Report, Table

MOST_ROWS = 5000
_MOST_COLUMNS_UPRIGHT = 8
_HOLES_SHOWN = 40


def to_pdf(report: Report, naming: Naming) -> bytes:
    """All that is not a detail. The same report gives the same bytes, whenever it is asked for."""
    tables = [table for table in report.tables if not table.detail]
    if (rows := sum(len(table.rows) for table in tables)) > MOST_ROWS:
        raise BadInput(f"a PDF holds at most {MOST_ROWS:,} rows, not {rows:,}; ask for less, or take CSV")
    covered = report.coverage
    landscape = any(len(_columns(table)) > _MOST_COLUMNS_UPRIGHT for table in tables if table.rows)
    sheet = Sheet(landscape=landscape, created=to_datetime(covered.last_received or 0))
    sheet.pdf.set_title(report.title)
    sheet.pdf.set_creator("cacheledger")
    sheet.pdf.set_lang("en")
    _opening(sheet, report, naming)
    figures = [figure for figure in report.figures if not figure.detail]
    _figures(sheet, figures, naming)
    for table in report.tables:
        if table.charted and table.rows:
            draw_trend(sheet, table)
    for table in tables:
        _table(sheet, table, naming)
    _notes(sheet, report.notes, [*figures, *(each for table in tables for each in _columns(table))])
    _coverage(sheet, covered, naming)
    if sheet.spelled_out:
        words = "A character that cannot be printed here is written as its Unicode number, in brackets."
        sheet.paragraph(words, 8, colour=QUIET)
    position = f"{sum(log.entries for log in covered.logs):,} ledger entries"
    state = "complete" if covered.complete else "incomplete"
    return sheet.finish(f"cacheledger · Coverage {state} · {position} · {report.title}")


def _opening(sheet: Sheet, report: Report, naming: Naming) -> None:
    covered = report.coverage
    sheet.box(0, 0, sheet.pdf.w, 4, BLUE)
    sheet.paragraph(report.title, 20, bold=True)
    sheet.paragraph(_period(covered.period, naming), 10, colour=QUIET)
    for entity in covered.entities:
        sheet.paragraph(naming.entities.get(entity, entity), 10, colour=QUIET)
    if not covered.entities:
        sheet.paragraph("All entities", 10, colour=QUIET)
    sheet.y += 2
    if covered.complete:
        sheet.paragraph(covered.headline)
    else:
        sheet.paragraph(f"{covered.headline} What is missing is listed at the end.", bold=True, colour=AMBER)
    for caveat in covered.caveats:
        sheet.paragraph(caveat, colour=AMBER)
    sheet.y += 3


def _period(period: Period, naming: Naming) -> str:
    start = f"From {naming.time(period.start)}" if period.start else "From the first entry"
    end = f"up to {naming.time(period.end)}" if period.end < END_OF_TIME_MS else "to the newest"
    return f"{start} {end} (times in {naming.zone.key})"


def _figures(sheet: Sheet, figures: Sequence[Figure], naming: Naming) -> None:
    values = {figure.key: figure.value for figure in figures}
    across = len(figures) if 2 < len(figures) <= 5 else 3 if len(figures) in (6, 9) else 4
    pitch = (sheet.width + 3) / across
    room = pitch - 8
    texts = [_value(figure, values, naming) for figure in figures]
    widest = max((sheet.measure(sheet.legible(text), 15, True) for text in texts), default=0)
    large = max(15 * room / max(widest, room) // 0.5 / 2, 10)
    for first in range(0, len(figures), across):
        cards = [
            [(line, 8.0, False) for line in sheet.wrap(_label(figure), room, 8)]
            + [(line, large, True) for line in sheet.wrap(text, room, large, True)]
            for figure, text in list(zip(figures, texts, strict=True))[first : first + across]
        ]
        height = 4 + max(sum(line_mm(size) for _, size, _ in card) for card in cards)
        sheet.make_room(height)
        for number, card in enumerate(cards):
            x, y = MARGIN_MM + number * pitch, sheet.y + 2
            sheet.box(x, sheet.y, pitch - 3, height, WASH)
            for line, size, bold in card:
                sheet.put(line, x + 2.5, y, room, size, bold=bold)
                y += line_mm(size)
        sheet.y += height + 3


def _value(figure: Figure, values: Mapping[str, object], naming: Naming) -> str:
    if figure.value is None:
        return "Not known"
    return f"{naming.words(figure.key, figure.kind, values)} {figure.unit or ''}".strip()


def _label(term: Figure | Column) -> str:
    return term.label + (" (tokens)" if term.kind == "tokens" and "token" not in term.label.lower() else "")


def _columns(table: Table) -> list[Column]:
    return [column for column in table.columns if not column.detail]


def _table(sheet: Sheet, table: Table, naming: Naming) -> None:
    if table.rows:
        columns = _columns(table)
        head = list(map(_label, columns))
        rows = [[naming.words(each.key, each.kind, row) for each in columns] for row in table.rows]
        draw_grid(sheet, table.title, head, rows, [each.kind in NUMERIC for each in columns])
    else:
        sheet.heading(table.title, following=6)
        if not table.total_rows:
            sheet.paragraph(table.empty)
    if table.page and table.total_rows and table.total_rows > len(table.rows):
        first = table.page.skipped
        span = f"Rows {first + 1:,} to {first + len(table.rows):,}" if table.rows else "Past the last row"
        sheet.paragraph(f"{span} of {table.total_rows:,}.", 8, colour=QUIET)


def _notes(sheet: Sheet, notes: Sequence[str], terms: Sequence[Figure | Column]) -> None:
    defined = {term.label: term.definition for term in terms if term.definition}
    if notes or defined:
        sheet.heading("How to read this")
    for note in notes:
        sheet.paragraph(note)
    for label in sorted(defined):
        sheet.paragraph(f"{label}: {defined[label]}", 8, colour=QUIET)


def _coverage(sheet: Sheet, covered: Coverage, naming: Naming) -> None:
    sheet.heading("Coverage")
    sheet.paragraph(covered.headline)
    for hole in covered.holes[:_HOLES_SHOWN]:
        sheet.paragraph(hole.explanation, 8)
    if len(covered.holes) > _HOLES_SHOWN:
        sheet.paragraph(f"And {len(covered.holes) - _HOLES_SHOWN:,} more, in the coverage report.", 8)
    rows = [
        [log.log, f"{log.entries:,}", f"{log.signed:,}", naming.words("at", "time", {"at": log.signed_at})]
        for log in covered.logs
    ]
    if rows:
        head = ["Log", "Entries in this report", "Entries under a signed checkpoint", "Signed"]
        draw_grid(sheet, "Ledger position", head, rows, [False, True, True, True])
