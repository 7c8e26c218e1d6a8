"""What a policy may declare for a contract field: a scalar, a list of words, or a numeric range."""

from math import inf, nan
from typing import Any

from cacheledger.core.contracts import format_field_value


def is_valid_declaration(value: object) -> bool:
    if isinstance(value, dict):
        numbers = all(type(each) in (int, float) and abs(each) < 2**63 for each in value.values())
        bounded = bool(value) and value.keys() <= {"min", "max"}
        return numbers and bounded and value.get("min", -inf) <= value.get("max", inf)
    if isinstance(value, list):
        return all(isinstance(each, str) for each in value)
    return isinstance(value, str) or (isinstance(value, int | float) and abs(value) < 2**63)


def matches_declaration(declared: Any, actual: str) -> bool:
    """Words match in any letter case, and a declared number matches by value."""
    if isinstance(declared, dict):
        return bool(declared.get("min", -inf) <= _parse_number(actual) <= declared.get("max", inf))
    if type(declared) in (int, float):
        return bool(declared == _parse_number(actual))
    if isinstance(declared, list):
        declared = [each.strip().casefold() for each in declared]
    return format_field_value(declared).strip().casefold() == actual.casefold()


def describe_declaration(declared: Any) -> str:
    if isinstance(declared, dict):
        bounds = (("min", "at least"), ("max", "at most"))
        return " and ".join(f"{words} {declared[key]}" for key, words in bounds if key in declared)
    return format_field_value(declared)


def _parse_number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return nan  # in no range, and equal to nothing
