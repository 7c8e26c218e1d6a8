"""The services that act on a case. Each returns its admin log entry.

Each takes the case as its author saw it, so that findings which arrived since are never settled unseen.
"""

import secrets
from datetime import date

from msgspec.structs import replace
from sqlalchemy import Connection

from cacheledger.core.errors import BadInput, Forbidden
from cacheledger.core.sealing import NONCE_BYTES, seal
from cacheledger.core.times import to_datetime
from ledger.access import EVERYONE, Principal
from ledger.analytics.reader import LedgerReader
from ledger.ledger import Ledger
from ledger.services.cases.actions import (
    NEEDS_ACTION,
    CaseAccepted,
    CaseAcknowledged,
    CaseAction,
    CaseAssigned,
    CaseCommented,
    CaseReopened,
    CaseResolved,
    CaseStatus,
    case_state,
    read_case_histories,
)
from ledger.services.cases.grouping import Case, query_case_findings
from ledger.services.transaction import MAX_NAME_LENGTH, MAX_REASON_LENGTH, admin_transaction, is_valid_name
from ledger.store import vault

MAX_NOTE_HANDLES = 5000
"""A note is sealed under at most this many people and documents: those with the most findings in the case."""


def comment_on_case(ledger: Ledger, principal: Principal, case: Case, note: str) -> int:
    """Adds a note. The case's status does not change."""
    _require_all_parties(principal, case)
    if not note.strip():
        raise BadInput("a comment needs a note")
    action = CaseCommented(case=case.key.id, findings=case.findings, guessing=case.guessing)
    return _record_with_note(ledger, principal, case, action, note)


def acknowledge_case(ledger: Ledger, principal: Principal, case: Case, note: str = "") -> int:
    """Records that the case has been seen. On a resolved or accepted case, that is only a comment."""
    _require_all_parties(principal, case)
    action = CaseAcknowledged(case=case.key.id, findings=case.findings, guessing=case.guessing)
    return _record_with_note(ledger, principal, case, action, note)


def reopen_case(ledger: Ledger, principal: Principal, case: Case, note: str) -> int:
    """Withdraws a resolution or an acceptance."""
    _require_all_parties(principal, case)
    if not note.strip():
        raise BadInput("to reopen a case, say why in a note")
    if case_status(ledger, case) in NEEDS_ACTION:
        raise BadInput("this case is neither resolved nor accepted, so it cannot be reopened")
    action = CaseReopened(case=case.key.id, findings=case.findings, guessing=case.guessing)
    return _record_with_note(ledger, principal, case, action, note)


def case_status(ledger: Ledger, case: Case) -> CaseStatus:
    with ledger.database.reading() as connection:
        return _status(connection, case, ledger.clock.now_ms())


def assign_case(ledger: Ledger, principal: Principal, case: Case, assignee: str, note: str = "") -> int:
    """Records who deals with the case. Its status does not change."""
    _require_all_parties(principal, case)
    assignee = assignee.strip()
    if not is_valid_name(assignee):
        raise BadInput(f"name the assignee, in up to {MAX_NAME_LENGTH} printable characters")
    action = CaseAssigned(case=case.key.id, findings=case.findings, guessing=case.guessing, assignee=assignee)
    return _record_with_note(ledger, principal, case, action, note)


def accept_case(ledger: Ledger, principal: Principal, case: Case, until: date | None, note: str) -> int:
    """Accepts the risk, new findings included, until the end of that day in UTC."""
    _require_all_parties(principal, case)
    if not note.strip():
        raise BadInput("to accept a case, say why in a note")
    if until is None or until < to_datetime(ledger.clock.now_ms()).date():
        raise BadInput("an acceptance needs its last day, which is today or later (UTC)")
    action = CaseAccepted(case=case.key.id, findings=case.findings, guessing=case.guessing, until=until)
    return _record_with_note(ledger, principal, case, action, note)


def resolve_case(ledger: Ledger, principal: Principal, case: Case, note: str) -> int:
    """Closes the case. A new finding reopens it."""
    _require_all_parties(principal, case)
    if not note.strip():
        raise BadInput("to resolve a case, say why in a note")
    action = CaseResolved(case=case.key.id, findings=case.findings, guessing=case.guessing)
    return _record_with_note(ledger, principal, case, action, note)


def may_update_case(principal: Principal, case: Case) -> bool:
    """Whether the principal holds the compliance right for every party.

    One party cannot settle a case for the other, and a case about a whole engine needs all entities.
    """
    viewer, parties = principal.with_any("compliance"), case.key.parties
    if viewer is None:
        return False
    return viewer.entities is None or (bool(parties) and parties <= viewer.entities)


def _require_all_parties(principal: Principal, case: Case) -> None:
    principal.viewer("compliance")
    if not may_update_case(principal, case):
        raise Forbidden(
            "this case concerns more than your entities, so it needs someone who may see them all"
        )


def _record_with_note(ledger: Ledger, principal: Principal, case: Case, action: CaseAction, note: str) -> int:
    """The note is sealed under the people and documents in the case, so erasing any of them erases it."""
    note = note.strip()
    if len(note) > MAX_REASON_LENGTH:
        raise BadInput(f"a note holds up to {MAX_REASON_LENGTH:,} characters")
    handles = _handles_in_case(ledger, case) if note else []
    with admin_transaction(ledger, principal) as transaction:
        # Checked under the lock, since a colleague may have settled the case after its author saw it.
        settled = _status(transaction.connection, case, ledger.clock.now_ms()) not in NEEDS_ACTION
        if settled and isinstance(action, CaseAcknowledged):
            action = CaseCommented(case=action.case, findings=action.findings, guessing=action.guessing)
        if note:
            keys = vault.keys(transaction.connection, handles)
            linked = tuple(sorted(handle for handle in handles if handle in keys))
            sealed = seal(note.encode(errors="replace"), linked, keys, secrets.token_bytes(NONCE_BYTES))
            action = replace(action, holders=linked, sealed=sealed)
        return transaction.record(action)


def _status(connection: Connection, case: Case, now: int) -> CaseStatus:
    return case_state(case, read_case_histories(connection)[case.key.id], now).status


def _handles_in_case(ledger: Ledger, case: Case) -> list[str]:
    with LedgerReader(ledger, EVERYONE, wait=False) as reader:
        rows = query_case_findings(
            reader,
            case.key,
            """SELECT handle FROM (
                SELECT unnest([person, consumer_person, document] || coalesce(subjects, [])) AS handle
                FROM members)
            WHERE handle IS NOT NULL GROUP BY handle ORDER BY count(*) DESC, handle LIMIT $most""",
            most=MAX_NOTE_HANDLES,
        )
    return [row["handle"] for row in rows]
