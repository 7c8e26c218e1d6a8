"""Rounding that loses nothing: the parts add up to the whole, to the last minor unit."""

from collections.abc import Sequence
from decimal import Decimal
from fractions import Fraction
from math import floor

from cacheledger.core.money.currencies import DECIMAL_PLACES, EXACT


def apportion(whole: Decimal, parts: Sequence[Decimal | Fraction], code: str) -> list[Decimal]:
    """Rounds each part down, then gives what is left to the largest remainders; on a tie, to the earlier.

    `whole` is in minor units, and less than one of them from the parts' sum. Parts may be negative.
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
