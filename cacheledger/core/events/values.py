"""The limits, value types and labels that events are made of."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from cacheledger.core.scopes import IdName, Scope, Sensitivity
from cacheledger.core.times import END_OF_TIME_MS

MAX_SEGMENTS = 4096
MAX_SUBJECTS = 64

Instant = Annotated[int, Meta(ge=0, lt=END_OF_TIME_MS)]
Count = Annotated[int, Meta(ge=0, lt=2**40)]
Name = Annotated[str, Meta(min_length=1, max_length=256)]
Amount = Annotated[str, Meta(pattern=r"\A[0-9]{1,12}(\.[0-9]{1,18})?\Z")]

SegmentType = Literal[
    "template",
    "system",
    "tools",
    "user",
    "document",
    "tool_input",
    "tool_output",
    "scratchpad",
    "summary",
    "output",
    "media",
]
Tier = Literal["device", "host", "storage"]


class FrozenValue(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True, gc=False):
    """The base of immutable values inside events, entries and controls."""


class SegmentLabels(FrozenValue, frozen=True):
    """A segment's labels. Its scope and sensitivity take account of every earlier segment."""

    type: SegmentType
    scope: Scope
    sensitivity: Sensitivity
    owner: Name | None = None
    person: Name | None = None
    """The user whose request carried the segment. A public segment names none."""
    subjects: Annotated[tuple[Name, ...], Meta(max_length=MAX_SUBJECTS)] = ()
    document: Name | None = None
    ttl_s: Count | None = None
    missing_ids: Annotated[tuple[IdName, ...], Meta(max_length=4)] = ()
    """The ids that the declared scope needed and the request lacked. `scope` has the nearest id instead."""

    @property
    def public(self) -> bool:
        return self.scope == "public"


class BaseEvent(Struct, tag_field="kind", omit_defaults=True, forbid_unknown_fields=True, gc=False):
    at: Instant
    """The time by the engine's clock, which decides the reporting period."""
