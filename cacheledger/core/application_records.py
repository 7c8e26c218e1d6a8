"""What an application reports about its own work: request outcomes, and what hygiene steps kept and why.

Records travel in a signed context, and are encrypted with the hit that carried them. They have no field for
free text, and name no person or document: a segment is identified by its position and by the request that
scored it.
"""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from cacheledger.core.scopes import Sensitivity

MAX_RECORDS = 64
MAX_SCORED_SEGMENTS = 128

RequestOutcome = Literal["tool_call", "retry", "escalation"]
HygieneStep = Literal["commit", "relevance", "agreement", "random_drop"]
RequestId = Annotated[str, Meta(pattern=r"\A[A-Za-z0-9_.:-]{1,128}\Z")]
Score = Annotated[float, Meta(ge=-1e6, le=1e6)]


class ScoredSegment(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """One segment that a hygiene step was given, and whether the step kept it."""

    type: Annotated[str, Meta(pattern=r"\A[a-z_]{1,16}\Z")]
    kept: bool
    score: Score | None = None
    request: RequestId | None = None
    """The request that showed the segment to the model. That request's lineage has the segment's labels."""
    sensitivity: Sensitivity | None = None
    """Set only for the sources of a commit."""


class ApplicationRecord(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    id: Annotated[str, Meta(pattern=r"\A[0-9a-f]{16}\Z")]
    """Random. A record that is sent twice counts once."""
    kind: RequestOutcome | HygieneStep
    about: RequestId | None = None
    """The request that had the outcome, or that wrote the summary."""
    segments: Annotated[tuple[ScoredSegment, ...], Meta(max_length=MAX_SCORED_SEGMENTS)] = ()
    limit: Score | None = None
    """The step's parameter: how many to keep, the minimum agreement, or the fraction to drop."""
    seed: Annotated[int, Meta(ge=0, le=2**63 - 1)] | None = None


ApplicationRecords = Annotated[tuple[ApplicationRecord, ...], Meta(max_length=MAX_RECORDS)]
