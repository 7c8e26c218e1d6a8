"""Writes a report as an Excel workbook for people: a sheet that says what it is, then one for each table."""

import io
import re
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from typing import Any

from openpyxl import Workbook
from openpyxl.cell import WriteOnlyCell
from openpyxl.styles import Alignment, Font
from openpyxl.utils import get_column_letter

from cacheledger.core.times import to_datetime
from ledger.reports.display_names import DisplayNames
from ledger.reports.file_labels import describe_file
from ledger.reports.model import DAY_KEY, NUMERIC_KINDS, Column, Figure, Report, Table, ValueKind

_ABOUT = "About this file"
_MAX_TITLE_LENGTH, _MAX_CELL_LENGTH = 31, 32_767
_CUT = " [cut here: a cell holds no more]"
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_NOT_IN_TITLE = re.compile(r"[\\/*?:\[\]']")
_EXCEL_ESCAPE = re.compile("_(?=x[0-9A-Fa-f]{4}_)")
_NUMBER_FORMATS = {"share": "0.0%", "money": "#,##0.00######", "duration": "#,##0.000"}
_UNITS = {"tokens": "tokens", "bytes": "bytes", "duration": "seconds"}
_BOLD, _WRAPPED = Font(bold=True), Alignment(wrap_text=True, vertical="top", horizontal="left")
_SAMPLED_ROWS = 50


def to_xlsx(report: Report, names: DisplayNames) -> bytes:
    book = Workbook(write_only=True)
    book.properties.creator = "cacheledger"
    titles = [_ABOUT]
    for table in report.tables:
        titles.append(_sheet_title(table.title, titles))
    about = book.create_sheet(_ABOUT)
    about.column_dimensions["A"].width, about.column_dimensions["B"].width = 36, 110
    for label, value, number_format in _about_rows(report, names, titles[1:]):
        cell = _cell(about, value, number_format)
        cell.alignment = _WRAPPED
        about.append([_heading(about, label), cell])
    for table, title in zip(report.tables, titles[1:], strict=True):
        _write_table(book.create_sheet(title), table, names)
    with io.BytesIO() as file:
        book.save(file)
        return file.getvalue()


def _about_rows(report: Report, names: DisplayNames, titles: Sequence[str]) -> Iterator[tuple[str, Any, str]]:
    covered = report.coverage
    yield "Report", report.title, ""
    yield from ((label, text, "") for label, text in describe_file(report, names).items())
    yield from (("Introduction", text, "") for text in report.introduction)
    if report.counts_events:
        yield "Coverage", covered.headline, ""
        yield from (("Missing", gap.explanation, "") for gap in covered.holes)
    yield from (("Caution", caveat, "") for caveat in covered.caveats)
    values = {figure.key: figure.value for figure in report.figures}
    for figure in (each for each in report.figures if not each.detail):
        label = _label(figure, names) + (f" ({figure.unit})" if figure.unit else "")
        value, number_format = _typed(figure.key, figure.kind, values, names)
        yield label, "Not known" if value is None else value, number_format
    for table, title in zip(report.tables, titles, strict=True):
        yield f"Sheet: {title}", f"{table.title}. {_describe_rows(table)}", ""
    yield from (("Note", note, "") for note in report.notes)
    terms: list[Figure | Column] = [*report.figures, *(c for table in report.tables for c in table.columns)]
    defined = {term.label: term.definition for term in terms if term.definition}
    yield from (("Definition", f"{label}: {defined[label]}", "") for label in sorted(defined))


def _describe_rows(table: Table) -> str:
    if table.is_partial:
        return f"Only the first {len(table.rows):,} of {table.total_rows:,} rows: choose a shorter period."
    return f"Rows: {len(table.rows):,}, which is all of them." if table.rows else table.empty


def _write_table(sheet: Any, table: Table, names: DisplayNames) -> None:
    columns = sorted(table.columns, key=lambda column: column.detail)
    for number, column in enumerate(columns, 1):
        sample = (names.words(column.key, column.kind, row) for row in table.rows[:_SAMPLED_ROWS])
        longest = max(map(len, [_label(column, names), *sample]))
        sheet.column_dimensions[get_column_letter(number)].width = min(longest + 4, 60)
    sheet.freeze_panes = "A2"
    sheet.append([_heading(sheet, _label(column, names)) for column in columns])
    for row in table.rows:
        sheet.append([_cell(sheet, *_typed(each.key, each.kind, row, names)) for each in columns])
    if not table.rows:
        sheet.append([_cell(sheet, table.empty)])
    if table.totals:
        sheet.append([])  # So that sorting or filtering the rows leaves the totals out.
    for total in table.totals:
        sums = (
            None if total.get(each.key) is None else _cell(sheet, *_typed(each.key, each.kind, total, names))
            for each in columns[1:]
        )
        sheet.append([_heading(sheet, "Total"), *sums])


def _typed(key: str, kind: ValueKind, row: Mapping[str, Any], names: DisplayNames) -> tuple[Any, str]:
    """Returns a cell's value and its number format."""
    value = row[key]
    if value is None:
        words = names.words(key, kind, row)
        return words if any(map(str.isalpha, words)) else None, ""
    if kind == "time":
        moment = to_datetime(value, names.zone).replace(tzinfo=None)
        return (moment.date(), "yyyy-mm-dd") if key == DAY_KEY else (moment, "yyyy-mm-dd hh:mm:ss")
    if kind in NUMERIC_KINDS and isinstance(value, int | float | Decimal):
        whole = "#,##0" if isinstance(value, int) else "#,##0.0###"
        return value / 1000 if kind == "duration" else value, _NUMBER_FORMATS.get(kind, whole)
    return names.words(key, kind, row), ""


def _label(term: Figure | Column, names: DisplayNames) -> str:
    unit = names.zone.key if term.kind == "time" else _UNITS.get(term.kind)
    return f"{term.label} ({unit})" if unit and unit[:-1] not in term.label.lower() else term.label


def _heading(sheet: Any, text: str) -> Any:
    cell = _cell(sheet, text)
    cell.font, cell.alignment = _BOLD, _WRAPPED
    return cell


def _cell(sheet: Any, value: Any, number_format: str = "") -> Any:
    if not isinstance(value, str):
        cell = WriteOnlyCell(sheet, value)
        cell.number_format = number_format or "General"
        return cell
    text = _EXCEL_ESCAPE.sub("_x005F_", _NOT_IN_XML.sub(lambda found: f"[U+{ord(found[0]):04X}]", value))
    if len(text) > _MAX_CELL_LENGTH:
        text = text[: _MAX_CELL_LENGTH - len(_CUT)] + _CUT
    cell = WriteOnlyCell(sheet, text)
    cell.data_type = "s"  # Else openpyxl would write "=..." as a formula, and "#N/A" as an error.
    if text.lstrip().startswith(("=", "+", "-", "@")):
        cell.quotePrefix = True  # So it stays text when someone edits the cell.
    return cell


def _sheet_title(title: str, taken: Sequence[str]) -> str:
    """Excel limits a title's length and characters, and ignores letter case when it compares two."""
    words = _NOT_IN_XML.sub(" ", _NOT_IN_TITLE.sub("", title)).strip() or "Table"
    if len(words) > _MAX_TITLE_LENGTH:
        words = words[:_MAX_TITLE_LENGTH].rsplit(" ", 1)[0][: _MAX_TITLE_LENGTH - 1].rstrip(",") + "…"
    if words.casefold() in map(str.casefold, taken):
        return f"{words[: _MAX_TITLE_LENGTH - 5]} ({len(taken)})"
    return words
