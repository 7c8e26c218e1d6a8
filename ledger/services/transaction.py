"""Records switches, purges and re-validations. Whoever publishes then tells the engines."""

import logging
import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Literal, NamedTuple

import msgspec
from msgspec.structs import replace
from sqlalchemy import Connection, Table, delete, func, insert, select

from cacheledger.clock import now_ms
from cacheledger.core.controls import MAX_CONTROLS, ControlTarget
from cacheledger.core.entries import ADMIN_LOG
from cacheledger.core.errors import BadInput
from cacheledger.core.sealing import NONCE_BYTES, seal, unseal
from ledger.access import EVERYONE, Viewer
from ledger.ledger import Ledger
from ledger.services.controls import active
from ledger.services.controls.actions import (
    PurgeClosed,
    PurgeRequested,
    ReusePaused,
    ReuseResumed,
    Revalidated,
    RuleTrigger,
    TargetedAction,
)
from ledger.services.controls.targets import MAX_NAME_LENGTH, to_logged_target
from ledger.store import admin_log, tables, vault

MAX_REASON_LENGTH = 1000

logger = logging.getLogger(__name__)


class RevalidationResult(NamedTuple):
    entry: int
    switched_on: list[int]
    still_off: list[int]


class AdminTransaction:
    """One author's acts, in one transaction that holds the admin log. Get one from `acting`."""

    def __init__(self, connection: Connection, author: str, viewer: Viewer = EVERYONE) -> None:
        self.connection, self.author, self._viewer = connection, author, viewer
        self.owes_scrub = False
        """Whether it deleted the pseudonym of someone who is erased."""

    def switch_off(self, target: ControlTarget, reason: str, trip: RuleTrigger | None = None) -> int:
        """The switch's id. An operator who repeats a switch that is still off gets the same id."""
        self._viewer.check(target.entity)
        if trip is None:
            aimed = active.active_targets(self.connection)
            for each in active.active_switches(self.connection):
                if aimed[each.entry] == target and each.act.trip is None:
                    return each.entry
        act = ReusePaused(aim=to_logged_target(self.connection, target), trip=trip)
        return self._open(tables.switch_targets, "switches", act, target, reason)

    def switch_on(self, switch: int, reason: str) -> int:
        """The index of this act."""
        off = next((each for each in active.active_switches(self.connection) if each.entry == switch), None)
        if off is None:
            raise BadInput(f"no switch {switch} is off; see `cacheledger controls`")
        return self._end(tables.switch_targets, switch, ReuseResumed(aim=off.act.aim, switch=switch), reason)

    def purge(self, target: ControlTarget, reason: str, trip: RuleTrigger | None = None) -> int:
        """The purge's id. It reaches engines even if the vault link is destroyed meanwhile."""
        if target == ControlTarget():
            raise BadInput(
                "say what to purge, such as an entity or a person; a flush empties the whole cache"
            )
        act = PurgeRequested(aim=to_logged_target(self.connection, target), trip=trip)
        return self._open(tables.purge_targets, "purges", act, target, reason)

    def flush(self, engine: str | None, reason: str) -> int:
        """A purge of one engine's whole cache, or of every engine's."""
        target = ControlTarget(engine=engine)
        act = PurgeRequested(aim=to_logged_target(self.connection, target), flush=True)
        return self._open(tables.purge_targets, "purges", act, target, reason)

    def close_purge(self, purge: int, reason: str, *, abandoned: bool) -> int:
        """Deletes the purge's pseudonyms, so that no engine can be told of it any more."""
        entry = tables.purge_targets.c.entry
        found = 0 <= purge < 2**40 and admin_log.read(
            self.connection, PurgeRequested, among=select(entry).where(entry == purge)
        )
        if not found:
            raise BadInput(f"no purge {purge} is open; see `cacheledger controls`")
        act = PurgeClosed(aim=found[0].act.aim, purge=purge, abandoned=abandoned)
        return self._end(tables.purge_targets, purge, act, reason)

    def revalidate(
        self, target: ControlTarget, basis: Literal["revalidation", "consent"], reason: str
    ) -> RevalidationResult:
        """Starts the count afresh, and ends the switches of the limits that this basis satisfies."""
        if bool(target.people) == bool(target.documents):
            raise BadInput("name either a person or a document")
        aim = to_logged_target(self.connection, target)
        renewal = RevalidationResult(self.record(Revalidated(aim=aim, basis=basis), reason), [], [])
        for entry, _, _, act in active.active_switches(self.connection):
            if act.trip and act.trip.needs and set(act.aim.holders) & set(aim.holders):
                if basis in ("consent", act.trip.needs):
                    self.switch_on(entry, reason)
                    renewal.switched_on.append(entry)
                else:
                    renewal.still_off.append(entry)
        return renewal

    def count(self, table: Table) -> int:
        return self.connection.scalar(select(func.count()).select_from(table)) or 0

    def _open(self, table: Table, name: str, act: TargetedAction, target: ControlTarget, reason: str) -> int:
        if self.count(table) >= MAX_CONTROLS:
            raise BadInput(f"{MAX_CONTROLS:,} {name} are in force, which is the limit; end one first")
        entry = self.record(act, reason)
        self.connection.execute(insert(table).values(entry=entry, target=msgspec.json.encode(target)))
        return entry

    def _end(self, table: Table, control: int, act: TargetedAction, reason: str) -> int:
        self.connection.execute(delete(table).where(table.c.entry == control))
        self.owes_scrub |= len(vault.by_handle(self.connection, act.aim.holders)) < len(act.aim.holders)
        return self.record(act, reason)

    def record(self, act: TargetedAction, reason: str) -> int:
        """Appends the act with its reason, which is sealed where the aim names someone."""
        self._viewer.check(act.aim.entity)
        plain = validate_reason(reason).encode(errors="replace")
        if act.aim.holders or act.aim.conversation:
            keys = vault.keys(self.connection, act.aim.holders)
            act = replace(act, sealed=seal(plain, act.aim.holders, keys, secrets.token_bytes(NONCE_BYTES)))
        else:
            act = replace(act, reason=plain.decode())
        return admin_log.record(self.connection, act, self.author, now_ms())


@contextmanager
def admin_transaction(ledger: Ledger, author: str, viewer: Viewer = EVERYONE) -> Iterator[AdminTransaction]:
    """All that is done at the desk is recorded together, or not at all, and only on the viewer's entities."""
    with ledger.database.writing() as connection:
        admin_log.lock(connection)
        yield (desk := AdminTransaction(connection, validate_author(author), viewer))
    ledger.sign_if_key_present(ADMIN_LOG)
    if desk.owes_scrub and not ledger.database.scrub():
        logger.warning(
            "a long reader kept an erased pseudonym in the database's files; see docs/compliance.md"
        )


def validate_author(author: str) -> str:
    if not (0 < len(author := author.strip()) <= MAX_NAME_LENGTH and author.isprintable()):
        raise BadInput(f"name the author, in up to {MAX_NAME_LENGTH} printable characters")
    return author


def validate_reason(reason: str) -> str:
    if not 0 < len(reason := reason.strip()) <= MAX_REASON_LENGTH:
        raise BadInput(f"give a reason, of up to {MAX_REASON_LENGTH:,} characters")
    return reason


def read_reasons(connection: Connection, given: Sequence[TargetedAction]) -> list[str | None]:
    """None where someone whom the act names is erased."""
    keys = vault.keys(connection, {handle for act in given for handle in act.aim.holders})
    opened = (act.sealed and unseal(act.sealed, act.aim.holders, keys) for act in given)
    return [plain.decode() if plain else act.reason for act, plain in zip(given, opened, strict=True)]
