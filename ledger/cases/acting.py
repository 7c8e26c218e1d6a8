"""Records what someone does about a case."""

import secrets
from datetime import date
from typing import Any, Literal

from ledger.cases.grouping import Case, about
from ledger.cases.history import Accepted, Acknowledged, Assigned, CaseAct, Resolved
from ledger.clock import now_ms
from ledger.controls.acting import MAX_REASON, checked_author
from ledger.controls.targeting import MAX_NAME
from ledger.core.entries import ADMIN_LOG
from ledger.core.errors import BadInput
from ledger.core.sealing import NONCE_BYTES, seal
from ledger.core.times import to_datetime
from ledger.reading.reader import Reader, Viewer
from ledger.store import acts, vault

Action = Literal["acknowledge", "assign", "accept", "resolve"]
MAX_HOLDERS = 5000

_KINDS: dict[Action, type[CaseAct]] = {
    "acknowledge": Acknowledged,
    "assign": Assigned,
    "accept": Accepted,
    "resolve": Resolved,
}


def may_act(viewer: Viewer, case: Case) -> bool:
    """One party cannot settle a case for the other, nor one about a whole engine."""
    parties = case.key.parties
    return viewer.entities is None or (bool(parties) and parties <= viewer.entities)


def act_on(
    reader: Reader,
    case: Case,
    action: Action,
    author: str,
    note: str = "",
    *,
    assignee: str = "",
    until: date | None = None,
) -> int:
    """The act's entry. `case` is as its author saw it, so no later finding is resolved unseen."""
    if not may_act(reader.viewer, case):
        raise BadInput("this case concerns more than your entities, so it needs someone who may see them all")
    author, note, now = checked_author(author), note.strip(), now_ms()
    if len(note) > MAX_REASON:
        raise BadInput(f"a note holds up to {MAX_REASON:,} characters")
    if not note and action in ("accept", "resolve"):
        raise BadInput(f"to {action} a case, say why in a note")
    more: dict[str, Any] = {}
    if action == "assign":
        more["assignee"] = assignee = assignee.strip()
        if not (0 < len(assignee) <= MAX_NAME and assignee.isprintable()):
            raise BadInput(f"name the assignee, in up to {MAX_NAME} printable characters")
    if action == "accept":
        if until is None or until < to_datetime(now).date():
            raise BadInput("an acceptance needs its last day, which is today or later (UTC)")
        more["until"] = until
    concerned = _concerned(reader, case) if note else []
    with reader.ledger.database.writing() as connection:
        acts.lock(connection)
        if note:
            keys = vault.keys(connection, concerned)
            holders = tuple(sorted(each for each in concerned if each in keys))
            nonce = secrets.token_bytes(NONCE_BYTES)
            more |= {"holders": holders, "sealed": seal(note.encode(errors="replace"), holders, keys, nonce)}
        act = _KINDS[action](case=case.key.id, findings=case.findings, guessing=case.guessing, **more)
        entry = acts.record(connection, act, author, now)
    reader.ledger.sign_if_able(ADMIN_LOG)
    return entry


def _concerned(reader: Reader, case: Case) -> list[str]:
    rows = about(
        reader,
        case.key,
        """SELECT handle FROM (
            SELECT unnest([person, consumer_person, document] || coalesce(subjects, [])) AS handle
            FROM members)
        WHERE handle IS NOT NULL GROUP BY handle ORDER BY count(*) DESC, handle LIMIT $most""",
        most=MAX_HOLDERS,
    )
    return [row["handle"] for row in rows]
