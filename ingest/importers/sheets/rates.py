"""Parses a sheet of rates, which has one row for each model, tier and start date."""

from functools import partial
from pathlib import Path
from typing import get_args

from cacheledger.core.currencies import parse_currency
from cacheledger.core.errors import BadInput
from cacheledger.core.money.rates import BillingMeter, Rate, RatesLoaded, validate_rate
from cacheledger.core.money.sheets import RateSheet
from cacheledger.core.times import END_OF_TIME_MS, parse_time_zone, to_ms
from ingest.importers.sheets import cells
from ingest.importers.sheets.reader import SheetLayout, SheetRow, read_sheet_and_columns

EFFECTIVE_DATE_COLUMNS = {
    "from": ["valid from", "effective", "effective from", "effective date", "start", "start date", "date"],
    "time zone": ["zone"],
}
LAYOUT = SheetLayout(
    {
        "model": ["model name"],
        "tier": [],
        **EFFECTIVE_DATE_COLUMNS,
        "currency": ["ccy"],
        "input": ["uncached input", "input price"],
        "cache_write": ["cache write price"],
        "cache_read": ["cached input", "cache read price"],
        "output": ["output price"],
        "storage": ["storage price"],
    },
    required=["model", "currency"],
    numbers=get_args(BillingMeter),
    dates=["from"],
)


def read_rates(path: Path) -> RateSheet:
    rates, columns = read_sheet_and_columns(path, LAYOUT, parse_rate, lambda rate: rate.key)
    return RateSheet(rates, path.name, frozenset(get_args(BillingMeter)) - columns)


def rate_from_options(model: str, currency: str, *prices: str) -> RatesLoaded:
    """Parses one rate from a command line. `prices` are those of input, cached and output tokens."""
    try:
        code = parse_currency(currency)
        notation = cells.SheetNotation(frozenset("."), frozenset())
        uncached, cached, output = (notation.amount(price, code) for price in prices)
        name = cells.parse_name(model.strip())
    except BadInput as error:
        raise BadInput(f"--rate: {error}") from None
    rate = Rate(model=name, currency=code, input=uncached, cache_read=cached, output=output)
    return RatesLoaded((rate,), "--rate")


def parse_rate(row: SheetRow) -> Rate:
    model = row.required("model", cells.parse_name)
    code = row.required("currency", lambda cell: parse_currency(str(cell)))
    prices = {
        meter: row.optional(meter, partial(row.notation.amount, unit=code))
        for meter in get_args(BillingMeter)
    }
    # Case folding can lengthen a name, so it is checked a second time.
    tier = row.optional("tier", lambda cell: cells.parse_name(cells.parse_name(cell).casefold()))
    rate = Rate(model=model, tier=tier, effective=parse_effective_ms(row), currency=code, **prices)
    validate_rate(rate)
    return rate


def parse_effective_ms(row: SheetRow) -> int:
    """Returns when a row with the `EFFECTIVE_DATE_COLUMNS` takes effect. Zero means that it always has."""
    start = row.optional("from", row.notation.parse_datetime)
    zone = parse_time_zone(row.optional("time zone", cells.parse_zone) or "UTC")
    effective = to_ms(start, zone) if start else 0
    if effective >= END_OF_TIME_MS:
        raise BadInput("from: the date is too far in the future")
    return max(effective, 0)
