"""Makes the type of a report's request from its definition in the catalogue."""

from collections.abc import Callable
from enum import StrEnum
from typing import Annotated, Any, NamedTuple

from pydantic import Field, create_model

from cacheledger.core.policy.parser import MAX_POLICY_BYTES
from cacheledger_app.api.routing import MAX_NUMBER, LongText, RequestBody, ShortText
from cacheledger_app.api.targets import SwitchTarget
from ledger.access import Principal
from ledger.ledger import Ledger
from ledger.reports.catalogue.definition import PAGE, PAGE_SIZE, ReportDefinition, ReportParameter
from ledger.reports.model import MAX_PAGE_ROWS
from ledger.services.policies import check_policy

UNPAGED_PAGE_SIZE = 1000
"""The default page size of a report that does not page its own rows."""
_MAX_VALUES = 100

PolicyText = Annotated[str, Field(max_length=MAX_POLICY_BYTES, description="A policy, in TOML.")]


class _SentAs(NamedTuple):
    annotation: Any
    convert: Callable[[Ledger, Principal, Any], object]


_OBJECT_PARAMETERS = {
    "draft": _SentAs(PolicyText, lambda _, principal, text: check_policy(principal, text, "draft").policy),
    "target": _SentAs(SwitchTarget, lambda ledger, principal, sent: sent.resolve(ledger, principal).target),
}
"""How a caller sends each parameter that a report takes as an object of ours."""
_AUTHOR_PARAMETER = "drafted_by"
"""A file prints it as the author, so it is the caller's own name."""


def body_type(definition: ReportDefinition) -> type[RequestBody]:
    """A parameter that has no form in JSON is left out. So a caller can never name a path on the server."""
    fields: dict[str, Any] = {}
    for parameter in definition.all_parameters:
        if parameter.name == _AUTHOR_PARAMETER or (annotation := _annotation(parameter)) is None:
            continue
        if parameter.repeated:
            annotation = Annotated[list[annotation], Field(max_length=_MAX_VALUES)]  # type: ignore[valid-type]
        described: dict[str, Any] = (
            {} if parameter.name in _OBJECT_PARAMETERS else {"description": parameter.help}
        )
        fields[parameter.name] = (
            (annotation, Field(**described))
            if parameter.required
            else (annotation | None, Field(None, **described))
        )
    size = definition.default_page_size if definition.paged else UNPAGED_PAGE_SIZE
    fields[PAGE.name] = (int, Field(1, ge=1, le=MAX_NUMBER, description=PAGE.help))
    fields[PAGE_SIZE.name] = (int, Field(size, ge=1, le=MAX_PAGE_ROWS, description="Rows per page."))
    name = definition.name.title().replace("-", "")
    return create_model(f"{name}Arguments", __base__=RequestBody, **fields)


def report_arguments(
    ledger: Ledger, principal: Principal, definition: ReportDefinition, body: RequestBody
) -> dict[str, Any]:
    """The values as the catalogue takes them."""
    author = {each.name: principal.author for each in definition.parameters if each.name == _AUTHOR_PARAMETER}
    return author | {
        name: _OBJECT_PARAMETERS[name].convert(ledger, principal, value)
        if name in _OBJECT_PARAMETERS
        else value
        for name, value in body
        if value is not None
    }


def _annotation(parameter: ReportParameter) -> Any:
    kind = parameter.kind
    if parameter.name in _OBJECT_PARAMETERS:
        return _OBJECT_PARAMETERS[parameter.name].annotation
    if issubclass(kind, StrEnum):
        return Annotated[kind, Field(strict=False)]
    if kind is int:
        least = -MAX_NUMBER if parameter.minimum is None else parameter.minimum
        return Annotated[int, Field(ge=least, le=parameter.maximum or MAX_NUMBER)]
    plain: dict[type, Any] = {str: LongText, bool: bool, dict: dict[str, ShortText | None]}
    return plain.get(kind)
