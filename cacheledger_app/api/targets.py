"""The traffic that a switch, purge, hold or erasure is aimed at, and the preview of what it would touch."""

from datetime import datetime
from typing import Annotated

from pydantic import BaseModel, Field

from cacheledger.core.times import to_datetime
from cacheledger_app.api.routing import RequestBody, ShortText
from ledger.access import Principal
from ledger.ledger import Ledger
from ledger.services.controls.resolver import ResolvedTarget
from ledger.services.controls.switches import check_pause
from ledger.services.controls.targets import TargetSelection
from ledger.services.review import review_target

Exact = Annotated[bool, Field(description="The ids are meant as typed, even if one resembles a known one.")]
Everything = Annotated[
    bool, Field(description="Needed in place of a target, which is never empty by chance.")
]


class SubjectTarget(RequestBody):
    entity: ShortText
    person: ShortText | None = Field(None, description="A user or data subject, as applications send it.")
    document: ShortText | None = None
    exact: Exact = False


class TrafficTarget(RequestBody):
    """The segments that match every key given."""

    engine: ShortText | None = None
    model: ShortText | None = None
    entity: ShortText | None = None
    project: ShortText | None = None
    type: ShortText | None = Field(None, description="A type of segment, such as document or tool_output.")
    person: ShortText | None = None
    conversation: ShortText | None = None
    document: ShortText | None = None
    exact: Exact = False

    @property
    def selection(self) -> TargetSelection:
        return TargetSelection(**self.model_dump(include=TrafficTarget.model_fields.keys() - {"exact"}))


class SwitchTarget(TrafficTarget):
    everything: Everything = False

    def resolve(self, ledger: Ledger, principal: Principal) -> ResolvedTarget:
        return check_pause(ledger, principal, self.selection, everything=self.everything, exact=self.exact)


class TargetPreview(BaseModel):
    """What the action would touch. The counts are null if they could not be taken."""

    requests: int | None
    tokens: int | None
    last_seen: datetime | None
    holds: list[int] | None = Field(description="The legal holds on it. Null without the compliance right.")
    warnings: list[str]


def preview_target(
    ledger: Ledger, principal: Principal, resolved: ResolvedTarget, *, erasure: bool = False
) -> TargetPreview:
    review = review_target(ledger, principal, resolved, erasure=erasure)
    requests, tokens, last_seen_ms = review.traffic or (None, None, None)
    last_seen = None if last_seen_ms is None else to_datetime(last_seen_ms)
    return TargetPreview(
        requests=requests, tokens=tokens, last_seen=last_seen, holds=review.holds, warnings=review.warnings
    )
