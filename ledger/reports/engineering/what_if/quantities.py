"""Reads counts as people type them, such as 800k, 1.5M or 800,000."""

import re
from decimal import Decimal

from cacheledger.core.errors import BadInput

_MULTIPLIERS = {"": 1, "k": 10**3, "thousand": 10**3, "m": 10**6, "million": 10**6, "billion": 10**9}
_COUNT = re.compile(
    r"(?P<whole>0|[1-9][0-9]{0,12}|[1-9][0-9]{0,2}(?:,[0-9]{3}){1,4}|[1-9][0-9]{0,2}(?:_[0-9]{3}){1,4})"
    r"(?P<fraction>\.[0-9]{1,9})? ?(?P<suffix>[a-z]*)"
)
_SEPARATOR = re.compile(r" ?; ?|, |(?<=[a-z]),| (?=[0-9])")
_SPACED_THOUSANDS = re.compile(r"(?<![0-9,._])[0-9]{1,3}(?: [0-9]{3})+(?![0-9,._a-z]| [a-z])")
_BYTES = re.compile(r"[kmgt]i?b|[gb]")
_HOW = "write it as 800000, 800,000, 800k or 1.5M"


def parse_counts(text: str) -> list[int]:
    """Reads any number of counts, with spaces between them. Raises `BadInput` if it could mean two things."""
    plain = " ".join(re.sub(r"tokens?\b", " ", text.lower()).split()).replace(" ,", ",").strip(",;")
    if spaced := _SPACED_THOUSANDS.search(plain):
        raise BadInput(
            f"{spaced[0]!r} could be one number or several; write one as {spaced[0].replace(' ', ',')}, "
            "or put a semicolon between several"
        )
    if text.strip() and not plain:
        raise BadInput(f"{text.strip()!r} is not a number; {_HOW}")
    return [_parse_count(word) for word in _SEPARATOR.split(plain) if word]


def _parse_count(word: str) -> int:
    if not (parts := _COUNT.fullmatch(word)):
        problem = (
            "could mean more than one thing" if re.match(r"[0-9]+[,.][0-9]", word) else "is not a number"
        )
        raise BadInput(f"{word!r} {problem}; {_HOW}, with a space between numbers")
    whole, fraction, suffix = re.sub("[,_]", "", parts["whole"]), parts["fraction"] or "", parts["suffix"]
    if _BYTES.fullmatch(suffix):
        raise BadInput(f"{word!r} could be a size in bytes, but this is a count; {_HOW}")
    if suffix not in _MULTIPLIERS:
        raise BadInput(f"{word!r} is not a number; {_HOW}")
    if len(fraction) == len(".000") and not suffix:
        raise BadInput(f"{word!r} could have a decimal point or a thousands separator; {_HOW}")
    count = Decimal(whole + fraction) * _MULTIPLIERS[suffix]
    if count % 1:
        raise BadInput(f"{word!r} is not a whole number; {_HOW}")
    return int(count)
