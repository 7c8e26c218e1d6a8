"""A route for each report in the catalogue. Arguments travel in the body, since one may be a person's id."""

from collections.abc import AsyncIterator, Callable
from dataclasses import replace
from typing import Annotated, Any, Literal

from fastapi import Depends, Query, Request, Response
from fastapi.responses import JSONResponse
from pydantic import BaseModel, ConfigDict, Field

from cacheledger.core.errors import BadInput
from cacheledger_app.api.report_bodies import body_type, report_arguments
from cacheledger_app.api.routing import (
    CallingPrincipal,
    RequestBody,
    ServedLedger,
    attachment,
    binary_content,
    query_router,
)
from ledger.ledger import Ledger
from ledger.reports.catalogue import all_reports
from ledger.reports.catalogue.definition import ReportDefinition
from ledger.reports.catalogue.runner import run_report
from ledger.reports.export import to_json
from ledger.reports.files import report_file
from ledger.reports.model import Page, Report

MAX_RUNNING = 4
"""Further reports wait, so that they can never take the thread that a kill switch needs."""
_XLSX = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"

FileFormat = Annotated[
    Literal["json", "csv", "xlsx", "pdf"] | None,
    Query(description="Answer with the whole report as a file of this format, instead of a page of JSON."),
]
TableKey = Annotated[
    str | None,
    Query(
        pattern=r"^[a-z0-9_]{1,64}$", description="The table that a CSV file holds. By default, the first."
    ),
]


class TablePosition(BaseModel):
    page: int
    page_size: int
    total_rows: int | None


class ReportDocument(BaseModel):
    """Each figure and table is under a key of its own."""

    model_config = ConfigDict(extra="allow")

    pages: dict[str, TablePosition] = Field(description="For each paged table, which of its rows these are.")
    notes: list[str]
    coverage: dict[str, Any] = Field(description="Which events the report rests on, and which are missing.")


async def _hold_slot(request: Request) -> AsyncIterator[None]:
    async with request.app.state.report_slots:
        yield


SLOW_QUERY = (Depends(_hold_slot, scope="function"),)
REPORT_RESPONSES: dict[int | str, dict[str, Any]] = {
    200: {"model": ReportDocument, **binary_content("text/csv", _XLSX, "application/pdf")}
}


def report_response(ledger: Ledger, report: Report, format: FileFormat, table: TableKey) -> Response:
    if format is None:
        if table is not None:
            raise BadInput("table chooses the table of a file, so give its format too")
        return JSONResponse(to_json(report))
    file = report_file(ledger, report, format, table=table)
    return Response(file.content, headers=attachment(file.name), media_type=file.media_type)


def _endpoint(definition: ReportDefinition) -> Callable[..., Response]:
    def run(
        ledger: ServedLedger,
        principal: CallingPrincipal,
        body: RequestBody,
        format: FileFormat = None,
        table: TableKey = None,
    ) -> Response:
        arguments = report_arguments(ledger, principal, definition, body)
        page = None if definition.paged else Page(arguments.pop("page"), arguments.pop("page_size"))
        report = run_report(ledger, principal, definition.name, **arguments)
        if page and format is None:
            report = _one_page(report, page)
        return report_response(ledger, report, format, table)

    run.__annotations__["body"] = body_type(definition)
    return run


def _one_page(report: Report, page: Page) -> Report:
    tables = [
        replace(each, rows=each.rows[page.offset :][: page.size], page=page, total_rows=len(each.rows))
        if each.page is None
        else each
        for each in report.tables
    ]
    return replace(report, tables=tables)


router = query_router("reports")
for _definition in all_reports().values():
    router.add_api_route(
        f"/reports/{_definition.name}",
        _endpoint(_definition),
        methods=["POST"],
        name=f"report_{_definition.name.replace('-', '_')}",
        description=f"{_definition.summary}\n\nIt needs the right {' or '.join(_definition.rights)}.",
        dependencies=SLOW_QUERY,
        responses=REPORT_RESPONSES,
    )
ROUTERS = (router,)
