"""Writes a sheet's rows as a workbook that the reader takes back unchanged. With no rows it is a template."""

import io
from collections.abc import Iterable
from decimal import Decimal
from typing import Any
from zoneinfo import ZoneInfo

from ingest.importers.sheets.kinds import SheetKind

_EXACT_DIGITS = 15
"""A spreadsheet rounds a longer number, so that is written as text."""


def write_sheet(kind: SheetKind, rows: Iterable[Any], zone: ZoneInfo) -> bytes:
    from openpyxl import Workbook  # Slow to import.
    from openpyxl.styles import Font
    from openpyxl.utils import get_column_letter

    book = Workbook()
    table, guide = book.worksheets[0], book.create_sheet("How to fill it in")
    table.title, table.freeze_panes = kind.name.replace("-", " ").capitalize(), "A2"
    table.append([each.label for each in kind.fields])
    for index, field in enumerate(kind.fields, 1):
        table.cell(1, index).font = Font(bold=True)
        column = table.column_dimensions[get_column_letter(index)]
        column.width = 22
        if field.column not in kind.layout.numbers:
            column.number_format = "@"  # Text, so that a cost centre typed as 0042 keeps its zeros.
    for number, row in enumerate(rows, 2):
        for index, (name, text) in enumerate(kind.cells(row, zone).items(), 1):
            if text and name in kind.layout.numbers and len(text) <= _EXACT_DIGITS:
                table.cell(number, index, Decimal(text))
            elif text:
                cell = table.cell(number, index, text)
                cell.data_type, cell.number_format = "s", "@"  # Never a formula.
    guide.append(["Column", "Needed", "Example", "Meaning"])
    for each in kind.fields:
        needed = "Always" if each.column in kind.layout.required else "Optional"
        choices = f" One of: {', '.join(each.choices)}." if each.choices else ""
        guide.append([each.label, needed, each.example, each.meaning + choices])
    for title, width in zip(guide[1], (22, 12, 16, 120), strict=True):
        title.font, guide.column_dimensions[title.column_letter].width = Font(bold=True), width
    book.save(out := io.BytesIO())
    return out.getvalue()
