"""Reads what a provider billed: OpenAI's or Anthropic's cost export, or a plain sheet."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, time, timedelta
from decimal import Decimal
from io import TextIOWrapper
from pathlib import Path
from typing import Any, NamedTuple

from cacheledger.core.currencies import parse_currency
from cacheledger.core.errors import BadInput
from cacheledger.core.money.bills import BilledCost
from cacheledger.core.times import DAY_MS, to_ms
from ingest.importers.sheets.cells import Cell, parse_name
from ingest.importers.sheets.reader import SheetRow
from ingest.importers.usage.files import find_files, is_table, open_unpacked
from ingest.importers.usage.json_values import split_values
from ingest.importers.usage.pages import BucketRow, bucket_rows, decode_page
from ingest.importers.usage.tables import ExportLayout, read_table
from ingest.importers.usage.timestamps import row_time

_LAYOUT = ExportLayout(
    {
        "date": ["day", "month", "usage date", "start time", "usage date utc"],
        "amount": ["cost", "amount value", "cost usd"],
        "currency": ["ccy", "amount currency"],
        "model": ["model name"],
    },
    required=["date", "amount"],
    numbers=["amount"],
    dates=["date"],
    totals=["amount"],
)
_OPENAI_TOKENS = re.compile(r"(?:.*\|)?\s*([^\s,|]+),.*\b(?:input|output|cached?)\b.*", re.IGNORECASE)
_TOKEN_ITEM = re.compile("input|output|cache|token|prompt|completion", re.IGNORECASE)
_CLAUDE_TITLE = re.compile(r"claude ([a-z]+) (\d+(?:\.\d+)?)")
_EXACT = re.compile(r"-?\d{1,15}(\.\d{4,30}|(\.\d{1,30})?[eE]-\d\d?)", re.ASCII)
_CREDIT = re.compile(r"\((.*)\)|([^\d-]*)[-\u2212](.*)")
_NOT_COSTS = "it has no `amount`; if it is a usage export, import it instead"


class _CostRow(NamedTuple):
    provider: str
    cost: BilledCost
    identity: str
    """All that the export says of the row."""


def read_costs(paths: Sequence[Path]) -> tuple[str, list[BilledCost]]:
    """Returns the provider and its lines. The provider is "" for a plain sheet that does not name it.

    A row that two files or pages both hold, as overlapping downloads do, counts once.
    """
    rows: Counter[_CostRow] = Counter()
    for path in find_files(paths).files:
        for part in _read_file(path):
            for row, times in Counter(part).items():
                rows[row] = max(rows[row], times)
    providers = sorted({row.provider for row in rows} - {""})
    if len(providers) > 1:
        raise BadInput(f"the files hold costs of {' and '.join(providers)}; give one provider's at a time")
    if not rows:
        raise BadInput(f"{', '.join(map(str, paths))}: it holds no costs")
    return "".join(providers), [row.cost for row in rows.elements()]


def _read_file(path: Path) -> Iterator[list[_CostRow]]:
    with open_unpacked(path) as file:
        if is_table(file):
            yield [row for _, row in read_table(path, file, _LAYOUT, _table_row) if row]
            return
        for number, text in split_values(path, TextIOWrapper(file, "utf-8-sig", "replace")):
            try:
                yield [_api_row(row) for row in bucket_rows(decode_page(text))]
            except (ValueError, BadInput) as error:
                raise BadInput(f"{path}, item {number}: {error}") from None


def _api_row(row: BucketRow) -> _CostRow:
    values = row.values
    if "amount" not in values:
        raise BadInput(_NOT_COSTS)
    if row.provider == "openai":
        money = values["amount"] if isinstance(values["amount"], dict) else {"value": values["amount"]}
        amount, currency = _api_amount(money.get("value")), money.get("currency")
        names = _openai_names(values.get("line_item"))
    else:  # Anthropic's API gives cents, and its console dollars.
        amount, currency = _api_amount(values["amount"]).scaleb(-2), values.get("currency")
        names = _anthropic_names(values.get("model"), values.get("cost_type"), values.get("description"))
    cost = BilledCost(row.start, row.end, amount, parse_currency(str(currency or "USD")), *names)
    return _CostRow(row.provider, cost, repr(sorted(values.items())))


def _api_amount(value: object) -> Decimal:
    text = "0" if value is None else str(value)
    if (
        not re.fullmatch(r"-?\d{1,15}(\.\d+)?([eE][-+]?\d{1,4})?", text, re.ASCII)
        or abs(Decimal(text)) > 1e15
    ):
        raise BadInput(f"the amount {text[:40]!r} is not a number below 10^15")
    return Decimal(text)


def _table_row(row: SheetRow) -> _CostRow | None:
    cells = row.cells
    is_openai, is_anthropic = "end_time" in cells, "cost_type" in cells or "token_type" in cells
    if is_openai and "amount" not in cells:  # A day with no use.
        return None
    if "date" in cells and str(cells["date"]).casefold().rstrip(":") in ("total", "sum", "grand total"):
        return None
    model = row.optional("model", parse_name)
    if is_openai:
        provider, names = "openai", _openai_names(row.optional("line_item", parse_name))
        start, end = (
            row_time(row, f"{each}_iso" if f"{each}_iso" in cells else plain) for each, plain in _ENDS
        )
    elif is_anthropic:
        provider, names = "anthropic", _anthropic_names(model, row.optional("cost_type", parse_name), None)
        end = (start := row_time(row, "date")) + DAY_MS
    else:
        provider = (row.optional("provider", parse_name) or "").lower()
        item = row.optional("item", parse_name)
        names = model, None if model and _TOKEN_ITEM.search(item or "") else item
        start, end = row_time(row, "date"), row.required("date", lambda cell: _end_of(row, cell))
    if is_anthropic and "currency" not in cells:
        currency = "USD"
    else:
        currency = row.required("currency", lambda cell: parse_currency(str(cell)))
    amount = row.required("amount", lambda cell: _table_amount(row, cell, currency))
    return _CostRow(provider, BilledCost(start, end, amount, currency, *names), repr(sorted(cells.items())))


_ENDS = ("start_time", "date"), ("end_time", "end_time")


def _end_of(row: SheetRow, cell: Cell) -> int:
    """A bare month, such as 2026-07, covers the whole month."""
    last = datetime.combine(row.notation.last_day(cell), time(), row.notation.parse_datetime(cell).tzinfo)
    if last.year == 9999:
        raise BadInput("it is too far in the future")
    return to_ms(last + timedelta(days=1), UTC)


def _table_amount(row: SheetRow, cell: Cell, currency: str) -> Decimal:
    """Unlike a price, a cost may be a credit, and may have many decimal places."""
    if isinstance(cell, Decimal) or _EXACT.fullmatch(str(cell)):
        return _api_amount(cell)
    if re.fullmatch(r"-?\d{1,15},\d{4,30}", str(cell), re.ASCII):
        return Decimal(str(cell).replace(",", "."))
    if credit := _CREDIT.fullmatch(str(cell)):
        return -row.notation.amount("".join(filter(None, credit.groups())), currency)
    return row.notation.amount(cell, currency)


def _openai_names(line_item: object) -> tuple[str | None, str | None]:
    """A line for tokens reads like "gpt-4o-2024-08-06, cached input"."""
    if not line_item:
        return None, None
    tokens = _OPENAI_TOKENS.fullmatch(str(line_item)[:256])
    return (tokens[1], None) if tokens else (None, str(line_item))


def _anthropic_names(model: Any, cost_type: Any, description: Any) -> tuple[str | None, str | None]:
    """The console writes claude-opus-4-6 as "Claude Opus 4.6", and claude-3-5-haiku as "Claude Haiku 3.5"."""
    name = None if model in (None, "", "--") else str(model)
    if name and (title := _CLAUDE_TITLE.fullmatch(name.casefold())):
        family, version = title[1], title[2].replace(".", "-")
        name = f"claude-{version}-{family}" if float(title[2]) < 4 else f"claude-{family}-{version}"
    is_for_tokens = str(cost_type or "token").casefold() in ("token", "tokens")
    return name, None if is_for_tokens else str(description or cost_type)
