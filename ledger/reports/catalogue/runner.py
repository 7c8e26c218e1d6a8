"""Runs a report from the catalogue for a principal."""

from dataclasses import replace
from pkgutil import resolve_name
from typing import Any

from cacheledger.core.errors import BadInput, Forbidden
from ledger.access import Principal, Viewer
from ledger.analytics.entities import entity_id
from ledger.analytics.reader import Filters, LedgerReader
from ledger.ledger import Ledger
from ledger.reports.catalogue import find_report
from ledger.reports.catalogue.arguments import ReportArguments, parse_arguments
from ledger.reports.catalogue.definition import ReportDefinition
from ledger.reports.catalogue.subjects import describe_arguments
from ledger.reports.model import Page, Report, ReportRun
from ledger.reports.row_filters import NO_VALUE


def run_report(
    source: Ledger | LedgerReader, principal: Principal, name: str, /, **arguments: object
) -> Report:
    """Authorises the principal, validates the arguments and returns the report.

    Given a ledger, it opens a reader of the entities for which the principal holds one of the report's
    rights. To run several reports on one snapshot, pass an open reader; it must see no other entities.

    `arguments` are named as in the report's `all_parameters`. A caller that already has a `Filters` or a
    `Page` may pass it as `filters` or `page`, in place of the parameters that it stands for.
    """
    definition = find_report(name)
    permitted = principal.viewer(*definition.rights)
    if isinstance(source, LedgerReader) and not _is_within(source.viewer, permitted):
        raise Forbidden(f"you may not open the report {name} for all of these entities")
    parsed = _parse(definition, dict(arguments))
    if isinstance(source, LedgerReader):
        return _call(source, principal, definition, parsed, arguments)
    with LedgerReader(source, permitted) as reader:
        return _call(reader, principal, definition, parsed, arguments)


def _is_within(viewer: Viewer, permitted: Viewer) -> bool:
    if permitted.entities is None:
        return True
    return viewer.entities is not None and viewer.entities <= permitted.entities


def _parse(definition: ReportDefinition, arguments: dict[str, object]) -> ReportArguments:
    """Like `parse_arguments`, but also accepts a ready `Filters` and `Page`."""
    page = arguments.get("page")
    if isinstance(page, Page):
        arguments |= {"page": page.number, "page_size": page.size}
    filters = arguments.pop("filters", None)
    if filters is None:
        return parse_arguments(definition, arguments)
    if not isinstance(filters, Filters):
        raise BadInput("filters must be of type Filters")
    if filters.entities:
        arguments["entities"] = filters.entities
    parsed = parse_arguments(definition, arguments)
    return replace(parsed, period=filters.period, zone=parsed.zone if arguments.get("zone") else filters.zone)


def _call(
    reader: LedgerReader,
    principal: Principal,
    definition: ReportDefinition,
    arguments: ReportArguments,
    given: dict[str, object],
) -> Report:
    keywords: dict[str, Any] = {}
    values: dict[str, Any] = {}
    for parameter in definition.parameters:
        value = arguments.values[parameter.name]
        if parameter.names_entity and isinstance(value, str):
            value = value.strip()
        if parameter.names_entity and value and not (parameter.row_filter and value == NO_VALUE):
            value = (
                [entity_id(reader, each) for each in value]
                if parameter.repeated
                else entity_id(reader, value)
            )
        values[parameter.name] = value
        if not parameter.row_filter:
            keywords[parameter.name] = value
        elif value:
            keywords.setdefault("only", {})[parameter.name] = value
    entities = tuple(entity_id(reader, each) for each in arguments.entities)
    filters = Filters(arguments.period, entities, arguments.zone)
    if definition.period or definition.entity_filter:
        keywords["filters"] = filters
    if definition.paged:
        keywords["page"] = arguments.page
    if definition.takes_principal or definition.limited_by_rights:
        keywords["principal"] = principal
    report: Report = resolve_name(definition.function)(reader, **keywords)
    subject = describe_arguments(reader, definition, values, filters)
    zone = arguments.zone if definition.period or "filters" in given else reader.zone
    run = ReportRun(definition.name, principal, reader.viewer, given, zone, subject)
    report = replace(report, subject={**subject, **report.subject}, run=run)
    return replace(report, tables=[replace(table, report=report) for table in report.tables])
