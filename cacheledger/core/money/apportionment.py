"""Largest-remainder rounding: the rounded parts add up to the whole, to the last minor unit."""

from collections.abc import Sequence
from decimal import Decimal
from fractions import Fraction
from math import floor

from cacheledger.core.currencies import DECIMAL_PLACES, EXACT


def apportion(whole: Decimal, parts: Sequence[Decimal | Fraction], code: str) -> list[Decimal]:
    """Rounds each part down, then gives the leftover minor units to the largest remainders.

    Ties go to the earlier part. `whole` must be a whole number of minor units, and differ from the sum of the
    parts by less than one. Parts may be negative.
    """
    places = DECIMAL_PLACES[code]
    scaled = [Fraction(part) * 10**places for part in parts]
    units = [floor(each) for each in scaled]
    left = int(whole.scaleb(places, EXACT)) - sum(units)
    if not 0 <= left <= len(parts):
        raise ValueError(f"{whole} is not the sum of its parts")
    for index in sorted(range(len(parts)), key=lambda index: units[index] - scaled[index])[:left]:
        units[index] += 1
    return [Decimal(each).scaleb(-places, EXACT) for each in units]
