"""Records what someone does about a case."""

import secrets
from datetime import date
from typing import Any, Literal

from cacheledger.clock import now_ms
from cacheledger.core.entries import ADMIN_LOG
from cacheledger.core.errors import BadInput
from cacheledger.core.sealing import NONCE_BYTES, seal
from cacheledger.core.times import to_datetime
from ledger.access import Viewer
from ledger.analytics.reader import LedgerReader
from ledger.services.cases.actions import (
    CaseAccepted,
    CaseAcknowledged,
    CaseAction,
    CaseAssigned,
    CaseResolved,
)
from ledger.services.cases.grouping import Case, query_case_findings
from ledger.services.controls.targets import MAX_NAME_LENGTH
from ledger.services.transaction import MAX_REASON_LENGTH, validate_author
from ledger.store import admin_log, vault

CaseVerb = Literal["acknowledge", "assign", "accept", "resolve"]
MAX_NOTE_HANDLES = 5000

_KINDS: dict[CaseVerb, type[CaseAction]] = {
    "acknowledge": CaseAcknowledged,
    "assign": CaseAssigned,
    "accept": CaseAccepted,
    "resolve": CaseResolved,
}


def may_update_case(viewer: Viewer, case: Case) -> bool:
    """One party cannot settle a case for the other, nor one about a whole engine."""
    parties = case.key.parties
    return viewer.entities is None or (bool(parties) and parties <= viewer.entities)


def update_case(
    reader: LedgerReader,
    case: Case,
    action: CaseVerb,
    author: str,
    note: str = "",
    *,
    assignee: str = "",
    until: date | None = None,
) -> int:
    """The act's entry. `case` is as its author saw it, so no later finding is resolved unseen."""
    if not may_update_case(reader.viewer, case):
        raise BadInput("this case concerns more than your entities, so it needs someone who may see them all")
    author, note, now = validate_author(author), note.strip(), now_ms()
    if len(note) > MAX_REASON_LENGTH:
        raise BadInput(f"a note holds up to {MAX_REASON_LENGTH:,} characters")
    if not note and action in ("accept", "resolve"):
        raise BadInput(f"to {action} a case, say why in a note")
    more: dict[str, Any] = {}
    if action == "assign":
        more["assignee"] = assignee = assignee.strip()
        if not (0 < len(assignee) <= MAX_NAME_LENGTH and assignee.isprintable()):
            raise BadInput(f"name the assignee, in up to {MAX_NAME_LENGTH} printable characters")
    if action == "accept":
        if until is None or until < to_datetime(now).date():
            raise BadInput("an acceptance needs its last day, which is today or later (UTC)")
        more["until"] = until
    concerned = _handles_in_case(reader, case) if note else []
    with reader.ledger.database.writing() as connection:
        admin_log.lock(connection)
        if note:
            keys = vault.keys(connection, concerned)
            holders = tuple(sorted(each for each in concerned if each in keys))
            nonce = secrets.token_bytes(NONCE_BYTES)
            more |= {"holders": holders, "sealed": seal(note.encode(errors="replace"), holders, keys, nonce)}
        act = _KINDS[action](case=case.key.id, findings=case.findings, guessing=case.guessing, **more)
        entry = admin_log.record(connection, act, author, now)
    reader.ledger.sign_if_key_present(ADMIN_LOG)
    return entry


def _handles_in_case(reader: LedgerReader, case: Case) -> list[str]:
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
