"""The acts on a case, and the state that follows from them."""

from collections import defaultdict
from datetime import date
from typing import Literal, NamedTuple

from sqlalchemy import Connection

from ledger.cases.grouping import Case
from ledger.core.entries import Act
from ledger.core.sealing import unseal
from ledger.core.times import to_datetime
from ledger.store import acts, vault

State = Literal["open", "reopened", "lapsed", "acknowledged", "accepted", "resolved"]
NEEDS_ACTION: tuple[State, ...] = ("reopened", "lapsed", "open", "acknowledged")


class CaseAct(Act, frozen=True, kw_only=True):
    case: str
    findings: int
    """How many the case had. A count, unlike a time, also shows findings that arrive late."""
    guessing: bool = False
    holders: tuple[str, ...] = ()
    sealed: bytes | None = None
    """The author's note."""


class Acknowledged(CaseAct, frozen=True, kw_only=True, tag="case_acknowledged"):
    pass


class Assigned(CaseAct, frozen=True, kw_only=True, tag="case_assigned"):
    assignee: str


class Accepted(CaseAct, frozen=True, kw_only=True, tag="case_accepted"):
    until: date
    """Included, as a day in UTC."""


class Resolved(CaseAct, frozen=True, kw_only=True, tag="case_resolved"):
    pass


History = list[acts.Recorded[CaseAct]]


class Standing(NamedTuple):
    status: State = "open"
    assignee: str | None = None
    accepted_until: date | None = None


def histories(connection: Connection) -> dict[str, History]:
    """By case id, oldest first."""
    found: dict[str, History] = defaultdict(list)
    kinds: tuple[type[CaseAct], ...] = (Acknowledged, Assigned, Accepted, Resolved)
    for each in sorted(each for kind in kinds for each in acts.read(connection, kind)):
        found[each.act.case].append(each)
    return found


def standing(case: Case, history: History, now: int) -> Standing:
    """New findings reopen a resolved case. An acceptance covers them, unless they turn out to be guessing."""
    done = [each.act for each in history]
    assignee = next((act.assignee for act in reversed(done) if isinstance(act, Assigned)), None)
    last = next((act for act in reversed(done) if not isinstance(act, Assigned)), None)
    if isinstance(last, Resolved):
        return Standing("reopened" if case.findings > last.findings else "resolved", assignee)
    if isinstance(last, Accepted):
        if case.guessing and not last.guessing:
            return Standing("reopened", assignee)
        return Standing(
            "lapsed" if to_datetime(now).date() > last.until else "accepted", assignee, last.until
        )
    return Standing("acknowledged" if last else "open", assignee)


def note_of(connection: Connection, act: CaseAct) -> str | None:
    """None where there was no note, or someone whom the case concerned is erased."""
    plain = act.sealed and unseal(act.sealed, act.holders, vault.keys(connection, act.holders))
    return plain.decode() if plain else None
