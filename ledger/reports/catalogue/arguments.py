"""Checks a report's arguments against its definition, as far as that can be done without the ledger."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Any
from zoneinfo import ZoneInfo

from cacheledger.core.errors import BadInput
from cacheledger.core.times import END_OF_TIME_MS, Period, parse_instant, parse_time_zone
from ledger.reports.catalogue.definition import ReportDefinition, ReportParameter
from ledger.reports.model import Page


@dataclass(frozen=True)
class ReportArguments:
    """A report's checked arguments, with the defaults filled in."""

    values: Mapping[str, Any]
    """The report's own parameters, by name."""
    period: Period
    entities: tuple[str, ...]
    page: Page | None
    zone: ZoneInfo


def parse_arguments(definition: ReportDefinition, given: Mapping[str, object]) -> ReportArguments:
    """Raises `BadInput` for an unknown, missing or invalid argument. None counts as not given."""
    parameters = {parameter.name: parameter for parameter in definition.all_parameters}
    for name in given:
        if name not in parameters:
            raise BadInput(
                f"the report {definition.name} has no parameter {name!r}; "
                f"it has: {', '.join(parameters) or 'none'}"
            )
    values = {name: _checked_value(parameter, given.get(name)) for name, parameter in parameters.items()}
    period, entities, page = Period(), (), None
    if definition.period:
        period = parse_period(values["start"], values["end"], values["month"], values["zone"])
    if definition.entity_filter:
        entities = tuple(values[definition.entity_filter.name])
    if definition.paged:
        size = values["page_size"]
        page = Page(values["page"], definition.default_page_size if size is None else size)
    own = {parameter.name: values[parameter.name] for parameter in definition.parameters}
    return ReportArguments(own, period, entities, page, parse_time_zone(values.get("zone") or "UTC"))


def parse_period(start: str | None, end: str | None, month: str | None, zone_name: str = "UTC") -> Period:
    """Reads a period given as a month, or as dates or times. An end that is a date includes that day."""
    zone = parse_time_zone(zone_name)
    if month is not None:
        if start is not None or end is not None:
            raise BadInput("give a month, or the period's start and end, not both")
        return Period.month(month, zone)
    if end is not None:
        try:
            end = (date.fromisoformat(end.strip()) + timedelta(days=1)).isoformat()
        except OverflowError:
            end = None
        except ValueError:
            pass  # It is a time, or a mistake that parse_instant will report.
    period = Period(
        0 if start is None else max(parse_instant(start, zone), 0),
        END_OF_TIME_MS if end is None else min(parse_instant(end, zone), END_OF_TIME_MS),
    )
    if period.start >= period.end:
        raise BadInput("the period is empty: its end must not come before its start")
    return period


def _checked_value(parameter: ReportParameter, value: object) -> Any:
    if value is None:
        if parameter.required:
            raise BadInput(f"{parameter.name} is required")
        return [] if parameter.repeated else parameter.default
    if not parameter.repeated:
        return _checked_item(parameter, value)
    if not isinstance(value, list | tuple):
        raise BadInput(f"{parameter.name} must be a list")
    return [_checked_item(parameter, item) for item in value]


def _checked_item(parameter: ReportParameter, value: object) -> object:
    if not isinstance(value, parameter.kind) or (isinstance(value, bool) and parameter.kind is int):
        raise BadInput(f"{parameter.name} must be of type {parameter.kind.__name__}, not {value!r}")
    if isinstance(value, int):
        if parameter.minimum is not None and value < parameter.minimum:
            raise BadInput(f"{parameter.name} must be at least {parameter.minimum:,}")
        if parameter.maximum is not None and value > parameter.maximum:
            raise BadInput(f"{parameter.name} must be at most {parameter.maximum:,}")
    return value
