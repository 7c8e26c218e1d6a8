"""The entries of the logs. An entry's Merkle leaf is its JSON on one line, exactly as first written."""

from typing import Generic, Literal, TypeVar

from msgspec import Struct

from cacheledger.core.events import BaseEvent, Event, FrozenValue
from cacheledger.core.policy.verdicts import Verdict

ENTRY_FORMAT: Literal[1] = 1
ADMIN_LOG = "admin"
LOCAL_LOG = "local"


class GapOpened(BaseEvent, tag="gap"):
    """Sequence numbers `first` to `last` of the entry's boot were missing when later ones arrived."""

    first: int
    last: int


class GapClosed(BaseEvent, tag="gap_closed"):
    """Sequence numbers `first` to `last`, which were missing, have arrived."""

    first: int
    last: int


class BatchConflict(BaseEvent, tag="conflict"):
    """A batch had sequence numbers that the ledger holds with other content. It became a dead letter."""

    first: int
    last: int
    digest: str


class DeadLetterNotice(BaseEvent, tag="set_aside"):
    """A record could not be read, or was lost in transport."""

    source: str
    position: int
    reason: str
    digest: str


Notice = GapOpened | GapClosed | BatchConflict | DeadLetterNotice


class BatchHeader(FrozenValue, frozen=True):
    digest: str
    events: int


class AbsorbedHeartbeats(FrozenValue, frozen=True):
    """Sequence numbers `first` to `last` of a boot were heartbeats that arrived, and got no entries."""

    first: int
    last: int
    last_at: int
    since: int
    """When the ledger received the batch before them."""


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
    """The policy version in force at the event's time, or 0 if there was none."""
    verdict: Verdict | None = None
    batch: BatchHeader | None = None
    """Set on the first event of each batch."""
    skew_ms: int | None = None
    """How far the engine's clock was ahead (or behind, if negative), if that exceeded the limit."""
    absorbed: AbsorbedHeartbeats | None = None
    """Set on the first event that is recorded after heartbeats were absorbed."""


class AdminAction(Struct, frozen=True, tag_field="kind", omit_defaults=True):
    """Something that a person or a rule did, kept in the admin log. Each kind is a subclass with a tag.

    An action names people and documents only by vault handle, and encrypts any free text about them.
    """


ActionT = TypeVar("ActionT", bound=AdminAction)


class AdminEntry(Struct, Generic[ActionT], frozen=True):
    format: Literal[1]
    received: int
    author: str
    event: ActionT


class PolicyApplied(AdminAction, frozen=True, tag="policy"):
    version: int
    effective: int
    text: str
    engine_text: str | None = None
    """The text without the ledger's own setting, which an older engine would refuse, if it has that."""
    proposed_by: str | None = None
    """Set if the entry's author approved this person's proposal."""

    @property
    def text_for_engines(self) -> str:
        return self.engine_text or self.text


class SigningKeyAdded(AdminAction, frozen=True, tag="signing_key"):
    verifier: str
    succession: str | None = None
    """A signed note in which the previous key names this one. The first key has none."""


class CheckpointsDeposited(AdminAction, frozen=True, tag="checkpoints_deposited"):
    place: str
    sizes: dict[str, int]


class DeadLettersDropped(AdminAction, frozen=True, tag="set_aside_dropped"):
    digests: tuple[str, ...]
