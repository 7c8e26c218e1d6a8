"""The kill switches and purges, and each engine replica's answer to one of them."""

from collections.abc import Iterator, Sequence
from typing import Any

from ledger.controls.acting import reasons_of
from ledger.controls.answers import DONE, WAITING, Answer, Answers, overall
from ledger.controls.history import History
from ledger.controls.model import Aim, PurgeOrdered, SwitchedOff
from ledger.core.errors import BadInput
from ledger.reading.coverage import coverage
from ledger.reading.own_engines import is_own, unnamed
from ledger.reading.reader import Reader
from ledger.reports import columns as shared
from ledger.reports.shape import FIRST_PAGE, Column, Figure, Page, Report, Table
from ledger.reports.wording import aim_in_words, entity_names
from ledger.store.acts import Recorded

STATES = {
    "pending": "Pending",
    "unreachable": "Unreachable, eviction pending",
    "not_purged": "Not purged",
    "not_enforcing": "Not enforcing",
    "acknowledged": "Acknowledged",
    "evicted": "Evicted",
    "ended": "Ended with its process",
    "stopped": "Stopped",
    None: "No engine known",
}
_STATUS = Column(
    "status",
    "Status",
    definition="Pending: no answer yet. Not enforcing: the engine only observes, and goes on reusing. "
    "Unreachable: no request can hit the state, which is still in memory. Evicted: seen to be gone. "
    "For several replicas, the least advanced.",
)
_STATE = Column("state", "State code", detail=True)
_CONTROL = (
    Column("control", "Id", "id", "The index of the act in the admin log."),
    Column("target", "Of"),
    _STATUS,
    Column("answered", "Replicas done"),
    Column("at_ms", "Ordered", "time"),
    Column("author", "By"),
    Column("reason", "Reason"),
    _STATE,
    Column("cause", "Tripped by", detail=True),
    Column("rule", "Rule", detail=True),
)
_REPLICA = (shared.ENGINE, Column("replica", "Replica", "count"))
_ENGINES = (*_REPLICA, _STATUS, Column("version", "Holds version", "id"), _STATE)
_WHEN = (
    Column("at_ms", "Answered", "time", detail=True),
    Column(
        "after_ms",
        "After",
        "duration",
        "From the act, by the ledger's clock, to the answer, by the engine's.",
    ),
)
_RECEIPT = (
    Column("tier", "Tier"),
    _STATUS,
    Column("evicted_tokens", "Evicted", "tokens"),
    Column("remaining_tokens", "Remaining", "tokens"),
    Column("in_flight", "In flight", "count", "Requests that may still store what the purge covers."),
    Column("unobserved", "Partly unobserved", "flag", detail=True),
)
_SEEN = {
    "entity": "FROM segments WHERE $name IN (entity, owner)",
    "project": "FROM hits WHERE project = $name",
    "model": "SELECT 1 FROM starts WHERE model = $name UNION ALL SELECT 1 FROM hits WHERE model = $name",
}
_HOLDER_SEEN = """FROM segments WHERE list_contains($names, person) OR list_contains($names, document)
    OR list_has_any($names, subjects) LIMIT 1"""


def controls(reader: Reader, page: Page = FIRST_PAGE) -> Report:
    """Every switch that is off; and a page of the purges, those still open first."""
    view = _View(reader)
    history, answers = view.history, view.answers
    off = [each for each in history.switches if each.entry not in history.switched_on and view.shows(each)]
    purges = sorted(filter(view.shows, history.purges), key=lambda p: (p.entry in history.closed, -p.entry))
    paged = purges[page.skipped : page.skipped + page.size]
    answers.load_purges(each.entry for each in paged)
    engines = [
        _answer(reader, answer)
        | {"version": answers.versions.get(replica.boot.boot) if replica.boot else None}
        for replica, answer in zip(answers.replicas, answers.to_act(history.version - 1, None), strict=True)
    ]
    still_open = sum(each.entry not in history.closed for each in purges)
    pending = sum(row["state"] == "pending" for row in engines)
    figures = [
        Figure("switches_off", "Switches off", len(off), "count", "Kill switches in force."),
        Figure("open_purges", "Open purges", still_open, "count", "Purges that engines are still told of."),
        Figure("pending_replicas", "Replicas pending", pending, "count", "Yet to acknowledge this version."),
        Figure("version", "Controls version", history.version, "count", "It grows with every change."),
    ]
    tables = [
        Table("switches", "Reuse switched off", _CONTROL, view.rows(off[::-1]), "No switch is off."),
        Table("purges", "Purges", _CONTROL, view.rows(paged), "None was ordered.", page, len(purges)),
        Table("engines", "Engines", _ENGINES, engines, "No engine is known."),
    ]
    return Report("Kill switches and purges", coverage(reader), figures, tables)


def control(reader: Reader, entry: int) -> Report:
    """One act with each replica's answer: for a purge, its receipt. `done` says whether all have done it."""
    view = _View(reader)
    found = view.history.find(entry)
    if found is None or not view.shows(found):
        raise BadInput(f"there is no switch or purge {entry}; see `cacheledger controls`")
    act, [row] = found.act, view.rows([found])
    columns: Sequence[Column] = (_STATUS,)
    answers = view.answers.to_act(entry, act.aim.engine, view.answers.acknowledged_at(entry))
    if isinstance(act, PurgeOrdered):
        title, columns, answers = "Flush" if act.flush else "Purge", _RECEIPT, view.answers_to(found)
    else:
        title = "Switch off" if isinstance(act, SwitchedOff) else "Switch on"
    rows = [
        _answer(reader, each) | {"after_ms": each.at_ms and max(0, each.at_ms - found.at)} for each in answers
    ]
    figures = [
        Figure(*column[:2], row[column.key], *column[2:4], detail=column.detail) for column in _CONTROL
    ]
    figures.append(Figure("done", "Done", row["state"] in DONE, "flag", detail=True))
    table = Table(
        "replicas", "Each replica", (*_REPLICA, *columns, *_WHEN, _STATE), rows, "No engine is known."
    )
    return Report(f"{title} {entry}", coverage(reader), figures, [table], list(view.notes(found, answers)))


class _View:
    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        with reader.ledger.database.reading() as connection:
            self.history = History(connection)
        self.answers = Answers(reader)
        self._names = entity_names(reader.policies)

    def shows(self, recorded: Recorded[Any]) -> bool:
        """An act on no one entity is shown where it may bear on the viewer's, and names nothing else."""
        limit, aim = self._reader.viewer.entities, recorded.act.aim
        if limit is None or aim.entity is not None:
            return limit is None or aim.entity in limit
        if aim.project and not self._reader.rows(f"{_SEEN['project']} LIMIT 1", name=aim.project):
            return False
        return aim.engine is None or is_own(self._reader, aim.engine)

    def answers_to(self, recorded: Recorded[Any]) -> list[Answer]:
        if isinstance(recorded.act, PurgeOrdered):
            return self.answers.to_purge(recorded, self.history.closed.get(recorded.entry))
        return self.answers.to_act(recorded.entry, recorded.act.aim.engine)

    def rows(self, acts: Sequence[Recorded[Any]]) -> list[dict[str, Any]]:
        with self._reader.ledger.database.reading() as connection:
            reasons = reasons_of(connection, [each.act for each in acts])
        return list(map(self._row, acts, reasons))

    def _row(self, recorded: Recorded[Any], reason: str | None) -> dict[str, Any]:
        act, answers = recorded.act, self.answers_to(recorded)
        trip, state = getattr(act, "trip", None), overall(answers)
        replicas = {each[:2] for each in answers if each.state != "stopped"}
        behind = {each[:2] for each in answers if each.state not in DONE}
        if self._reader.viewer.entities is not None and act.aim.entity is None:
            reason = "Not shown: it may concern another entity."
        return {
            "control": recorded.entry,
            "target": aim_in_words(act.aim, self._names),
            "status": STATES[state],
            "state": state,
            "answered": f"{len(replicas - behind)} of {len(replicas)}",
            "at_ms": recorded.at,
            "author": f"{trip.cause.replace('_', ' ')} {trip.rule}" if trip else recorded.author,
            "reason": reason or "Erased.",
            "cause": trip and trip.cause,
            "rule": trip and trip.rule,
        }

    def notes(self, recorded: Recorded[Any], answers: Sequence[Answer]) -> Iterator[str]:
        if ended := self.history.switched_on.get(recorded.entry):
            yield f"{ended.author} turned this switch back on, in act {ended.entry}."
        elif (trip := getattr(recorded.act, "trip", None)) and trip.needs:
            yield f"To end it: cacheledger revalidate{' --consent' * (trip.needs == 'consent')}"
        if (closed := self.history.closed.get(recorded.entry)) and closed.act.abandoned:
            yield f"{closed.author} abandoned this purge. What was not evicted can be reached again."
        if any(each.state == "not_enforcing" for each in answers):
            yield "An engine that only observes does none of this. A restart empties its memory."
        if any(each.unobserved and each.state in WAITING for each in answers):
            yield "A replica has lost sight of part of its cache. To be sure of it: cacheledger flush"
        for name in self._unseen(recorded.act.aim):
            yield f"The ledger has seen no such {name}. Check the id and its letter case."

    def _unseen(self, aim: Aim) -> Iterator[str]:
        if aim.engine and all(each.engine != aim.engine for each in self.answers.replicas):
            yield "engine"
        for field, sql in _SEEN.items():
            name = getattr(aim, field)
            listed = field == "entity" and name in self._reader.policies.at(self._reader.now).policy.entities
            if name and not listed and not self._reader.rows(f"{sql} LIMIT 1", name=name):
                yield field
        for field, handles in (("person", aim.people), ("document", aim.documents)):
            if handles and not self._reader.rows(_HOLDER_SEEN, names=list(handles)):
                yield field


def _answer(reader: Reader, answer: Answer) -> dict[str, Any]:
    return unnamed(reader, answer._asdict()) | {"status": STATES[answer.state]}
