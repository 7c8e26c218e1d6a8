"""Erases a person or a document in three recorded steps.

1. Request a purge of their cached state.
2. Destroy the vault link between their pseudonym and their handle.
3. Scrub this host's files, and issue a receipt.

Each step is one transaction or can be repeated, so an interrupted erasure is finished by running it again.
"""

from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from typing import NamedTuple

from sqlalchemy import Connection

from cacheledger.core.controls import ControlTarget
from cacheledger.core.errors import BadInput, CheckFailed, NotFound, Unavailable
from cacheledger.core.handles import ERASURE_MARGIN_MS
from ledger.access import EVERYONE, Principal
from ledger.analytics.reader import LedgerReader
from ledger.ledger import Ledger
from ledger.services import journal
from ledger.services.controls.acknowledgements import DONE_STATES, read_progress
from ledger.services.controls.active import active_switches, active_targets
from ledger.services.controls.changes import add_purge, end_switch
from ledger.services.controls.matches import first_seen
from ledger.services.controls.publisher import try_to_publish
from ledger.services.controls.reasons import record_with_reason
from ledger.services.controls.resolver import NearMiss, ResolvedTarget, identify_target
from ledger.services.controls.subjects import explain_near_miss, require_one_subject
from ledger.services.controls.targets import TargetSelection, pseudonym_keys, to_logged_target
from ledger.services.controls.waiting import wait_for_engines
from ledger.services.integrity import check_against_logs
from ledger.services.ledger_time import erasure_time
from ledger.services.privacy.actions import ErasureReceipt, ErasureRequested, LinkDestroyed
from ledger.services.privacy.holds import holds_covering, holds_on_near_misses
from ledger.services.privacy.rights import require_erasure_rights
from ledger.services.transaction import AdminTransaction, admin_transaction, validate_author, validate_reason
from ledger.store import admin_log, vault

_REAPPLIED_REASON = "Erased after the backup that was restored."


class ErasureResult(NamedTuple):
    erasure: int
    known: bool
    """False if no traffic named the id: it is new, mistyped, or was erased before."""
    publish_error: str | None


class _ErasureImpact(NamedTuple):
    """Whose records an erasure makes unreadable. A request's ids are sealed under everyone whom it names."""

    handles: set[str]
    entities: set[str]


def check_erasure(
    ledger: Ledger,
    principal: Principal,
    entity: str,
    *,
    person: str | None = None,
    document: str | None = None,
    exact: bool = False,
) -> ResolvedTarget:
    """Checks the rights and the ids as `erase` does, and returns the target. Nothing is changed."""
    permitted = require_erasure_rights(principal)
    require_one_subject(person, document)
    selection = TargetSelection(entity=entity, person=person, document=document)
    resolved = identify_target(ledger, principal, permitted, selection, exact=True, known_entity=True)
    [subject] = resolved.subjects
    if subject.by_handle and len(pseudonym_keys(ledger, subject.kind)) > 1:
        raise BadInput(
            f"the key that codes ids has been changed, so a {subject.kind} may have several references; "
            "erase them by their id"
        )
    if exact or _is_under_way(ledger, resolved):
        return resolved
    if problem := explain_near_miss(ledger, principal, subject):
        raise NearMiss(problem)
    if holds := holds_on_near_misses(ledger, subject):
        likeness = (
            "a reference cannot be compared with its id, so"
            if subject.by_handle
            else "its id is so like this one that"
        )
        raise NearMiss(
            f"legal hold {', '.join(map(str, holds))} matches nothing yet, and {likeness} "
            f"it may be meant for this {subject.kind}"
        )
    return resolved


def holds_forbidding(ledger: Ledger, resolved: ResolvedTarget) -> list[int]:
    """The ids of the legal holds for which `erase` would refuse this target."""
    impact = _erasure_impact(ledger, resolved.target.entity, resolved.logged.holders)
    with ledger.database.reading() as connection:
        return holds_covering(connection, impact.handles, impact.entities)


def erase(
    ledger: Ledger,
    principal: Principal,
    entity: str,
    reason: str,
    *,
    person: str | None = None,
    document: str | None = None,
    wait_s: float,
    exact: bool = False,
) -> ErasureResult:
    """Runs all three steps, or raises CheckFailed if a legal hold forbids the erasure.

    Repeating an erasure that is under way finishes that one, and does not start another. Over an hour after
    its link was destroyed, the subject may have returned, so another one does start.
    """
    target = check_erasure(ledger, principal, entity, person=person, document=document, exact=exact).target
    erasure = _request_erasure(ledger, principal, target, validate_reason(reason))
    return finish_erasure(ledger, principal, erasure, wait_s=wait_s)


def finish_erasure(ledger: Ledger, principal: Principal, erasure: int, *, wait_s: float) -> ErasureResult:
    """Runs the steps that remain of an erasure whose purge is recorded.

    It waits up to `wait_s` for the engines and then goes on. The purge stays open for those still pending.
    """
    permitted = require_erasure_rights(principal)
    validate_author(principal.author)
    requests = ledger.admin_actions(ErasureRequested)
    request = next((each.act for each in requests if each.entry == erasure), None)
    if request is None:
        raise NotFound(f"there is no erasure {erasure} in the list of erasures")
    permitted.check(request.aim.entity)
    try_to_publish(ledger)
    if wait_s > 0:
        wait_for_engines(ledger, principal, request.purge, wait_s)
    _destroy_link(ledger, principal, erasure, request)
    scrub_and_issue_receipts(ledger, principal)
    # Published again, because destroying the link ended the switches that named the subject.
    return ErasureResult(erasure, request.known, try_to_publish(ledger))


def reapply_erasures(
    transaction: AdminTransaction, tombstones: frozenset[tuple[str, int]]
) -> tuple[int, int]:
    """Repeats the erasures that a restored backup lacks. Call `scrub_and_issue_receipts` afterwards.

    Returns how many tombstones were missing, and how many links they destroyed. Legal holds are not checked,
    since each of these erasures passed that check when it was first made.
    """
    connection = transaction.connection
    missing = tombstones - vault.tombstones(connection)
    links = vault.restore_tombstones(connection, missing)
    groups = defaultdict(list)
    for link in links:
        groups[link.entity, link.kind].append(link.pseudonym)
    for (entity, kind), pseudonyms in groups.items():
        if kind == "person":
            target = ControlTarget(entity=entity, people=tuple(pseudonyms))
        else:
            target = ControlTarget(entity=entity, documents=tuple(pseudonyms))
        subject = to_logged_target(connection, target)
        purge = add_purge(transaction, target, _REAPPLIED_REASON, required=True)
        request = ErasureRequested(aim=subject, purge=purge, known=True)
        _record_destruction(transaction, record_with_reason(transaction, request, _REAPPLIED_REASON), request)
        vault.unlink(connection, pseudonyms)
    return len(missing), len(links)


def scrub_and_issue_receipts(ledger: Ledger, principal: Principal) -> None:
    """The last step. One scrub serves every destroyed link, so each that lacks a receipt gets one."""
    unreceipted = {each.act.erasure for each in ledger.admin_actions(LinkDestroyed)}
    unreceipted -= {each.act.erasure for each in ledger.admin_actions(ErasureReceipt)}
    journal.update_journal(ledger)
    check_against_logs(ledger)  # This also rewrites the projections.
    with LedgerReader(ledger, EVERYONE) as reader:
        receipts = [
            _build_receipt(reader, each.entry, each.act)
            for each in ledger.admin_actions(ErasureRequested)
            if each.entry in unreceipted
        ]
    if not ledger.database.scrub():
        raise Unavailable(
            "the link is destroyed, but the database was too busy to clear its own files; "
            "run the erasure again to get its receipt"
        )
    with admin_transaction(ledger, principal) as transaction:
        issued = {each.act.erasure for each in admin_log.read(transaction.connection, ErasureReceipt)}
        for receipt in receipts:
            if receipt.erasure not in issued:
                transaction.record(receipt)
    journal.update_journal(ledger)


def _is_under_way(ledger: Ledger, resolved: ResolvedTarget) -> bool:
    """Whether this id's link is destroyed and its purge still open, so that repeating it is no near miss."""
    if resolved.logged.holders:
        return False
    with ledger.database.reading() as connection:
        targets, requests = active_targets(connection), admin_log.read(connection, ErasureRequested)
    return any(targets.get(each.act.purge) == resolved.target for each in requests)


def _request_erasure(ledger: Ledger, principal: Principal, target: ControlTarget, reason: str) -> int:
    pseudonyms = target.people + target.documents
    with ledger.database.reading() as connection:
        handles = {link.handle for link in vault.by_pseudonym(connection, pseudonyms)}
    impact = _erasure_impact(ledger, target.entity, handles)
    with LedgerReader(ledger, EVERYONE) as reader:
        known = bool(first_seen(reader, handles))
    now = erasure_time(ledger)
    with admin_transaction(ledger, principal) as transaction:
        connection = transaction.connection
        handles = {link.handle for link in vault.by_pseudonym(connection, pseudonyms)}
        _refuse_if_held(connection, _ErasureImpact(impact.handles | handles, impact.entities))
        targets, erased_at = active_targets(connection), vault.erased_at(connection, pseudonyms)
        # Once the tombstone has lapsed, events that are still on their way would link the subject again.
        still_erased = not handles and all(now <= at + ERASURE_MARGIN_MS for at in erased_at.values())
        for earlier in reversed(admin_log.read(connection, ErasureRequested)):
            same_link = handles == set(earlier.act.aim.holders)
            if same_link or (still_erased and targets.get(earlier.act.purge) == target):
                return earlier.entry
        subject = to_logged_target(connection, target)
        purge = add_purge(transaction, target, reason, required=True)
        request = ErasureRequested(aim=subject, purge=purge, known=known)
        return record_with_reason(transaction, request, reason)


def _destroy_link(ledger: Ledger, principal: Principal, erasure: int, request: ErasureRequested) -> None:
    handles = set(request.aim.holders)
    impact = _erasure_impact(ledger, request.aim.entity, handles)
    at = erasure_time(ledger)
    with admin_transaction(ledger, principal) as transaction:
        connection = transaction.connection
        if any(each.act.erasure == erasure for each in admin_log.read(connection, LinkDestroyed, erasure)):
            return
        _refuse_if_held(connection, impact)  # A hold may have been placed during the wait.
        _record_destruction(transaction, erasure, request)
        pseudonyms = [link.pseudonym for link in vault.by_handle(connection, handles)]
        vault.erase(connection, pseudonyms, at)


def _record_destruction(transaction: AdminTransaction, erasure: int, request: ErasureRequested) -> None:
    """Also ends the switches that name the subject. That needs the link, so call this before deleting it."""
    handles = set(request.aim.holders)
    ended = []
    for switch in active_switches(transaction.connection):
        if not handles.isdisjoint(switch.act.aim.holders):
            end_switch(transaction, switch, f"Erasure {erasure}.")
            ended.append(switch.entry)
    transaction.record(LinkDestroyed(aim=request.aim, erasure=erasure, switches_ended=tuple(ended)))


def _build_receipt(reader: LedgerReader, erasure: int, request: ErasureRequested) -> ErasureReceipt:
    progress = read_progress(reader, request.purge)
    pending = {(each.engine, each.replica) for each in progress if each.state not in DONE_STATES}
    return ErasureReceipt(
        aim=request.aim,
        erasure=erasure,
        kafka=reader.ledger.home.kafka_url is not None,
        spool_bytes=_spool_bytes(reader.ledger),
        set_aside=len(reader.dead_letters),
        pending=tuple(sorted(pending)),
    )


def _spool_bytes(ledger: Ledger) -> int:
    total = 0
    for path in ledger.home.spool.rglob("*"):
        with suppress(FileNotFoundError):  # A consumer deletes each file once it has folded it.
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


def _refuse_if_held(connection: Connection, impact: _ErasureImpact) -> None:
    if holds := holds_covering(connection, impact.handles, impact.entities):
        raise CheckFailed(
            f"nothing was erased: legal hold {', '.join(map(str, holds))} covers them, or a request that "
            "names them; lift the hold first"
        )
