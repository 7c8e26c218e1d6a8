"""The choices that a person makes when closing a month, and how they are parsed from text."""

import re
from dataclasses import dataclass
from typing import cast, get_args

from cacheledger.core.currencies import DECIMAL_PLACES, parse_currency, round_money
from cacheledger.core.errors import BadInput
from cacheledger.core.money.typed_numbers import number_candidates
from cacheledger.core.times import parse_time_zone
from ledger.services.closing.model import GpuBill, SharingMethod


@dataclass(frozen=True)
class CloseOptions:
    """The zone and sharing method default to those of the last close, or else to UTC and `writer`."""

    zone: str | None = None
    sharing: SharingMethod | None = None
    bill: GpuBill | None = None


DEFAULT_CLOSE_OPTIONS = CloseOptions()


def parse_close_options(zone: str | None, sharing: str | None, gpu_bill: str | None) -> CloseOptions:
    """Parses the options as a person types them, such as "Asia/Dubai", "pro-rata" and "12500.00 USD"."""
    return CloseOptions(
        zone and parse_time_zone(zone).key,
        None if sharing is None else _parse_sharing(sharing),
        None if gpu_bill is None else parse_bill(gpu_bill, "a GPU bill"),
    )


def _parse_sharing(text: str) -> SharingMethod:
    method = re.sub("[- ]", "_", text.strip().lower())
    if method not in get_args(SharingMethod):
        raise BadInput(f"{text!r} is not a sharing method; choose writer, pro-rata or central")
    return cast(SharingMethod, method)


def parse_bill(text: str, what: str) -> GpuBill:
    """Reads an amount with its currency's code, such as "12,500.00 USD" or "EUR 12.500,00"."""
    readings, units = number_candidates(text)
    if not readings or len(units) != 1 or not units[0].isalpha() or re.search(r"[-+]|\d[eE]\d", text):
        raise BadInput(f"{text!r} is not {what}; write it as '12500.00 USD'")
    currency = parse_currency(units[0])
    places = DECIMAL_PLACES[currency]
    if "." in readings and "," not in text:  # A single point is a decimal point, as in 1.250 KWD.
        readings = {".": readings["."]}
    amount, *others = sorted(set(readings.values()))
    if others:
        raise BadInput(f"{text!r} could be {others[0]} or {amount}; write it with no comma")
    if -int(amount.as_tuple().exponent) > places:
        raise BadInput(f"{text!r} has more than the {places} decimal places of {currency}")
    if amount >= 10**15:
        raise BadInput(f"{text!r} is not {what}: it has more than 15 digits")
    return GpuBill(round_money(amount, currency), currency)
