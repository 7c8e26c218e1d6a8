"""Lays a report out: title, subject, coverage, figures, trend, tables, notes and definitions."""

from collections.abc import Mapping, Sequence

from cacheledger.core.currencies import round_money
from cacheledger.core.errors import BadInput
from cacheledger.core.times import to_datetime
from ledger.analytics.coverage import Coverage
from ledger.reports.display_names import DisplayNames
from ledger.reports.file_labels import describe_file
from ledger.reports.model import DAY_KEY, NUMERIC_KINDS, Column, Figure, Report, Table
from ledger.reports.pdf.canvas import AMBER, BLUE, MARGIN_MM, MUTED, SHADING, PdfCanvas, line_height_mm
from ledger.reports.pdf.tables import draw_table
from ledger.reports.pdf.trend import draw_trend

MAX_ROWS = 5000
_MAX_PORTRAIT_COLUMNS = 8
_MAX_GAPS_SHOWN = 40


def to_pdf(report: Report, names: DisplayNames) -> bytes:
    """Renders everything but the details. The same report always gives the same bytes."""
    tables = [table for table in report.tables if not table.detail]
    if (rows := sum(len(table.rows) for table in tables if not table.page)) > MAX_ROWS:
        raise BadInput(
            f"a PDF holds at most {MAX_ROWS:,} rows, not {rows:,}; choose a shorter period, or Excel"
        )
    covered = report.coverage
    is_wide = any(len(_main_columns(table)) > _MAX_PORTRAIT_COLUMNS for table in tables if table.rows)
    landscape = is_wide and not report.introduction  # One with an introduction is read like a letter.
    canvas = PdfCanvas(landscape=landscape, created=to_datetime(covered.last_received or 0))
    canvas.pdf.set_title(report.title)
    canvas.pdf.set_creator("cacheledger")
    canvas.pdf.set_lang("en")
    _draw_header(canvas, report, names)
    figures = [figure for figure in report.figures if not figure.detail]
    _draw_figures(canvas, figures, names)
    for table in report.tables:
        if table.charted and table.rows:
            draw_trend(canvas, table, names.zone)
    for table in sorted(tables, key=lambda each: each.page is not None):  # Totals come before long lists.
        _draw_report_table(canvas, table, names)
    if report.notes:
        canvas.heading("How to read this", following=10)
    for note in report.notes:
        canvas.paragraph(note)
    if report.counts_events:
        _draw_gaps(canvas, covered)
    _draw_log_sizes(canvas, covered, names)
    columns = (each for table in tables if table.rows for each in _main_columns(table))
    _draw_definitions(canvas, [*figures, *columns])
    if canvas.has_escapes:
        words = "A character that cannot be printed here is written as its Unicode number, in brackets."
        canvas.paragraph(words, 8, colour=MUTED)
    state = [f"Coverage {'complete' if covered.complete else 'incomplete'}"] * report.counts_events
    return canvas.finish(" · ".join([report.title, *state, *describe_file(report, names).values()]))


def _draw_header(canvas: PdfCanvas, report: Report, names: DisplayNames) -> None:
    covered = report.coverage
    canvas.box(0, 0, canvas.pdf.w, 4, BLUE)
    canvas.paragraph(report.title, 20, bold=True)
    _draw_facts(canvas, describe_file(report, names))
    canvas.y += 2
    for text in report.introduction:
        canvas.paragraph(text, 10)
        canvas.y += 1
    if report.counts_events and covered.complete:
        canvas.paragraph(covered.headline)
    elif report.counts_events:
        canvas.paragraph(f"{covered.headline} What is missing is listed at the end.", bold=True, colour=AMBER)
    for caveat in covered.caveats:
        canvas.paragraph(caveat, colour=AMBER)
    for table in (each for each in report.tables if each.is_partial and not each.detail):
        canvas.paragraph(f"{table.title}: {_describe_cut(table)}", bold=True, colour=AMBER)
    canvas.y += 3


def _draw_facts(canvas: PdfCanvas, facts: Mapping[str, str]) -> None:
    labels = {label: canvas.printable(label) for label in facts}
    indent = min(max(canvas.measure(each, 10) for each in labels.values()) + 5, canvas.width / 2)
    for label, text in facts.items():
        canvas.make_room(line_height_mm(10))
        canvas.draw_line(labels[label], MARGIN_MM, canvas.y, indent, 10, colour=MUTED)
        for line in canvas.wrap(text, canvas.width - indent, 10):
            canvas.make_room(line_height_mm(10))
            canvas.draw_line(line, MARGIN_MM + indent, canvas.y, canvas.width - indent, 10)
            canvas.y += line_height_mm(10)


def _describe_cut(table: Table) -> str:
    first = table.page.offset if table.page else 0
    span = f"rows {first + 1:,} to {first + len(table.rows):,}" if table.rows else "none"
    return f"this PDF lists {span} of {table.total_rows:,}. For the rest, choose a shorter period, or Excel."


def _cell_text(column: Column, row: Mapping[str, object], names: DisplayNames) -> str:
    text = names.words(column.key, column.kind, row)
    return text[:10] if column.key == DAY_KEY else text


def _draw_figures(canvas: PdfCanvas, figures: Sequence[Figure], names: DisplayNames) -> None:
    values = {figure.key: figure.value for figure in figures}
    across = len(figures) if 2 < len(figures) <= 5 else 3 if len(figures) in (6, 9) else 4
    pitch = (canvas.width + 3) / across
    room = pitch - 8
    texts = [_figure_text(figure, values, names) for figure in figures]
    widest = max((canvas.measure(canvas.printable(text), 15, True) for text in texts), default=0)
    large = max(15 * room / max(widest, room) // 0.5 / 2, 10)
    for first in range(0, len(figures), across):
        cards = [
            [(line, 8.0, False) for line in canvas.wrap(_label(figure), room, 8)]
            + [(line, large, True) for line in canvas.wrap(text, room, large, True)]
            for figure, text in list(zip(figures, texts, strict=True))[first : first + across]
        ]
        height = 4 + max(sum(line_height_mm(size) for _, size, _ in card) for card in cards)
        canvas.make_room(height)
        for number, card in enumerate(cards):
            x, y = MARGIN_MM + number * pitch, canvas.y + 2
            canvas.box(x, canvas.y, pitch - 3, height, SHADING)
            for line, size, bold in card:
                canvas.draw_line(line, x + 2.5, y, room, size, bold=bold)
                y += line_height_mm(size)
        canvas.y += height + 3


def _figure_text(figure: Figure, values: Mapping[str, object], names: DisplayNames) -> str:
    if figure.value is None:
        return "Not known"
    if figure.kind == "money" and figure.unit:  # An amount that rounds to zero must not look free.
        values = {**values, figure.key: round_money(figure.value, figure.unit) or figure.value}
    return f"{names.words(figure.key, figure.kind, values)} {figure.unit or ''}".strip()


def _label(term: Figure | Column) -> str:
    return term.label + (" (tokens)" if term.kind == "tokens" and "token" not in term.label.lower() else "")


def _main_columns(table: Table) -> list[Column]:
    return [column for column in table.columns if not column.detail]


def _draw_report_table(canvas: PdfCanvas, table: Table, names: DisplayNames) -> None:
    if table.rows:
        columns = _main_columns(table)
        head = list(map(_label, columns))
        rows = [[_cell_text(each, row, names) for each in columns] for row in table.rows]
        totals = table.total_cells(columns, lambda each, row: names.words(each.key, each.kind, row))
        numeric = [each.kind in NUMERIC_KINDS for each in columns]
        draw_table(canvas, table.title, head, rows, numeric, totals, table.remark)
    else:
        canvas.heading(table.title, following=6)
        for line in filter(None, ["" if table.total_rows else table.empty, table.remark]):
            canvas.paragraph(line)
    if table.is_partial:
        canvas.paragraph(f"Not whole: {_describe_cut(table)}", 8, colour=AMBER)


def _draw_definitions(canvas: PdfCanvas, terms: Sequence[Figure | Column]) -> None:
    if defined := {term.label: term.definition for term in terms if term.definition}:
        canvas.heading("Definitions", following=10)
    for label in sorted(defined):
        canvas.paragraph(f"{label}: {defined[label]}", 8, colour=MUTED)


def _draw_gaps(canvas: PdfCanvas, covered: Coverage) -> None:
    canvas.heading("How complete this is", following=10)
    if not covered.holes:
        canvas.paragraph(covered.headline)
    for gap in covered.holes[:_MAX_GAPS_SHOWN]:
        canvas.paragraph(gap.explanation)
    if len(covered.holes) > _MAX_GAPS_SHOWN:
        canvas.paragraph(f"And {len(covered.holes) - _MAX_GAPS_SHOWN:,} more, which the Excel file lists.", 8)


def _draw_log_sizes(canvas: PdfCanvas, covered: Coverage, names: DisplayNames) -> None:
    if covered.logs:
        canvas.y += 2
        canvas.paragraph(
            "For an auditor: the size of each of the ledger's logs when this was made, for all periods and "
            "entities. Signed entries cannot be changed unnoticed.",
            8,
            colour=MUTED,
        )
    for log in covered.logs:
        signed = f"{log.signed:,} signed, at {names.time(log.signed_at)}" if log.signed_at else "none signed"
        canvas.paragraph(f"Log {log.log}: {log.entries:,} entries; {signed}.", 8, colour=MUTED)
