"""From what an operator names to what engines match, and to what the log may hold."""

from dataclasses import asdict, dataclass
from typing import Literal, get_args

from msgspec.structs import replace
from sqlalchemy import Connection

from cacheledger.core.controls import ControlTarget
from cacheledger.core.errors import BadInput
from cacheledger.core.events import SegmentType
from cacheledger.core.handles import PseudonymInfo
from cacheledger.core.keys import PseudonymKind, pseudonym
from ledger.ledger import Ledger
from ledger.services.controls.actions import LoggedTarget
from ledger.store import vault

SEGMENT_TYPES: tuple[SegmentType, ...] = get_args(SegmentType)
MAX_NAME_LENGTH = 256


@dataclass(frozen=True)
class TargetSelection:
    """Ids as applications send them. With none given, everything."""

    engine: str | None = None
    model: str | None = None
    entity: str | None = None
    project: str | None = None
    type: str | None = None
    person: str | None = None
    conversation: str | None = None
    document: str | None = None


def resolve_target(ledger: Ledger, selection: TargetSelection) -> ControlTarget:
    """Names a person, conversation or document under every pseudonym key, since engines may hold any."""
    for name, value in asdict(selection).items():
        if value is not None and not (
            value.strip() and len(value) <= MAX_NAME_LENGTH and value.isprintable()
        ):
            raise BadInput(f"the {name} must be 1 to {MAX_NAME_LENGTH} printable characters")
        if value and name in ("project", "person", "conversation", "document") and not selection.entity:
            raise BadInput(f"name the entity too: a {name}'s id is only unique within its entity")
    spelt = selection.type and selection.type.strip().lower().replace("-", "_").replace(" ", "_")
    segment_type = next((each for each in SEGMENT_TYPES if each == spelt), None)
    if spelt and not segment_type:
        raise BadInput(f"{selection.type!r} is not a segment type; they are {', '.join(SEGMENT_TYPES)}")

    def names(kind: PseudonymKind, outside_id: str | None) -> tuple[str, ...]:
        if outside_id is None:
            return ()
        if not has_pseudonym_key(ledger):
            raise BadInput(f"naming a {kind} needs the pseudonym key, which this host does not hold")
        keys = ledger.home.keys("pseudonym")
        return tuple(pseudonym(key, kind, selection.entity, outside_id) for key in keys)

    return ControlTarget(
        engine=selection.engine,
        model=selection.model,
        entity=selection.entity,
        project=selection.project,
        type=segment_type,
        people=names("person", selection.person),
        conversations=names("conversation", selection.conversation),
        documents=names("document", selection.document),
    )


def has_pseudonym_key(ledger: Ledger) -> bool:
    """A key made on the spot would give pseudonyms that no engine knows."""
    home = ledger.home
    return home.key_file("pseudonym").exists() or (ledger.database.embedded and home.kafka_url is None)


def to_logged_target(connection: Connection, target: ControlTarget) -> LoggedTarget:
    """Makes a vault link for whoever has none yet."""

    def handles(kind: Literal["person", "document"], names: tuple[str, ...]) -> tuple[str, ...]:
        linked = (
            vault.link(connection, dict.fromkeys(names, PseudonymInfo(kind, target.entity))) if names else {}
        )
        return tuple(sorted(linked.values()))

    return replace(
        LoggedTarget(target.engine, target.model, target.entity, target.project, target.type),
        people=handles("person", target.people),
        documents=handles("document", target.documents),
        conversation=bool(target.conversations),
    )
