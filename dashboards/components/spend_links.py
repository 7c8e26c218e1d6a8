"""Links to the Spend page. Each `only=level:name` filters it; an empty name means traffic with no value."""

from collections.abc import Mapping

from dashboards.components import url
from ledger.reports.finance.spend_filter import SpendFilter, validate_spend_filter


def spend_filter_from_url() -> SpendFilter:
    within = {level: name or None for level, _, name in (each.partition(":") for each in url.values("only"))}
    validate_spend_filter(within)
    return within


def spend_link(within: SpendFilter, by: str, period: Mapping[str, object] | None = None) -> str:
    """A named entity goes into the shared filter, so that it stays selected on other pages."""
    entity = {"entity": within["entity"]} if within.get("entity") else {}
    only = [f"{level}:{name or ''}" for level, name in within.items() if level not in entity]
    return url.link("spend", {**(period or {}), **entity, "only": only, "by": by})


def next_level(within: SpendFilter) -> str:
    """The level that a user most likely wants to split this spend by next."""
    steps = ("entity", "project", "segment_type")
    return next((level for level in steps if level not in within), "request")
