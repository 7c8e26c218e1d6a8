"""The three forms of a control's target, and the conversions between them.

An operator gives a `TargetSelection` of ids. Engines match a `ControlTarget`, which names people by
pseudonym. The admin log holds a `LoggedTarget`, which names them by vault handle.
"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Literal, get_args

from msgspec.structs import replace
from sqlalchemy import Connection

from cacheledger.core.controls import ControlTarget
from cacheledger.core.errors import BadInput
from cacheledger.core.events import SegmentType
from cacheledger.core.handles import PseudonymInfo
from cacheledger.core.keys import Key, PseudonymKind, pseudonym
from ledger.ledger import Ledger
from ledger.services.controls.actions import LoggedTarget
from ledger.services.transaction import MAX_NAME_LENGTH, is_valid_name
from ledger.store import vault

SEGMENT_TYPES: tuple[SegmentType, ...] = get_args(SegmentType)


@dataclass(frozen=True)
class TargetSelection:
    """Ids as applications send them, or as a user typed them. A segment must match every id that is given."""

    engine: str | None = None
    model: str | None = None
    entity: str | None = None
    project: str | None = None
    type: str | None = None
    person: str | None = None
    conversation: str | None = None
    document: str | None = None


def require_target_or_everything(selection: TargetSelection, everything: bool) -> None:
    """An empty selection matches everything, so that must be asked for and never follow from a blank form."""
    selected = selection != TargetSelection()
    if selected and everything:
        raise BadInput("choose what this applies to, or everything, but not both")
    if not selected and not everything:
        raise BadInput("choose what this applies to, or else everything")


def validate_selection(selection: TargetSelection) -> None:
    for name, value in asdict(selection).items():
        if value is not None and not is_valid_name(value):
            raise BadInput(f"the {name} must be 1 to {MAX_NAME_LENGTH} printable characters")
        if value and name in ("project", "person", "conversation", "document") and not selection.entity:
            raise BadInput(f"name the entity too: a {name}'s id is only unique within its entity")


def resolve_target(ledger: Ledger, selection: TargetSelection) -> ControlTarget:
    """Converts exact ids. What a user typed goes through `resolver.identify_target` instead."""
    validate_selection(selection)
    type_name = selection.type and selection.type.strip().lower().replace("-", "_").replace(" ", "_")
    segment_type = next((each for each in SEGMENT_TYPES if each == type_name), None)
    if type_name and not segment_type:
        raise BadInput(f"{selection.type!r} is not a segment type; they are {', '.join(SEGMENT_TYPES)}")

    def pseudonyms(kind: PseudonymKind, outside_id: str | None) -> tuple[str, ...]:
        if outside_id is None:
            return ()
        return tuple(
            pseudonym(key, kind, selection.entity, outside_id) for key in pseudonym_keys(ledger, kind)
        )

    return ControlTarget(
        engine=selection.engine,
        model=selection.model,
        entity=selection.entity,
        project=selection.project,
        type=segment_type,
        people=pseudonyms("person", selection.person),
        conversations=pseudonyms("conversation", selection.conversation),
        documents=pseudonyms("document", selection.document),
    )


def pseudonym_keys(ledger: Ledger, kind: PseudonymKind) -> Sequence[Key]:
    """A subject is named under every pseudonym key, since an engine may hold any."""
    if not has_pseudonym_key(ledger):
        raise BadInput(f"naming a {kind} needs the pseudonym key, which this host does not hold")
    return ledger.current_keys("pseudonym")


def has_pseudonym_key(ledger: Ledger) -> bool:
    """Whether this host can name people."""
    return ledger.can_use_key("pseudonym")


def to_logged_target(connection: Connection, target: ControlTarget) -> LoggedTarget:
    """Replaces pseudonyms with vault handles, and creates the links that do not exist yet."""

    def handles(kind: Literal["person", "document"], pseudonyms: tuple[str, ...]) -> tuple[str, ...]:
        if not pseudonyms:
            return ()
        linked = vault.link(connection, dict.fromkeys(pseudonyms, PseudonymInfo(kind, target.entity)))
        return tuple(sorted(linked.values()))

    return replace(
        LoggedTarget(target.engine, target.model, target.entity, target.project, target.type),
        people=handles("person", target.people),
        documents=handles("document", target.documents),
        conversation=bool(target.conversations),
    )
