"""Rates, owners, budgets and accounts; reconciling a bill; closing a month."""

from typing import Annotated

from fastapi import Query, Response
from pydantic import BaseModel, Field

from cacheledger_app.api.routes.reports import (
    REPORT_RESPONSES,
    SLOW_QUERY,
    FileFormat,
    TableKey,
    report_response,
)
from cacheledger_app.api.routing import (
    NO_NUL,
    CallingPrincipal,
    RequestBody,
    ServedLedger,
    ShortText,
    action_router,
    attachment,
    binary_content,
    query_router,
)
from cacheledger_app.api.uploads import FILE_BODY, FileName, RawBody
from ingest.importers.sheets.kinds import ACCOUNTS, BUDGETS, OWNERS, RATES, SheetKind
from ingest.importers.uploads import saved_uploads
from ingest.importers.usage.costs import read_costs
from ledger.analytics.reader import LedgerReader
from ledger.reports.catalogue.runner import run_report
from ledger.reports.catalogue.topics.finance import CLOSING_ZONE, GPU_BILL, SHARING
from ledger.reports.finance.statement_export import statements_zip
from ledger.services.alerts.actions import ping_destination, resend_failed_alerts
from ledger.services.closing.close import close_month
from ledger.services.closing.options import CloseOptions, parse_close_options
from ledger.services.sheet_plans import SheetLoadResult, record_plan

ROUTERS = actions, queries = action_router("finance"), query_router("finance")

QueryText = Annotated[str | None, Query(min_length=1, max_length=64, pattern=NO_NUL)]
_ZIP = "application/zip"


class MonthBody(RequestBody):
    month: str = Field(pattern=r"^[0-9]{4}-[0-9]{2}$")
    zone: ShortText | None = Field(None, description=CLOSING_ZONE.help)
    sharing: ShortText | None = Field(None, description=SHARING.help)
    gpu_bill: ShortText | None = Field(None, description=GPU_BILL.help)

    @property
    def options(self) -> CloseOptions:
        return parse_close_options(self.zone, self.sharing, self.gpu_bill)


class CloseBody(MonthBody):
    first: bool = Field(False, description="Start with this month. Earlier traffic is never on a statement.")
    trust_clock: bool = Field(False, description="Close even if the ledger's times disagree with the clock.")


class PingBody(RequestBody):
    destination: ShortText = Field(description="Its name in the server's alerts.toml.")


class RecordedClose(BaseModel):
    """The report `statement` gives its statement."""

    month: str
    zone: str


class ResentAlerts(BaseModel):
    deliveries: int


class PingOutcome(BaseModel):
    delivered: bool
    description: str


def _add_sheet_route(sheet: str, kind: SheetKind) -> None:
    @actions.post(f"/{sheet}", name=f"load_{sheet}", openapi_extra=FILE_BODY)
    def load_sheet(
        ledger: ServedLedger,
        principal: CallingPrincipal,
        content: RawBody,
        name: FileName = "upload",
        whole: Annotated[bool, Query(description="Also remove the rows that the sheet lacks.")] = False,
        dry_run: Annotated[bool, Query(description="Say what would change, and record nothing.")] = False,
    ) -> SheetLoadResult:
        """Load a CSV or xlsx file. If any row is wrong, nothing is loaded."""
        with saved_uploads([(name, content)]) as [path]:
            plan = kind.plan_file(ledger, principal, path, whole=whole)
        return plan.result if dry_run else record_plan(ledger, principal, plan, reviewed=whole)


_add_sheet_route("rates", RATES)
_add_sheet_route("owners", OWNERS)
_add_sheet_route("budgets", BUDGETS)
_add_sheet_route("accounts", ACCOUNTS)


@queries.post(
    "/reconciliations", openapi_extra=FILE_BODY, responses=REPORT_RESPONSES, dependencies=SLOW_QUERY
)
def reconcile_cost_export(
    ledger: ServedLedger,
    principal: CallingPrincipal,
    content: RawBody,
    provider: QueryText = None,
    total: QueryText = None,
    month: QueryText = None,
    zone: QueryText = None,
    format: FileFormat = None,
    table: TableKey = None,
) -> Response:
    """The report `reconcile`, for the provider's cost export that is the body."""
    principal.viewer("finance")
    with saved_uploads([("upload", content)]) as [path]:
        maker, costs = read_costs([path])
    report = run_report(
        ledger,
        principal,
        "reconcile",
        costs=costs,
        provider=provider or maker or None,
        total=total,
        month=month,
        zone=zone,
    )
    return report_response(ledger, report, format, table)


@actions.post("/closes")
def close_a_month(ledger: ServedLedger, principal: CallingPrincipal, body: CloseBody) -> RecordedClose:
    """Close a month permanently. The report `statement` shows its draft."""
    closed = close_month(
        ledger, principal, body.month, body.options, first=body.first, trust_clock=body.trust_clock
    )
    return RecordedClose(month=closed.month, zone=closed.zone)


@queries.post(
    "/statements", response_class=Response, responses={200: binary_content(_ZIP)}, dependencies=SLOW_QUERY
)
def download_statements(ledger: ServedLedger, principal: CallingPrincipal, body: MonthBody) -> Response:
    """Every cost centre's statement, as PDF and CSV, in one ZIP file."""
    with LedgerReader(ledger, principal.viewer("finance")) as reader:
        _, content = statements_zip(reader, body.month, (), body.options)
    return Response(content, headers=attachment(f"statements-{body.month}.zip"), media_type=_ZIP)


@actions.post("/alerts/resend")
def resend_alerts(ledger: ServedLedger, principal: CallingPrincipal) -> ResentAlerts:
    """Queue every failed delivery of a budget alert again."""
    return ResentAlerts(deliveries=resend_failed_alerts(ledger, principal))


@actions.post("/alerts/ping")
def ping_alert_destination(ledger: ServedLedger, principal: CallingPrincipal, body: PingBody) -> PingOutcome:
    """Send a test message to a destination of budget alerts."""
    outcome = ping_destination(ledger, principal, body.destination)
    return PingOutcome(delivered=outcome.delivered, description=outcome.description)
