"""Parses TOML within limits. The standard parser has none, and is quadratic in the depth of a key."""

import re
import tomllib
from collections import Counter
from typing import Any

from cacheledger.core.errors import BadInput

MAX_DEPTH = 32

_DEEP_KEY = re.compile(rf"""(?:\.[ \t]*(?:[\w-]+|"(?:[^"\\\n]|\\.)*"|'[^'\n]*')[ \t]*){{{MAX_DEPTH}}}""")
_TOO_DEEP = f"its values are nested too deeply; the limit is {MAX_DEPTH} levels"
_TOO_LARGE = "it holds a whole number of more than 64 bits"


def parse_toml(text: str, *, quote: bool = False) -> dict[str, Any]:
    """With `quote`, an error quotes the malformed line. Do not use that for a file that holds secrets."""
    if _DEEP_KEY.search(text):
        raise BadInput(_TOO_DEEP)
    try:
        document = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise BadInput(f"{error}{_quote_error_line(error, text) if quote else ''}") from None
    except RecursionError:
        raise BadInput(_TOO_DEEP) from None
    except ValueError:  # From `int`, for thousands of digits.
        raise BadInput(_TOO_LARGE) from None
    _check_limits(document, 0)
    return document


def lowercase_keys(table: dict[str, Any], place: str = "") -> dict[str, Any]:
    """Lowercases the keys of a table of settings. `place` is the table's dotted name, for errors."""
    for key, count in Counter(key.lower() for key in table).items():
        if count > 1:
            raise BadInput(f"{place}{'.' if place else ''}{key}: given twice, in different letter case")
    return {key.lower(): item for key, item in table.items()}


def _check_limits(value: object, depth: int) -> None:
    if depth > MAX_DEPTH:
        raise BadInput(_TOO_DEEP)
    if isinstance(value, int) and value.bit_length() > 64:
        raise BadInput(_TOO_LARGE)
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            _check_limits(item, depth + 1)


def _quote_error_line(error: tomllib.TOMLDecodeError, text: str) -> str:
    """Quotes the line with invisible characters escaped, such as a pasted no-break space."""
    at = re.search(r"at line ([0-9]+), column [0-9]+\)\Z", str(error))
    return ": " + repr(text.split("\n")[int(at[1]) - 1][:120]) if at else ""
