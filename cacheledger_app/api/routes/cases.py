"""Working through cases."""

from datetime import date
from typing import Annotated

from fastapi import Depends
from pydantic import BeforeValidator, Field

from cacheledger_app.api.routing import (
    CallingPrincipal,
    LongText,
    PathName,
    Recorded,
    RequestBody,
    ServedLedger,
    ShortText,
    action_router,
)
from ledger.analytics.reader import LedgerReader
from ledger.services.cases import workflow
from ledger.services.cases.grouping import Case, find_case

actions = action_router("cases")
ROUTERS = (actions,)


class NoteBody(RequestBody):
    note: LongText = Field(description="It is erased if anyone whom the case concerns is erased.")


class AcknowledgementBody(RequestBody):
    note: LongText | None = None


class AssignmentBody(AcknowledgementBody):
    assignee: ShortText


class AcceptanceBody(NoteBody):
    until: Annotated[
        date, BeforeValidator(lambda sent: date.fromisoformat(sent) if isinstance(sent, str) else sent)
    ] = Field(description="The last day of the acceptance, in UTC.")


def _case(ledger: ServedLedger, principal: CallingPrincipal, case: PathName) -> Case:
    with LedgerReader(ledger, principal.viewer("compliance")) as reader:
        return find_case(reader, case)


NamedCase = Annotated[Case, Depends(_case)]


@actions.post("/cases/{case}/comment")
def comment_on_case(
    ledger: ServedLedger, principal: CallingPrincipal, found: NamedCase, body: NoteBody
) -> Recorded:
    """Add a note. The case's status does not change."""
    return Recorded(entry=workflow.comment_on_case(ledger, principal, found, body.note))


@actions.post("/cases/{case}/acknowledge")
def acknowledge_case(
    ledger: ServedLedger, principal: CallingPrincipal, found: NamedCase, body: AcknowledgementBody
) -> Recorded:
    """Record that the case has been seen."""
    return Recorded(entry=workflow.acknowledge_case(ledger, principal, found, body.note or ""))


@actions.post("/cases/{case}/assign")
def assign_case(
    ledger: ServedLedger, principal: CallingPrincipal, found: NamedCase, body: AssignmentBody
) -> Recorded:
    """Record who deals with the case."""
    return Recorded(entry=workflow.assign_case(ledger, principal, found, body.assignee, body.note or ""))


@actions.post("/cases/{case}/accept")
def accept_case(
    ledger: ServedLedger, principal: CallingPrincipal, found: NamedCase, body: AcceptanceBody
) -> Recorded:
    """Accept the case's risk, including any new findings, until a given day."""
    return Recorded(entry=workflow.accept_case(ledger, principal, found, body.until, body.note))


@actions.post("/cases/{case}/resolve")
def resolve_case(
    ledger: ServedLedger, principal: CallingPrincipal, found: NamedCase, body: NoteBody
) -> Recorded:
    """Close the case. A new finding reopens it."""
    return Recorded(entry=workflow.resolve_case(ledger, principal, found, body.note))


@actions.post("/cases/{case}/reopen")
def reopen_case(
    ledger: ServedLedger, principal: CallingPrincipal, found: NamedCase, body: NoteBody
) -> Recorded:
    """Withdraw the case's resolution or acceptance."""
    return Recorded(entry=workflow.reopen_case(ledger, principal, found, body.note))
