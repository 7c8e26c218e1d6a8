"""What every adapter needs to read its engine's cache contract at start-up."""

from collections.abc import Callable, Mapping
from typing import TypeVar

from cacheledger.core.events import Tier
from cacheledger.engine.startup import report_startup_fault

T = TypeVar("T")


def attempt(warnings: list[str], activity: str, read: Callable[[], T], fallback: T) -> T:
    """A fault stops an enforcing engine. An observing one goes on with `fallback`, and gains a warning."""
    try:
        return read()
    except Exception as error:
        warnings.append(report_startup_fault(activity, error))
        return fallback


def match_scope(is_caching: bool, tiers: list[Tier]) -> str:
    if not is_caching:
        return "none"
    reach = "across all that share the storage" if "storage" in tiers else "within one replica"
    return f"exact token prefix, {reach}"


def without_empty_values(values: Mapping[str, object]) -> dict[str, str]:
    return {name: str(value)[-256:] for name, value in values.items() if value not in (None, "")}
