"""What the logs hold. An entry's leaf is its JSON on one line, exactly as it was first written."""

from typing import Generic, Literal, TypeVar

from msgspec import Struct

from ledger.core.events import BaseEvent, Event, Part
from ledger.core.policy.verdicts import Verdict

ENTRY_FORMAT: Literal[1] = 1
ADMIN_LOG = "admin"
LOCAL_LOG = "local"


class Gap(BaseEvent, tag="gap"):
    """Sequences `first` to `last` of the entry's boot had not come when later ones did."""

    first: int
    last: int


class GapClosed(BaseEvent, tag="gap_closed"):
    first: int
    last: int


class Conflict(BaseEvent, tag="conflict"):
    """A batch claimed sequences that the ledger already holds with another body. It was set aside."""

    first: int
    last: int
    digest: str


class SetAside(BaseEvent, tag="set_aside"):
    """A record could not be read, or was lost in transport."""

    source: str
    position: int
    reason: str
    digest: str


Notice = Gap | GapClosed | Conflict | SetAside


class BatchMark(Part, frozen=True):
    digest: str
    events: int


class Entry(Struct, omit_defaults=True, gc=False):
    """An engine's event with the ledger's verdict on it, or a notice from the ledger itself."""

    format: Literal[1]
    received: int
    event: Event | Notice
    engine: str | None = None
    replica: int = 0
    boot: str | None = None
    sequence: int | None = None
    policy: int = 0
    """The version in force at the event's time; 0 where none was."""
    verdict: Verdict | None = None
    batch: BatchMark | None = None
    """On the first event of each batch."""
    skew_ms: int | None = None
    """How far the engine's clock was ahead (or behind, if negative), where that passed the limit."""


class Act(Struct, frozen=True, tag_field="kind", omit_defaults=True):
    """Something that a person or a rule did, kept in the admin log. Each kind is a subclass with a tag.

    An act names people and documents by vault handle alone, and seals any free text about them.
    """


ActT = TypeVar("ActT", bound=Act)


class AdminEntry(Struct, Generic[ActT], frozen=True):
    format: Literal[1]
    received: int
    author: str
    event: ActT


class PolicyApplied(Act, frozen=True, tag="policy"):
    version: int
    effective: int
    text: str


class SigningKeyAdded(Act, frozen=True, tag="signing_key"):
    verifier: str
    succession: str | None = None
    """A note in which the key before names this one. The first key has none."""


class CheckpointsDeposited(Act, frozen=True, tag="checkpoints_deposited"):
    place: str
    sizes: dict[str, int]


class SetAsideDropped(Act, frozen=True, tag="set_aside_dropped"):
    digests: tuple[str, ...]
