"""The kill switches and purges, and each engine replica's answer to one of them."""

from collections.abc import Iterator, Sequence
from typing import Any

from cacheledger.core.errors import BadInput
from ledger.analytics.coverage import coverage
from ledger.analytics.reader import LedgerReader
from ledger.analytics.visible_engines import is_engine_visible, redact_engine
from ledger.reports import columns as shared
from ledger.reports.descriptions import describe_target, entity_names
from ledger.reports.model import FIRST_PAGE, Column, Figure, Page, Report, Table
from ledger.services.controls.acknowledgements import (
    DONE_STATES,
    WAITING_STATES,
    AcknowledgementIndex,
    ReplicaProgress,
    least_advanced_state,
)
from ledger.services.controls.actions import LoggedTarget, PurgeRequested, ReusePaused
from ledger.services.controls.history import ControlHistory
from ledger.services.transaction import read_reasons
from ledger.store.admin_log import RecordedAction

STATE_LABELS = {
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
_TIMING = (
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
_SEEN_SQL = {
    "entity": "FROM segments WHERE $name IN (entity, owner)",
    "project": "FROM hits WHERE project = $name",
    "model": "SELECT 1 FROM starts WHERE model = $name UNION ALL SELECT 1 FROM hits WHERE model = $name",
}
_HANDLE_SEEN_SQL = """FROM segments WHERE list_contains($names, person) OR list_contains($names, document)
    OR list_has_any($names, subjects) LIMIT 1"""


def controls(reader: LedgerReader, page: Page = FIRST_PAGE) -> Report:
    """Every switch that is off; and a page of the purges, those still open first."""
    view = _ControlRows(reader)
    history, answers = view.history, view.answers
    off = [each for each in history.switches if each.entry not in history.switched_on and view.shows(each)]
    purges = sorted(filter(view.shows, history.purges), key=lambda p: (p.entry in history.closed, -p.entry))
    paged = purges[page.offset : page.offset + page.size]
    answers.load_purge_reports(each.entry for each in paged)
    engines = [
        _replica_row(reader, answer)
        | {"version": answers.versions.get(replica.boot.boot) if replica.boot else None}
        for replica, answer in zip(
            answers.replicas, answers.action_progress(history.version - 1, None), strict=True
        )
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


def control(reader: LedgerReader, entry: int) -> Report:
    """One act with each replica's answer: for a purge, its receipt. `done` says whether all have done it."""
    view = _ControlRows(reader)
    found = view.history.find(entry)
    if found is None or not view.shows(found):
        raise BadInput(f"there is no switch or purge {entry}; see `cacheledger controls`")
    act, [row] = found.act, view.rows([found])
    columns: Sequence[Column] = (_STATUS,)
    answers = view.answers.action_progress(entry, act.aim.engine, view.answers.acknowledged_at(entry))
    if isinstance(act, PurgeRequested):
        title, columns, answers = "Flush" if act.flush else "Purge", _RECEIPT, view.progress_of(found)
    else:
        title = "Switch off" if isinstance(act, ReusePaused) else "Switch on"
    rows = [
        _replica_row(reader, each) | {"after_ms": each.at_ms and max(0, each.at_ms - found.at)}
        for each in answers
    ]
    figures = [
        Figure(*column[:2], row[column.key], *column[2:4], detail=column.detail) for column in _CONTROL
    ]
    figures.append(Figure("done", "Done", row["state"] in DONE_STATES, "flag", detail=True))
    table = Table(
        "replicas", "Each replica", (*_REPLICA, *columns, *_TIMING, _STATE), rows, "No engine is known."
    )
    return Report(f"{title} {entry}", coverage(reader), figures, [table], list(view.notes(found, answers)))


class _ControlRows:
    def __init__(self, reader: LedgerReader) -> None:
        self._reader = reader
        with reader.ledger.database.reading() as connection:
            self.history = ControlHistory(connection)
        self.answers = AcknowledgementIndex(reader)
        self._names = entity_names(reader.policies)

    def shows(self, recorded: RecordedAction[Any]) -> bool:
        """An act on no one entity is shown where it may bear on the viewer's, and names nothing else."""
        limit, aim = self._reader.viewer.entities, recorded.act.aim
        if limit is None or aim.entity is not None:
            return limit is None or aim.entity in limit
        if aim.project and not self._reader.rows(f"{_SEEN_SQL['project']} LIMIT 1", name=aim.project):
            return False
        return aim.engine is None or is_engine_visible(self._reader, aim.engine)

    def progress_of(self, recorded: RecordedAction[Any]) -> list[ReplicaProgress]:
        if isinstance(recorded.act, PurgeRequested):
            return self.answers.purge_progress(recorded, self.history.closed.get(recorded.entry))
        return self.answers.action_progress(recorded.entry, recorded.act.aim.engine)

    def rows(self, acts: Sequence[RecordedAction[Any]]) -> list[dict[str, Any]]:
        with self._reader.ledger.database.reading() as connection:
            reasons = read_reasons(connection, [each.act for each in acts])
        return list(map(self._row, acts, reasons))

    def _row(self, recorded: RecordedAction[Any], reason: str | None) -> dict[str, Any]:
        act, answers = recorded.act, self.progress_of(recorded)
        trip, state = getattr(act, "trip", None), least_advanced_state(answers)
        replicas = {each[:2] for each in answers if each.state != "stopped"}
        behind = {each[:2] for each in answers if each.state not in DONE_STATES}
        if self._reader.viewer.entities is not None and act.aim.entity is None:
            reason = "Not shown: it may concern another entity."
        return {
            "control": recorded.entry,
            "target": describe_target(act.aim, self._names),
            "status": STATE_LABELS[state],
            "state": state,
            "answered": f"{len(replicas - behind)} of {len(replicas)}",
            "at_ms": recorded.at,
            "author": f"{trip.cause.replace('_', ' ')} {trip.rule}" if trip else recorded.author,
            "reason": reason or "Erased.",
            "cause": trip and trip.cause,
            "rule": trip and trip.rule,
        }

    def notes(self, recorded: RecordedAction[Any], answers: Sequence[ReplicaProgress]) -> Iterator[str]:
        if ended := self.history.switched_on.get(recorded.entry):
            yield f"{ended.author} turned this switch back on, in act {ended.entry}."
        elif (trip := getattr(recorded.act, "trip", None)) and trip.needs:
            yield f"To end it: cacheledger revalidate{' --consent' * (trip.needs == 'consent')}"
        if (closed := self.history.closed.get(recorded.entry)) and closed.act.abandoned:
            yield f"{closed.author} abandoned this purge. What was not evicted can be reached again."
        if any(each.state == "not_enforcing" for each in answers):
            yield "An engine that only observes does none of this. A restart empties its memory."
        if any(each.unobserved and each.state in WAITING_STATES for each in answers):
            yield "A replica has lost sight of part of its cache. To be sure of it: cacheledger flush"
        for name in self._unseen(recorded.act.aim):
            yield f"The ledger has seen no such {name}. Check the id and its letter case."

    def _unseen(self, aim: LoggedTarget) -> Iterator[str]:
        if aim.engine and all(each.engine != aim.engine for each in self.answers.replicas):
            yield "engine"
        for field, sql in _SEEN_SQL.items():
            name = getattr(aim, field)
            listed = field == "entity" and name in self._reader.policies.at(self._reader.now).policy.entities
            if name and not listed and not self._reader.rows(f"{sql} LIMIT 1", name=name):
                yield field
        for field, handles in (("person", aim.people), ("document", aim.documents)):
            if handles and not self._reader.rows(_HANDLE_SEEN_SQL, names=list(handles)):
                yield field


def _replica_row(reader: LedgerReader, answer: ReplicaProgress) -> dict[str, Any]:
    return redact_engine(reader, answer._asdict()) | {"status": STATE_LABELS[answer.state]}
