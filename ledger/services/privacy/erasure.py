"""Erasure in three recorded steps: order a purge, destroy the link, clear the files and issue a receipt.

Each step is one transaction or can be repeated, so an erasure that was cut short is simply run again.
"""

import time
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from typing import NamedTuple

from sqlalchemy import Connection

from cacheledger.clock import now_ms
from cacheledger.core.controls import ControlTarget
from cacheledger.core.errors import BadInput, CheckFailed, Unavailable
from ledger.access import EVERYONE, Viewer
from ledger.analytics.reader import LedgerReader
from ledger.ledger import Ledger
from ledger.services import journal
from ledger.services.controls import active
from ledger.services.controls.acknowledgements import (
    DONE_STATES,
    WAITING_STATES,
    AcknowledgementIndex,
    ReplicaProgress,
    least_advanced_state,
)
from ledger.services.controls.history import ControlHistory
from ledger.services.controls.targets import to_logged_target
from ledger.services.privacy import holds
from ledger.services.privacy.actions import ErasureReceipt, ErasureRequested, LinkDestroyed
from ledger.services.transaction import AdminTransaction, admin_transaction, validate_author, validate_reason
from ledger.store import admin_log, vault

_LOOK_EVERY_S = 0.25
_REAPPLIED_REASON = "Erased after the backup that was restored."


class _ErasureImpact(NamedTuple):
    """Whose records an erasure makes unreadable. A request's ids are sealed under all whom it names."""

    handles: set[str]
    entities: set[str]


def request_erasure(
    ledger: Ledger, target: ControlTarget, author: str, reason: str, viewer: Viewer = EVERYONE
) -> int:
    """Orders the purge unless a hold forbids the erasure. Returns the erasure's id, for `finish`.

    Ordering again what is under way gives the same id.
    """
    if bool(target.people) == bool(target.documents) or target.entity is None:
        raise BadInput("name either a person or a document, with their entity")
    viewer.check(target.entity)
    validate_reason(reason)
    names = target.people + target.documents
    with ledger.database.reading() as connection:
        linked = {each.handle for each in vault.by_pseudonym(connection, names)}
    reach = _erasure_impact(ledger, target.entity, linked)
    with admin_transaction(ledger, author) as desk:
        linked = {each.handle for each in vault.by_pseudonym(desk.connection, names)}
        _refuse_if_held(desk.connection, _ErasureImpact(reach.handles | linked, reach.entities))
        aimed = active.active_targets(desk.connection)
        for entry, _, _, act in reversed(admin_log.read(desk.connection, ErasureRequested)):
            if linked == set(act.aim.holders) or (not linked and aimed.get(act.purge) == target):
                return entry
        aim, purge = to_logged_target(desk.connection, target), desk.purge(target, reason)
        return desk.record(ErasureRequested(aim=aim, purge=purge, known=bool(linked)), reason)


def finish_erasure(ledger: Ledger, erasure: int, author: str, wait_s: float = 0) -> None:
    """Waits up to `wait_s` for the engines, and then goes on: the purge stays open for those pending."""
    author = validate_author(author)
    act = next((each.act for each in ledger.admin_actions(ErasureRequested) if each.entry == erasure), None)
    if act is None:
        raise BadInput(f"there is no erasure {erasure}; see `cacheledger report erasures`")
    deadline = time.monotonic() + wait_s
    while time.monotonic() < deadline:
        with LedgerReader(ledger, EVERYONE, wait=False) as reader:
            if least_advanced_state(purge_progress(reader, act.purge)) not in WAITING_STATES:
                break
        time.sleep(_LOOK_EVERY_S)
    _destroy_link(ledger, erasure, act, author)
    scrub_and_issue_receipts(ledger, author)


def reapply_erasures(desk: AdminTransaction, tombstones: frozenset[tuple[str, int]]) -> tuple[int, int]:
    """For a restore. Returns how many tombstones were missing, and how many links they destroyed.

    Holds are not asked: each of these erasures passed them when it was made. Call `clear_files` after.
    """
    missing = tombstones - vault.tombstones(desk.connection)
    holders = vault.restore_tombstones(desk.connection, missing)
    groups = defaultdict(list)
    for each in holders:
        groups[each.entity, each.kind].append(each.pseudonym)
    for (entity, kind), names in groups.items():
        people, documents = (tuple(names), ()) if kind == "person" else ((), tuple(names))
        target = ControlTarget(entity=entity, people=people, documents=documents)
        act = ErasureRequested(
            aim=to_logged_target(desk.connection, target),
            purge=desk.purge(target, _REAPPLIED_REASON),
            known=True,
        )
        _record_destruction(desk, desk.record(act, _REAPPLIED_REASON), act)
        vault.unlink(desk.connection, names)
    return len(missing), len(holders)


def purge_progress(reader: LedgerReader, purge: int) -> list[ReplicaProgress]:
    with reader.ledger.database.reading() as connection:
        history = ControlHistory(connection)
    [ordered] = (each for each in history.purges if each.entry == purge)
    return AcknowledgementIndex(reader).purge_progress(ordered, history.closed.get(purge))


def _destroy_link(ledger: Ledger, erasure: int, act: ErasureRequested, author: str) -> None:
    holders = set(act.aim.holders)
    reach = _erasure_impact(ledger, act.aim.entity, holders)
    with admin_transaction(ledger, author) as desk:
        if any(
            each.act.erasure == erasure for each in admin_log.read(desk.connection, LinkDestroyed, erasure)
        ):
            return
        _refuse_if_held(desk.connection, reach)  # One may have been placed during the wait.
        _record_destruction(desk, erasure, act)
        names = [each.pseudonym for each in vault.by_handle(desk.connection, holders)]
        vault.erase(desk.connection, names, now_ms())


def _record_destruction(desk: AdminTransaction, erasure: int, act: ErasureRequested) -> None:
    """Also ends the switches that name them, which needs the link."""
    holders = set(act.aim.holders)
    ended = [
        each.entry for each in active.active_switches(desk.connection) if holders & {*each.act.aim.holders}
    ]
    for switch in ended:
        desk.switch_on(switch, f"Erasure {erasure}.")
    destroyed = LinkDestroyed(aim=act.aim, erasure=erasure, switches_ended=tuple(ended))
    admin_log.record(desk.connection, destroyed, desk.author, now_ms())


def scrub_and_issue_receipts(ledger: Ledger, author: str) -> None:
    """Clearing serves every destroyed link, so it issues the receipt of each that lacks one."""
    destroyed = {each.act.erasure for each in ledger.admin_actions(LinkDestroyed)}
    destroyed -= {each.act.erasure for each in ledger.admin_actions(ErasureReceipt)}
    journal.update_journal(ledger)
    with LedgerReader(ledger, EVERYONE) as reader:  # Opening one rewrites the projections.
        receipts = [
            ErasureReceipt(
                aim=act.aim,
                erasure=entry,
                kafka=ledger.home.kafka_url is not None,
                spool_bytes=_spool_bytes(ledger),
                set_aside=len(reader.set_aside),
                pending=tuple(
                    sorted({a[:2] for a in purge_progress(reader, act.purge) if a.state not in DONE_STATES})
                ),
            )
            for entry, _, _, act in ledger.admin_actions(ErasureRequested)
            if entry in destroyed
        ]
    if not ledger.database.scrub():
        raise Unavailable(
            "the link is destroyed, but a long reader kept the database's files from being cleared; "
            "run the erasure again to get its receipt"
        )
    with admin_transaction(ledger, author) as desk:
        issued = {each.act.erasure for each in admin_log.read(desk.connection, ErasureReceipt)}
        for receipt in receipts:
            if receipt.erasure not in issued:
                admin_log.record(desk.connection, receipt, author, now_ms())
    journal.update_journal(ledger)


def _spool_bytes(ledger: Ledger) -> int:
    total = 0
    for path in ledger.home.spool.rglob("*"):
        with suppress(FileNotFoundError):  # A consumer deletes what it has folded.
            total += path.stat().st_size if path.is_file() else 0
    return total


def _erasure_impact(ledger: Ledger, entity: str | None, handles: Collection[str]) -> _ErasureImpact:
    with LedgerReader(ledger, EVERYONE) as reader:
        rows = reader.rows(
            """SELECT DISTINCT entity, unnest(holders) AS handle FROM private
            WHERE list_has_any(holders, $handles::VARCHAR[])""",
            handles=list(handles),
        )
    entities = {entity, *(row["entity"] for row in rows)}
    return _ErasureImpact({*handles, *(row["handle"] for row in rows)}, {each for each in entities if each})


def _refuse_if_held(connection: Connection, reach: _ErasureImpact) -> None:
    if held := holds.holds_covering(connection, reach.handles, reach.entities):
        raise CheckFailed(
            f"nothing was erased: legal hold {', '.join(map(str, held))} covers them, or a request that "
            "names them; see `cacheledger report holds`"
        )
