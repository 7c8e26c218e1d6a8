"""A sheet of rates: one row for each model, tier and date."""

from functools import partial
from pathlib import Path
from typing import get_args

from ingest.sheets import cells
from ingest.sheets.reader import Layout, Row, read_sheet
from ledger.core.errors import BadInput
from ledger.core.money.currencies import currency
from ledger.core.money.rates import Meter, Rate, RatesLoaded
from ledger.core.times import END_OF_TIME_MS, time_zone, to_ms

DATED = {
    "from": ["valid from", "effective", "effective from", "effective date", "start", "start date", "date"],
    "time zone": ["zone"],
}
LAYOUT = Layout(
    {
        "model": ["model name"],
        "tier": [],
        **DATED,
        "currency": ["ccy"],
        "input": ["uncached input", "input price"],
        "cache_write": ["cache write price"],
        "cache_read": ["cached input", "cache read price"],
        "output": ["output price"],
        "storage": ["storage price"],
    },
    required=["model", "currency"],
    numbers=get_args(Meter),
    dates=["from"],
)


def read_rates(path: Path) -> RatesLoaded:
    return RatesLoaded(read_sheet(path, LAYOUT, _rate, lambda rate: rate.key), path.name)


def _rate(row: Row) -> Rate:
    model = row.required("model", cells.name)
    code = row.required("currency", lambda cell: currency(str(cell)))
    prices = {
        meter: row.optional(meter, partial(row.notation.amount, unit=code)) for meter in get_args(Meter)
    }
    if all(price is None for price in prices.values()):
        raise BadInput(f"it has no price; fill in one of {', '.join(prices)}")
    tier = row.optional("tier", lambda cell: cells.name(cells.name(cell).casefold()))  # It can grow.
    return Rate(model=model, tier=tier, effective=effective_of(row), currency=code, **prices)


def effective_of(row: Row) -> int:
    """When a row with the `DATED` columns begins; 0 is always."""
    start = row.optional("from", row.notation.moment)
    zone = time_zone(row.optional("time zone", cells.zone) or "UTC")
    effective = to_ms(start, zone) if start else 0
    if effective >= END_OF_TIME_MS:
        raise BadInput("from: the date is too far ahead")
    return max(effective, 0)
