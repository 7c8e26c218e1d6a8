"""Parses numbers, dates and names as people type them. Ambiguous values are refused."""

import re
from calendar import monthrange
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime
from decimal import ROUND_DOWN, Decimal
from typing import Any, get_args

from cacheledger.core.currencies import DECIMAL_PLACES
from cacheledger.core.errors import BadInput
from cacheledger.core.money.typed_numbers import number_candidates
from cacheledger.core.times import parse_time_zone

Cell = str | Decimal | datetime

_SYMBOLS = {"€": {"EUR"}, "£": {"GBP", "EGP"}, "¥": {"JPY", "CNY"}, "₹": {"INR"}}
_SYMBOLS["$"] = {code for code in DECIMAL_PLACES if code.endswith("D")} - {"AED", "BHD", "KWD"} | {"MXN"}
_SHORT_DATE = re.compile(r"(\d{1,2})([./-])(\d{1,2})\2(\d{4}|\d{2})(?: 0?0:00(?::00)?)?", re.ASCII)
_MONTH_FORMATS = ("%Y %m", "%b %Y", "%B %Y")
_DAY_FORMATS = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y")
_FORMULA_ERROR = re.compile(r"#(N/A|NV|[A-ZÄÖÜ/]+0?[!?])")
"""Matches errors such as #REF! and #NAME?, including their localised forms."""


class _UncalculatedFormula(str):
    """A formula that was saved without its result."""


def from_workbook(cell: Any, formula: object) -> Cell:
    """Converts an openpyxl cell.

    A formula that was never calculated is returned as its text, which every parser refuses.
    """
    value = cell.value
    if value is None and formula and cell.data_type != "str":
        return _UncalculatedFormula(getattr(formula, "text", formula))
    if isinstance(value, datetime):
        return value
    if isinstance(value, int | float) and not isinstance(value, bool):
        number = Decimal(f"{value:.15g}")  # A spreadsheet keeps 15 digits; the rest is binary noise.
        if isinstance(value, int) and re.fullmatch("00+", cell.number_format):
            return f"{value:0{len(cell.number_format)}}"  # A code that is shown with its leading zeros.
        return f"{(number * 100).normalize():f}%" if "%" in cell.number_format else number
    return "" if value is None else str(value).strip()


@dataclass(frozen=True)
class SheetNotation:
    """The decimal marks and date orders that a file's unambiguous cells use. They settle the others."""

    decimal_marks: frozenset[str]
    day_first: frozenset[bool]

    def amount(self, cell: Cell, unit: str) -> Decimal:
        """Parses an amount of zero or more. A currency symbol or code in the cell must match `unit`."""
        if isinstance(cell, Decimal):
            number = cell
        else:
            candidates, marks = number_candidates(str(cell))
            if not candidates:
                raise BadInput(f"{str(cell)!r} is not a number")
            if other := [mark for mark in marks if unit not in _SYMBOLS.get(mark, {mark.upper()})]:
                raise BadInput(f"{cell!r} is in {other[0]}, and its row is in {unit}")
            if len(set(candidates.values())) > 1:
                if len(self.decimal_marks) != 1:
                    small, large = sorted(candidates.values())
                    raise BadInput(f"{cell!r} could be {large} or {small}; write {large} or {small}0")
                candidates = {mark: candidates[mark] for mark in self.decimal_marks}
            number = next(iter(candidates.values()))
        if number < 0:
            raise BadInput(f"{cell} is below zero")
        if number >= 10**18 or number != number.quantize(Decimal("1e-10"), ROUND_DOWN):
            raise BadInput(f"{cell} has more than 18 digits before the decimal mark, or 10 after it")
        return Decimal(f"{abs(number).normalize():f}")

    def parse_datetime(self, cell: Cell) -> datetime:
        """A bare month means its first day. The result has a time zone only if the cell gives one."""
        candidates = {True: cell} if isinstance(cell, datetime) else _date_candidates(str(cell))
        if len(set(candidates.values())) > 1:
            if len(self.day_first) != 1:
                either = " or ".join(str(each.date()) for each in candidates.values())
                raise BadInput(f"{cell!r} could be read two ways; write {either}")
            candidates = {order: candidates[order] for order in self.day_first}
        moment = next(iter(candidates.values()), None)
        if moment is None or not 1971 <= moment.year <= 9999:
            raise BadInput(f"{str(cell)!r} is not a date from 1971 on; write it as 2026-07-31")
        return moment

    def day(self, cell: Cell) -> date:
        return self.parse_datetime(cell).date()

    def last_day(self, cell: Cell) -> date:
        """Like `day`, except that a bare month means its last day."""
        day = self.day(cell)
        return (
            day.replace(day=monthrange(day.year, day.month)[1])
            if _parse_with_formats(str(cell), _MONTH_FORMATS)
            else day
        )


def detect_notation(numbers: Sequence[Cell], dates: Sequence[Cell]) -> SheetNotation:
    marks = [number_candidates(cell)[0] for cell in numbers if isinstance(cell, str)]
    orders = [
        _date_candidates(cell) for cell in dates if isinstance(cell, str) and _SHORT_DATE.fullmatch(cell)
    ]
    return SheetNotation(
        frozenset(mark for each in marks if len(each) == 1 for mark in each),
        frozenset(order for each in orders if len(each) == 1 for order in each),
    )


def parse_name(cell: Cell) -> str:
    text = f"{cell:f}" if isinstance(cell, Decimal) else str(cell).replace("\N{NO-BREAK SPACE}", " ")
    if isinstance(cell, _UncalculatedFormula):
        raise BadInput(f"{text!r} was saved without its result; calculate the sheet and save it again")
    if _FORMULA_ERROR.fullmatch(text):
        raise BadInput(f"{text} is a formula error, not a name")
    if len(text) > 256:
        raise BadInput("it is longer than 256 characters")
    if re.search(r"[\x00-\x1f\x7f-\x9f]", text):
        raise BadInput(f"{text!r} holds a line break or a control character")
    return text


def parse_zone(cell: Cell) -> str:
    return parse_time_zone(parse_name(cell)).key


def choice_parser(choices: Any, **synonyms: str) -> Callable[[Cell], Any]:
    """Returns a parser for the members of a Literal type. `synonyms` maps other words to members."""

    def read(cell: Cell) -> str:
        word = re.sub(r"[\s-]+", "_", str(cell).casefold())
        if (word := synonyms.get(word, word)) not in get_args(choices):
            raise BadInput(f"{str(cell)!r} is none of {', '.join(get_args(choices))}")
        return word

    return read


def _date_candidates(text: str) -> dict[bool, datetime]:
    """Returns the valid interpretations of a date, keyed by whether the day comes first."""
    candidates = {}
    if short := _SHORT_DATE.fullmatch(text):
        first, second, year = int(short[1]), int(short[3]), int(short[4].rjust(3, "0").rjust(4, "2"))
        orders = {True: (second, first)} | ({} if short[2] == "." else {False: (first, second)})
        for day_first, (month, day) in orders.items():
            with suppress(ValueError):
                candidates[day_first] = datetime(year, month, day)  # noqa: DTZ001  The row names the zone.
        return candidates
    with suppress(ValueError):
        return {True: datetime.fromisoformat(text.upper())}
    moment = _parse_with_formats(text, (*_DAY_FORMATS, *_MONTH_FORMATS))
    return {True: moment} if moment else {}


def _parse_with_formats(text: str, formats: Sequence[str]) -> datetime | None:
    words = re.sub(r"[-/.,\s]+", " ", text)
    for date_format in formats:
        with suppress(ValueError):
            return datetime.strptime(words, date_format)  # noqa: DTZ007  The row names the zone.
    return None
