"""Kill switches, purges, revalidation and retiring an engine."""

from pydantic import BaseModel, Field

from cacheledger_app.api.routing import (
    CallingPrincipal,
    EntryId,
    ReasonBody,
    Recorded,
    RecordedControl,
    ServedLedger,
    ShortText,
    action_router,
    query_router,
)
from cacheledger_app.api.targets import (
    Everything,
    Exact,
    SubjectTarget,
    SwitchTarget,
    TargetPreview,
    TrafficTarget,
    preview_target,
)
from ledger.services.controls import purges, retirement, revalidation, switches

ROUTERS = actions, queries = action_router("controls"), query_router("controls")


class SwitchBody(SwitchTarget, ReasonBody):
    pass


class PurgeBody(TrafficTarget, ReasonBody):
    pass


class FlushBody(ReasonBody):
    engine: ShortText | None = None
    everything: Everything = False
    exact: Exact = False


class RevalidationBody(SubjectTarget, ReasonBody):
    consent: bool = Field(False, description="The person has consented again.")


class RetirementBody(ReasonBody):
    engine: ShortText


class RecordedRevalidation(Recorded):
    ended_switches: list[int]
    switches_needing_consent: list[int]
    publish_error: str | None


class RetiredReplicas(BaseModel):
    replicas: list[int]


@queries.post("/switches/preview")
def preview_switch(ledger: ServedLedger, principal: CallingPrincipal, body: SwitchTarget) -> TargetPreview:
    """What pausing reuse would touch. A preview of a person is recorded as a look-up."""
    return preview_target(ledger, principal, body.resolve(ledger, principal))


@actions.post("/switches")
def pause_reuse(ledger: ServedLedger, principal: CallingPrincipal, body: SwitchBody) -> RecordedControl:
    """Stop reusing and storing the segments that match, and all that follow them."""
    result = switches.pause_reuse(
        ledger, principal, body.selection, body.reason, everything=body.everything, exact=body.exact
    )
    return RecordedControl(**result._asdict())


@actions.post("/switches/{switch}/end")
def resume_reuse(
    ledger: ServedLedger, principal: CallingPrincipal, switch: EntryId, body: ReasonBody
) -> RecordedControl:
    """End a switch, so that reuse resumes."""
    return RecordedControl(**switches.resume_reuse(ledger, principal, switch, body.reason)._asdict())


@queries.post("/purges/preview")
def preview_purge(ledger: ServedLedger, principal: CallingPrincipal, body: TrafficTarget) -> TargetPreview:
    """What a purge would touch. A preview of a person is recorded as a look-up."""
    resolved = purges.check_purge(ledger, principal, body.selection, exact=body.exact)
    return preview_target(ledger, principal, resolved)


@actions.post("/purges")
def purge_cache(ledger: ServedLedger, principal: CallingPrincipal, body: PurgeBody) -> RecordedControl:
    """Make the cached state that matches unreachable at once, and then evict it."""
    result = purges.purge_cache(ledger, principal, body.selection, body.reason, exact=body.exact)
    return RecordedControl(**result._asdict())


@actions.post("/purges/{purge}/abandon")
def abandon_purge(
    ledger: ServedLedger, principal: CallingPrincipal, purge: EntryId, body: ReasonBody
) -> RecordedControl:
    """Close an open purge, without waiting for an engine that will never report."""
    return RecordedControl(**purges.abandon_purge(ledger, principal, purge, body.reason)._asdict())


@actions.post("/flushes")
def flush_cache(ledger: ServedLedger, principal: CallingPrincipal, body: FlushBody) -> RecordedControl:
    """Empty the whole cache of one engine, or of every engine."""
    return RecordedControl(**purges.flush_cache(ledger, principal, **body.model_dump())._asdict())


@actions.post("/revalidations")
def revalidate(
    ledger: ServedLedger, principal: CallingPrincipal, body: RevalidationBody
) -> RecordedRevalidation:
    """Record that personal data may go on being reused. Its exposure limits count from zero again."""
    return RecordedRevalidation(**revalidation.revalidate(ledger, principal, **body.model_dump())._asdict())


@actions.post("/retirements")
def retire_engine(ledger: ServedLedger, principal: CallingPrincipal, body: RetirementBody) -> RetiredReplicas:
    """Stop waiting for an engine's silent replicas, which are gone for good."""
    return RetiredReplicas(replicas=retirement.retire_engine(ledger, principal, body.engine, body.reason))
