"""Records switches, purges and re-validations. Whoever publishes then tells the engines."""

import logging
import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Literal, NamedTuple

import msgspec
from msgspec.structs import replace
from sqlalchemy import Connection, Table, delete, func, insert, select

from ledger.clock import now_ms
from ledger.controls import current
from ledger.controls.model import (
    PurgeClosed,
    PurgeOrdered,
    Reasoned,
    Revalidated,
    SwitchedOff,
    SwitchedOn,
    Trip,
)
from ledger.controls.targeting import MAX_NAME, aim_of
from ledger.core.controls import MAX_CONTROLS, Target
from ledger.core.entries import ADMIN_LOG
from ledger.core.errors import BadInput
from ledger.core.sealing import NONCE_BYTES, seal, unseal
from ledger.ledger import Ledger
from ledger.reading.reader import EVERYONE, Viewer
from ledger.store import acts, tables, vault

MAX_REASON = 1000

logger = logging.getLogger(__name__)


class Renewal(NamedTuple):
    entry: int
    switched_on: list[int]
    still_off: list[int]


class Desk:
    """One author's acts, in one transaction that holds the admin log. Get one from `acting`."""

    def __init__(self, connection: Connection, author: str, viewer: Viewer = EVERYONE) -> None:
        self.connection, self.author, self._viewer = connection, author, viewer
        self.owes_scrub = False
        """Whether it deleted the pseudonym of someone who is erased."""

    def switch_off(self, target: Target, reason: str, trip: Trip | None = None) -> int:
        """The switch's id. An operator who repeats a switch that is still off gets the same id."""
        self._viewer.check(target.entity)
        if trip is None:
            aimed = current.targets(self.connection)
            for each in current.switches(self.connection):
                if aimed[each.entry] == target and each.act.trip is None:
                    return each.entry
        act = SwitchedOff(aim=aim_of(self.connection, target), trip=trip)
        return self._open(tables.switch_targets, "switches", act, target, reason)

    def switch_on(self, switch: int, reason: str) -> int:
        """The index of this act."""
        off = next((each for each in current.switches(self.connection) if each.entry == switch), None)
        if off is None:
            raise BadInput(f"no switch {switch} is off; see `cacheledger controls`")
        return self._end(tables.switch_targets, switch, SwitchedOn(aim=off.act.aim, switch=switch), reason)

    def purge(self, target: Target, reason: str, trip: Trip | None = None) -> int:
        """The purge's id. It reaches engines even if the vault link is destroyed meanwhile."""
        if target == Target():
            raise BadInput(
                "say what to purge, such as an entity or a person; a flush empties the whole cache"
            )
        act = PurgeOrdered(aim=aim_of(self.connection, target), trip=trip)
        return self._open(tables.purge_targets, "purges", act, target, reason)

    def flush(self, engine: str | None, reason: str) -> int:
        """A purge of one engine's whole cache, or of every engine's."""
        target = Target(engine=engine)
        act = PurgeOrdered(aim=aim_of(self.connection, target), flush=True)
        return self._open(tables.purge_targets, "purges", act, target, reason)

    def close_purge(self, purge: int, reason: str, *, abandoned: bool) -> int:
        """Deletes the purge's pseudonyms, so that no engine can be told of it any more."""
        entry = tables.purge_targets.c.entry
        found = 0 <= purge < 2**40 and acts.read(
            self.connection, PurgeOrdered, among=select(entry).where(entry == purge)
        )
        if not found:
            raise BadInput(f"no purge {purge} is open; see `cacheledger controls`")
        act = PurgeClosed(aim=found[0].act.aim, purge=purge, abandoned=abandoned)
        return self._end(tables.purge_targets, purge, act, reason)

    def revalidate(self, target: Target, basis: Literal["revalidation", "consent"], reason: str) -> Renewal:
        """Starts the count afresh, and ends the switches of the limits that this basis satisfies."""
        if bool(target.people) == bool(target.documents):
            raise BadInput("name either a person or a document")
        aim = aim_of(self.connection, target)
        renewal = Renewal(self.record(Revalidated(aim=aim, basis=basis), reason), [], [])
        for entry, _, _, act in current.switches(self.connection):
            if act.trip and act.trip.needs and set(act.aim.holders) & set(aim.holders):
                if basis in ("consent", act.trip.needs):
                    self.switch_on(entry, reason)
                    renewal.switched_on.append(entry)
                else:
                    renewal.still_off.append(entry)
        return renewal

    def count(self, table: Table) -> int:
        return self.connection.scalar(select(func.count()).select_from(table)) or 0

    def _open(self, table: Table, name: str, act: Reasoned, target: Target, reason: str) -> int:
        if self.count(table) >= MAX_CONTROLS:
            raise BadInput(f"{MAX_CONTROLS:,} {name} are in force, which is the limit; end one first")
        entry = self.record(act, reason)
        self.connection.execute(insert(table).values(entry=entry, target=msgspec.json.encode(target)))
        return entry

    def _end(self, table: Table, control: int, act: Reasoned, reason: str) -> int:
        self.connection.execute(delete(table).where(table.c.entry == control))
        self.owes_scrub |= len(vault.by_handle(self.connection, act.aim.holders)) < len(act.aim.holders)
        return self.record(act, reason)

    def record(self, act: Reasoned, reason: str) -> int:
        """Appends the act with its reason, which is sealed where the aim names someone."""
        self._viewer.check(act.aim.entity)
        plain = checked_reason(reason).encode(errors="replace")
        if act.aim.holders or act.aim.conversation:
            keys = vault.keys(self.connection, act.aim.holders)
            act = replace(act, sealed=seal(plain, act.aim.holders, keys, secrets.token_bytes(NONCE_BYTES)))
        else:
            act = replace(act, reason=plain.decode())
        return acts.record(self.connection, act, self.author, now_ms())


@contextmanager
def acting(ledger: Ledger, author: str, viewer: Viewer = EVERYONE) -> Iterator[Desk]:
    """All that is done at the desk is recorded together, or not at all, and only on the viewer's entities."""
    with ledger.database.writing() as connection:
        acts.lock(connection)
        yield (desk := Desk(connection, checked_author(author), viewer))
    ledger.sign_if_able(ADMIN_LOG)
    if desk.owes_scrub and not ledger.database.scrub():
        logger.warning(
            "a long reader kept an erased pseudonym in the database's files; see docs/compliance.md"
        )


def checked_author(author: str) -> str:
    if not (0 < len(author := author.strip()) <= MAX_NAME and author.isprintable()):
        raise BadInput(f"name the author, in up to {MAX_NAME} printable characters")
    return author


def checked_reason(reason: str) -> str:
    if not 0 < len(reason := reason.strip()) <= MAX_REASON:
        raise BadInput(f"give a reason, of up to {MAX_REASON:,} characters")
    return reason


def reasons_of(connection: Connection, given: Sequence[Reasoned]) -> list[str | None]:
    """None where someone whom the act names is erased."""
    keys = vault.keys(connection, {handle for act in given for handle in act.aim.holders})
    opened = (act.sealed and unseal(act.sealed, act.aim.holders, keys) for act in given)
    return [plain.decode() if plain else act.reason for act, plain in zip(given, opened, strict=True)]
