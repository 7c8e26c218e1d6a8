"""The admin actions on a case, and the state that follows from them."""

from collections import Counter, defaultdict
from collections.abc import Collection
from datetime import date
from typing import Literal, NamedTuple

from sqlalchemy import Connection

from cacheledger.core.entries import AdminAction
from cacheledger.core.sealing import unseal
from cacheledger.core.times import to_datetime
from ledger.services.cases.grouping import Case
from ledger.store import admin_log, vault

CaseStatus = Literal["open", "reopened", "lapsed", "acknowledged", "accepted", "resolved"]
NEEDS_ACTION: tuple[CaseStatus, ...] = ("reopened", "lapsed", "open", "acknowledged")


class CaseAction(AdminAction, frozen=True, kw_only=True):
    case: str
    findings: int
    """How many findings the case had. A count, unlike a time, also shows findings that arrive late."""
    guessing: bool = False
    holders: tuple[str, ...] = ()
    sealed: bytes | None = None
    """The author's note, sealed under the keys of `holders`."""


class CaseAcknowledged(CaseAction, frozen=True, kw_only=True, tag="case_acknowledged"):
    pass


class CaseAssigned(CaseAction, frozen=True, kw_only=True, tag="case_assigned"):
    assignee: str


class CaseAccepted(CaseAction, frozen=True, kw_only=True, tag="case_accepted"):
    until: date
    """The last day of the acceptance, in UTC."""


class CaseResolved(CaseAction, frozen=True, kw_only=True, tag="case_resolved"):
    pass


class CaseCommented(CaseAction, frozen=True, kw_only=True, tag="case_commented"):
    pass


class CaseReopened(CaseAction, frozen=True, kw_only=True, tag="case_reopened"):
    pass


_KINDS: tuple[type[CaseAction], ...] = (
    CaseAcknowledged,
    CaseAssigned,
    CaseAccepted,
    CaseResolved,
    CaseCommented,
    CaseReopened,
)
CaseHistory = list[admin_log.RecordedAction[CaseAction]]


class CaseState(NamedTuple):
    status: CaseStatus = "open"
    assignee: str | None = None
    accepted_until: date | None = None


def read_case_histories(connection: Connection) -> dict[str, CaseHistory]:
    """Each case's actions by case id, oldest first."""
    found: dict[str, CaseHistory] = defaultdict(list)
    for each in sorted(each for kind in _KINDS for each in admin_log.read(connection, kind)):
        found[each.act.case].append(each)
    return found


def case_state(case: Case, history: CaseHistory, now: int) -> CaseState:
    """New findings reopen a resolved case. An acceptance covers them, unless they turn out to be guessing."""
    actions = [each.act for each in history]
    assignee = next(
        (action.assignee for action in reversed(actions) if isinstance(action, CaseAssigned)), None
    )
    last = next(
        (action for action in reversed(actions) if not isinstance(action, CaseAssigned | CaseCommented)), None
    )
    if isinstance(last, CaseReopened):
        return CaseState("reopened", assignee)
    if isinstance(last, CaseResolved):
        return CaseState("reopened" if case.findings > last.findings else "resolved", assignee)
    if isinstance(last, CaseAccepted):
        if case.guessing and not last.guessing:
            return CaseState("reopened", assignee)
        return CaseState(
            "lapsed" if to_datetime(now).date() > last.until else "accepted", assignee, last.until
        )
    return CaseState("acknowledged" if last else "open", assignee)


def count_notes_about(connection: Connection, handles: Collection[str]) -> Counter[str]:
    """By case id, how many readable notes would be lost if these people or documents were erased."""
    return Counter(
        case
        for case, history in read_case_histories(connection).items()
        for each in history
        if not set(each.act.holders).isdisjoint(handles) and read_note(connection, each.act)
    )


def read_note(connection: Connection, action: CaseAction) -> str | None:
    """The action's note, or None if it had none or someone in the case has been erased."""
    plain = action.sealed and unseal(action.sealed, action.holders, vault.keys(connection, action.holders))
    return plain.decode() if plain else None
