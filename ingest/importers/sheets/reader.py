"""Finds the table in a CSV or xlsx file, tolerating any separator, letter case, title or blank rows."""

import csv
import io
import re
import zipfile
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any, TypeVar

from cacheledger.core.errors import BadInput
from ingest.importers.sheets.cells import Cell, SheetNotation, detect_notation, from_workbook

MAX_BYTES = 10_000_000
MAX_UNPACKED_BYTES = 100_000_000
MAX_ROWS = 50_000
MAX_COLUMNS = 256
_HEADER_SEARCH_ROWS = 50
_NOTE_TITLES = {"note", "notes", "comment", "comments", "description", "remark", "remarks"}
_FORMULA_GUARD = re.compile(r"^'(?=[-=+@])")
"""Matches the apostrophe that stops a spreadsheet from running a name like @cf/llama as a formula."""

T = TypeVar("T")
Grid = list[list[Cell]]


@dataclass(frozen=True)
class SheetLayout:
    """Describes one kind of sheet. `columns` maps each column to the other titles that it may have."""

    columns: Mapping[str, Sequence[str]]
    required: Sequence[str]
    numbers: Sequence[str]
    dates: Sequence[str]
    totals: Sequence[str] = ()
    """Columns that must not be merged across rows, where a value could mean each row or their total."""
    label: str | None = None
    """The display-name column that a listing prints.

    It is ignored only if the sheet has every other column too, since otherwise it might be the only thing
    that says what a row is for.
    """

    def column(self, title: Cell) -> str | None:
        plain = _normalise_title(title)
        return next(
            (
                name
                for name, others in self.columns.items()
                if plain in map(_normalise_title, (name, *others))
            ),
            None,
        )


@dataclass(frozen=True)
class SheetRow:
    number: int
    cells: Mapping[str, Cell]
    """The cells that are not blank, by column."""
    notation: SheetNotation

    def optional(self, column: str, read: Callable[[Cell], T]) -> T | None:
        return self.required(column, read) if column in self.cells else None

    def required(self, column: str, read: Callable[[Cell], T]) -> T:
        if column not in self.cells:
            raise BadInput(f"{column} is empty")
        try:
            return read(self.cells[column])
        except BadInput as error:
            raise BadInput(f"{column}: {error}") from None


def read_sheet(
    path: Path, layout: SheetLayout, build: Callable[[SheetRow], T], key: Callable[[T], Hashable]
) -> tuple[T, ...]:
    """Builds a value from every row, or raises BadInput that names the row and the cause.

    Rows with the same key must agree, and are returned once.
    """
    return read_sheet_and_columns(path, layout, build, key)[0]


def read_sheet_and_columns(
    path: Path, layout: SheetLayout, build: Callable[[SheetRow], T], key: Callable[[T], Hashable]
) -> tuple[tuple[T, ...], set[str]]:
    """Like `read_sheet`, and also returns the columns that the sheet has, even if they are empty."""
    try:
        grid, header = _find_table(path, layout)
        rows = _data_rows((grid, header), layout)
    except BadInput as error:
        raise BadInput(f"{path}: {error}") from None
    titles = {column: str(title) for title in grid[header] if (column := layout.column(title))}
    renamed = {key: each for key, each in titles.items() if _normalise_title(each) != _normalise_title(key)}
    found: dict[Hashable, tuple[int, T]] = {}
    for row in rows:
        try:
            value = build(row)
            number, earlier = found.setdefault(key(value), (row.number, value))
            if earlier != value:
                raise BadInput(f"it contradicts row {number}; keep one, or give them different dates")
        except BadInput as error:
            raise BadInput(f"{path}: row {row.number}: {with_title(str(error), renamed)}") from None
    return tuple(value for _, value in found.values()), set(titles)


def with_title(problem: str, titles: Mapping[str, str]) -> str:
    """Names the column that a problem begins with by the title that its user sees."""
    for column, title in titles.items():
        if problem.startswith((f"{column}: ", f"{column} is ")):
            return title + problem.removeprefix(column)
    return problem


def _find_table(path: Path, layout: SheetLayout) -> tuple[Grid, int]:
    """Returns the one grid that has the layout's header, and the index of the header row."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise BadInput(f"cannot read it: {error.strerror}") from None
    if len(content) > MAX_BYTES:
        raise BadInput(f"it is larger than {MAX_BYTES:,} bytes")
    grids = (_read_xlsx if content.startswith(b"PK\x03\x04") else _read_csv)(content, layout)
    tables = {
        name: (grid, at) for name, grid in grids.items() if (at := _find_header(grid, layout)) is not None
    }
    if len(tables) > 1:
        raise BadInput(f"the sheets {' and '.join(map(repr, tables))} each hold such a table; keep one")
    if not tables:
        raise BadInput(f"found no header row with the columns {', '.join(layout.required)}")
    return next(iter(tables.values()))


def _read_csv(content: bytes, layout: SheetLayout) -> dict[str, Grid]:
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise BadInput("it is neither xlsx nor UTF-8 text; save it as xlsx or as CSV UTF-8") from None
    for separator in ",;\t|":
        try:
            opening = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
            if _find_header([[*row] for row in islice(opening, _HEADER_SEARCH_ROWS)], layout) is None:
                continue
        except csv.Error:
            continue
        return {"": _bounded_grid(_csv_rows(text, separator))}
    return {}


def _csv_rows(text: str, separator: str) -> Iterator[list[Cell]]:
    """Yields the rows, and detects an unclosed quotation mark.

    A blank line is appended to the text. It comes back as an empty row unless an open quotation swallows it.
    """
    lines = chain(io.StringIO(text, newline=""), ["\n"])
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        number, row = 1, next(reader)
        for following in reader:
            yield [_FORMULA_GUARD.sub("", cell.strip()) for cell in row]
            number, row = number + 1, following
    except csv.Error as error:
        raise BadInput(f"line {reader.line_num}: {error}") from None
    if row:
        raise BadInput(f"row {number}: a quotation mark is never closed")


def _read_xlsx(content: bytes, layout: SheetLayout) -> dict[str, Grid]:
    from openpyxl import load_workbook  # Slow to import, and not needed for CSV.

    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            if sum(part.file_size for part in archive.infolist()) > MAX_UNPACKED_BYTES:
                raise BadInput(f"it unpacks to more than {MAX_UNPACKED_BYTES:,} bytes")
        books = [load_workbook(io.BytesIO(content), read_only=True, data_only=only) for only in (True, False)]
        grids = {}
        for values, formulas in zip(*(book.worksheets for book in books), strict=True):
            if values.sheet_state == "visible":
                for sheet in (values, formulas):
                    sheet.reset_dimensions()  # The stated size may be wrong.
                pairs = zip(values.iter_rows(), formulas.iter_rows(values_only=True), strict=True)
                grids[values.title] = grid = _bounded_grid(list(map(from_workbook, *pair)) for pair in pairs)
                if (header := _find_header(grid, layout)) is not None:
                    _fill_down(grid, header, layout, _merged_ranges(values))
        return grids
    except BadInput:
        raise
    except Exception:  # openpyxl passes on whatever its ZIP and XML readers raise.
        raise BadInput("it is not a readable xlsx workbook; save it again as xlsx or CSV") from None


def _merged_ranges(sheet: Any) -> Iterator[tuple[int, int, int]]:
    """Yields the column, first row and last row of each merged range, counted from 0.

    openpyxl does not report merged ranges in read-only mode.
    """
    from openpyxl.utils import range_boundaries

    with sheet._get_source() as source:
        for match in re.finditer(rb"""<(?:\w+:)?mergeCell\s+ref=["'](\w+:\w+)""", source.read()):
            left, top, _, bottom = range_boundaries(match[1].decode())
            if left and top and bottom:
                yield left - 1, top - 1, bottom - 1


def _fill_down(grid: Grid, header: int, layout: SheetLayout, merged: Iterator[tuple[int, int, int]]) -> None:
    """Copies a merged range's value to all its rows.

    Only the first cell stores the value, and a blank cell would mean "all" or "always".
    """
    titles = grid[header]
    filled: dict[int, int] = {}
    for index, top, bottom in sorted(merged):
        if top <= filled.get(index, header) or top >= len(grid) or index >= min(len(titles), len(grid[top])):
            continue
        filled[index], column = bottom, layout.column(titles[index])
        for number, row in enumerate(grid[top + 1 : bottom + 1], top + 2):
            if any(cell != "" for cell in row):
                if column in layout.totals:
                    raise BadInput(f"row {number}: {column} is merged with the row above; give each its own")
                row += [""] * (index + 1 - len(row))
                row[index] = grid[top][index]


def _bounded_grid(rows: Iterator[list[Cell]]) -> Grid:
    grid: Grid = []
    for row in rows:
        if len(grid) == MAX_ROWS or any(cell != "" for cell in row[MAX_COLUMNS:]):
            raise BadInput(f"it has more than {MAX_ROWS:,} rows or {MAX_COLUMNS} columns")
        grid.append(row[:MAX_COLUMNS])
    return grid


def _find_header(grid: Grid, layout: SheetLayout) -> int | None:
    for index, row in enumerate(grid[:_HEADER_SEARCH_ROWS]):
        if set(layout.required) <= {layout.column(title) for title in row[:MAX_COLUMNS] if title}:
            return index
    return None


def _data_rows(table: tuple[Grid, int], layout: SheetLayout) -> list[SheetRow]:
    grid, header = table
    titles = grid[header]
    columns = [layout.column(title) for title in titles]
    ignored = {*_NOTE_TITLES, layout.label} if set(layout.columns) <= set(columns) else _NOTE_TITLES
    for title, column in zip(titles, columns, strict=True):
        # Ignoring a misspelt column would turn a project's budget into its entity's.
        if column is None and title != "" and _normalise_title(title) not in ignored:
            known = ", ".join(layout.columns)
            raise BadInput(f"row {header + 1}: {title!r} is not a column; use {known} or note")
        if column and columns.count(column) > 1:
            raise BadInput(f"row {header + 1}: two columns give the {column}")
    records = {}
    for number, row in enumerate(grid[header + 1 :], header + 2):
        if row == titles:
            continue
        for index, cell in enumerate(row):
            if cell != "" and (index >= len(titles) or titles[index] == ""):
                raise BadInput(f"row {number}: {cell!r} has no column; quote a value that holds a comma")
        if cells := {name: cell for name, cell in zip(columns, row, strict=False) if name and cell != ""}:
            records[number] = cells
    if not records:
        raise BadInput("there are no rows under the header")
    numbers, dates = (
        [cells[name] for cells in records.values() for name in names if name in cells]
        for names in (layout.numbers, layout.dates)
    )
    notation = detect_notation(numbers, dates)
    return [SheetRow(number, cells, notation) for number, cells in records.items()]


def _normalise_title(title: Cell) -> str:
    return re.sub(r"[\W_]+", "", str(title).casefold())
