"""Legal holds and erasure."""

from typing import Annotated

from pydantic import Field

from cacheledger_app.api.routing import (
    CallingPrincipal,
    EntryId,
    ReasonBody,
    Recorded,
    RequestBody,
    ServedLedger,
    action_router,
    query_router,
)
from cacheledger_app.api.targets import SubjectTarget, TargetPreview, preview_target
from ledger.services.privacy import erasure, holds

MAX_WAIT_S = 60

ROUTERS = actions, queries = action_router("privacy"), query_router("privacy")


class HoldBody(SubjectTarget, ReasonBody):
    pass


class ErasureWait(RequestBody):
    wait_s: Annotated[int, Field(ge=0, le=MAX_WAIT_S)] = Field(
        30, description="How long to wait for the engines to purge. The link is then destroyed in any case."
    )


class ErasureBody(SubjectTarget, ReasonBody, ErasureWait):
    pass


class RecordedMatch(Recorded):
    matched: bool = Field(description="False if the ledger knows no such person or document.")


class RecordedErasure(RecordedMatch):
    """The report `receipt` gives its receipt."""

    publish_error: str | None


@queries.post("/holds/preview")
def preview_hold(ledger: ServedLedger, principal: CallingPrincipal, body: SubjectTarget) -> TargetPreview:
    """What a hold would cover. A preview of a person is recorded as a look-up."""
    return preview_target(ledger, principal, holds.check_hold(ledger, principal, **body.model_dump()))


@actions.post("/holds")
def place_hold(ledger: ServedLedger, principal: CallingPrincipal, body: HoldBody) -> RecordedMatch:
    """Forbid erasing a person, a document or, if neither is given, anything of the entity."""
    result = holds.place_hold(ledger, principal, **body.model_dump())
    return RecordedMatch(entry=result.hold, matched=result.known)


@actions.post("/holds/{hold}/lift")
def lift_hold(ledger: ServedLedger, principal: CallingPrincipal, hold: EntryId, body: ReasonBody) -> Recorded:
    """End a legal hold, so that what it covered can be erased."""
    return Recorded(entry=holds.lift_hold(ledger, principal, hold, body.reason))


@queries.post("/erasures/preview")
def preview_erasure(ledger: ServedLedger, principal: CallingPrincipal, body: SubjectTarget) -> TargetPreview:
    """What an erasure would touch, and the holds that forbid it. A person's is recorded as a look-up."""
    resolved = erasure.check_erasure(ledger, principal, **body.model_dump())
    return preview_target(ledger, principal, resolved, erasure=True)


@actions.post("/erasures")
def erase(ledger: ServedLedger, principal: CallingPrincipal, body: ErasureBody) -> RecordedErasure:
    """Purge a person's or document's state, and destroy the link to their id permanently."""
    return _answer(erasure.erase(ledger, principal, **body.model_dump()))


@actions.post("/erasures/{entry}/finish")
def finish_erasure(
    ledger: ServedLedger, principal: CallingPrincipal, entry: EntryId, body: ErasureWait
) -> RecordedErasure:
    """Run the steps that remain of an interrupted erasure."""
    return _answer(erasure.finish_erasure(ledger, principal, entry, wait_s=body.wait_s))


def _answer(result: erasure.ErasureResult) -> RecordedErasure:
    return RecordedErasure(entry=result.erasure, matched=result.known, publish_error=result.publish_error)
