"""Erasure in three recorded steps: order a purge, destroy the link, clear the files and issue a receipt.

Each step is one transaction or can be repeated, so an erasure that was cut short is simply run again.
"""

import time
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from typing import NamedTuple

from sqlalchemy import Connection

from ledger.backups import journal
from ledger.clock import now_ms
from ledger.controls import current
from ledger.controls.acting import Desk, acting, checked_author, checked_reason
from ledger.controls.answers import DONE, WAITING, Answer, Answers, overall
from ledger.controls.history import History
from ledger.controls.targeting import aim_of
from ledger.core.controls import Target
from ledger.core.errors import BadInput, CheckFailed, Unavailable
from ledger.ledger import Ledger
from ledger.privacy import holds
from ledger.privacy.model import ErasureOrdered, ErasureReceipt, LinkDestroyed
from ledger.reading.reader import EVERYONE, Reader, Viewer
from ledger.store import acts, vault

_LOOK_EVERY_S = 0.25
_AGAIN = "Erased after the backup that was restored."


class _Reach(NamedTuple):
    """Whose records an erasure makes unreadable. A request's ids are sealed under all whom it names."""

    handles: set[str]
    entities: set[str]


def order(ledger: Ledger, target: Target, author: str, reason: str, viewer: Viewer = EVERYONE) -> int:
    """Orders the purge unless a hold forbids the erasure. Returns the erasure's id, for `finish`.

    Ordering again what is under way gives the same id.
    """
    if bool(target.people) == bool(target.documents) or target.entity is None:
        raise BadInput("name either a person or a document, with their entity")
    viewer.check(target.entity)
    checked_reason(reason)
    names = target.people + target.documents
    with ledger.database.reading() as connection:
        linked = {each.handle for each in vault.by_pseudonym(connection, names)}
    reach = _reach(ledger, target.entity, linked)
    with acting(ledger, author) as desk:
        linked = {each.handle for each in vault.by_pseudonym(desk.connection, names)}
        _refuse_if_held(desk.connection, _Reach(reach.handles | linked, reach.entities))
        aimed = current.targets(desk.connection)
        for entry, _, _, act in reversed(acts.read(desk.connection, ErasureOrdered)):
            if linked == set(act.aim.holders) or (not linked and aimed.get(act.purge) == target):
                return entry
        aim, purge = aim_of(desk.connection, target), desk.purge(target, reason)
        return desk.record(ErasureOrdered(aim=aim, purge=purge, known=bool(linked)), reason)


def finish(ledger: Ledger, erasure: int, author: str, wait_s: float = 0) -> None:
    """Waits up to `wait_s` for the engines, and then goes on: the purge stays open for those pending."""
    author = checked_author(author)
    act = next((each.act for each in ledger.acts(ErasureOrdered) if each.entry == erasure), None)
    if act is None:
        raise BadInput(f"there is no erasure {erasure}; see `cacheledger report erasures`")
    deadline = time.monotonic() + wait_s
    while time.monotonic() < deadline:
        with Reader(ledger, wait=False) as reader:
            if overall(answers_to(reader, act.purge)) not in WAITING:
                break
        time.sleep(_LOOK_EVERY_S)
    _destroy_link(ledger, erasure, act, author)
    clear_files(ledger, author)


def erase_again(desk: Desk, tombstones: frozenset[tuple[str, int]]) -> tuple[int, int]:
    """For a restore. Returns how many tombstones were missing, and how many links they destroyed.

    Holds are not asked: each of these erasures passed them when it was made. Call `clear_files` after.
    """
    missing = tombstones - vault.tombstones(desk.connection)
    holders = vault.put_back(desk.connection, missing)
    groups = defaultdict(list)
    for each in holders:
        groups[each.entity, each.kind].append(each.pseudonym)
    for (entity, kind), names in groups.items():
        people, documents = (tuple(names), ()) if kind == "person" else ((), tuple(names))
        target = Target(entity=entity, people=people, documents=documents)
        act = ErasureOrdered(
            aim=aim_of(desk.connection, target), purge=desk.purge(target, _AGAIN), known=True
        )
        _record_destruction(desk, desk.record(act, _AGAIN), act)
        vault.unlink(desk.connection, names)
    return len(missing), len(holders)


def answers_to(reader: Reader, purge: int) -> list[Answer]:
    with reader.ledger.database.reading() as connection:
        history = History(connection)
    [ordered] = (each for each in history.purges if each.entry == purge)
    return Answers(reader).to_purge(ordered, history.closed.get(purge))


def _destroy_link(ledger: Ledger, erasure: int, act: ErasureOrdered, author: str) -> None:
    holders = set(act.aim.holders)
    reach = _reach(ledger, act.aim.entity, holders)
    with acting(ledger, author) as desk:
        if any(each.act.erasure == erasure for each in acts.read(desk.connection, LinkDestroyed, erasure)):
            return
        _refuse_if_held(desk.connection, reach)  # One may have been placed during the wait.
        _record_destruction(desk, erasure, act)
        names = [each.pseudonym for each in vault.by_handle(desk.connection, holders)]
        vault.erase(desk.connection, names, now_ms())


def _record_destruction(desk: Desk, erasure: int, act: ErasureOrdered) -> None:
    """Also ends the switches that name them, which needs the link."""
    holders = set(act.aim.holders)
    ended = [each.entry for each in current.switches(desk.connection) if holders & {*each.act.aim.holders}]
    for switch in ended:
        desk.switch_on(switch, f"Erasure {erasure}.")
    destroyed = LinkDestroyed(aim=act.aim, erasure=erasure, switches_ended=tuple(ended))
    acts.record(desk.connection, destroyed, desk.author, now_ms())


def clear_files(ledger: Ledger, author: str) -> None:
    """Clearing serves every destroyed link, so it issues the receipt of each that lacks one."""
    destroyed = {each.act.erasure for each in ledger.acts(LinkDestroyed)}
    destroyed -= {each.act.erasure for each in ledger.acts(ErasureReceipt)}
    journal.keep(ledger)
    with Reader(ledger) as reader:  # Opening one rewrites the projections.
        receipts = [
            ErasureReceipt(
                aim=act.aim,
                erasure=entry,
                kafka=ledger.home.kafka_url is not None,
                spool_bytes=_spool_bytes(ledger),
                set_aside=len(reader.set_aside),
                pending=tuple(sorted({a[:2] for a in answers_to(reader, act.purge) if a.state not in DONE})),
            )
            for entry, _, _, act in ledger.acts(ErasureOrdered)
            if entry in destroyed
        ]
    if not ledger.database.scrub():
        raise Unavailable(
            "the link is destroyed, but a long reader kept the database's files from being cleared; "
            "run the erasure again to get its receipt"
        )
    with acting(ledger, author) as desk:
        issued = {each.act.erasure for each in acts.read(desk.connection, ErasureReceipt)}
        for receipt in receipts:
            if receipt.erasure not in issued:
                acts.record(desk.connection, receipt, author, now_ms())
    journal.keep(ledger)


def _spool_bytes(ledger: Ledger) -> int:
    total = 0
    for path in ledger.home.spool.rglob("*"):
        with suppress(FileNotFoundError):  # A consumer deletes what it has folded.
            total += path.stat().st_size if path.is_file() else 0
    return total


def _reach(ledger: Ledger, entity: str | None, handles: Collection[str]) -> _Reach:
    with Reader(ledger) as reader:
        rows = reader.rows(
            """SELECT DISTINCT entity, unnest(holders) AS handle FROM private
            WHERE list_has_any(holders, $handles::VARCHAR[])""",
            handles=list(handles),
        )
    entities = {entity, *(row["entity"] for row in rows)}
    return _Reach({*handles, *(row["handle"] for row in rows)}, {each for each in entities if each})


def _refuse_if_held(connection: Connection, reach: _Reach) -> None:
    if held := holds.covering(connection, reach.handles, reach.entities):
        raise CheckFailed(
            f"nothing was erased: legal hold {', '.join(map(str, held))} covers them, or a request that "
            "names them; see `cacheledger report holds`"
        )
