"""The pauses of reuse and the purges, and each engine replica's progress with one of them."""

from collections.abc import Iterator, Sequence
from typing import Any

from cacheledger.core.times import END_OF_TIME_MS
from ledger.analytics.coverage import coverage
from ledger.analytics.projections.rollups.sums import roll_up_sql
from ledger.analytics.reader import Filters, LedgerReader
from ledger.analytics.visible_engines import is_engine_visible, redact_engine
from ledger.reports import control_columns
from ledger.reports.descriptions import describe_target, entity_names
from ledger.reports.leftovers import leftovers
from ledger.reports.model import FIRST_PAGE, Column, Figure, Page, Report, Table
from ledger.services.controls.acknowledgements import (
    DONE_STATES,
    WAITING_STATES,
    AcknowledgementIndex,
    ReplicaProgress,
    least_advanced_state,
)
from ledger.services.controls.actions import (
    ApiKeyCreated,
    ApiKeyRevoked,
    LoggedTarget,
    PublicPromptApproved,
    PublicPromptRemoved,
    PurgeRequested,
    ReusePaused,
    ReuseResumed,
)
from ledger.services.controls.history import control_not_found, read_history
from ledger.services.controls.matches import NOTHING_MATCHES, TargetMatcher
from ledger.services.controls.reasons import read_reasons
from ledger.services.review import UNCHECKED_CONVERSATION, UNMATCHED_WARNING
from ledger.store.admin_log import RecordedAction

STATE_LABELS = {
    "pending": "Pending",
    "unreachable": "Unreachable, eviction pending",
    "not_purged": "Not purged",
    "not_enforcing": "Not enforcing",
    "retired": "Retired, not confirmed",
    "acknowledged": "Acknowledged",
    "evicted": "Evicted",
    "ended": "Gone when the server stopped",
    "stopped": "Server not running",
    None: "No engine known",
}
_NOT_SEEN_TO_GO = "Unreachable, not seen to go"
_PROMPT_ACTIONS = (PublicPromptApproved, PublicPromptRemoved)
_KEY_ACTIONS = (ApiKeyCreated, ApiKeyRevoked)
_PROJECT_SEEN_SQL = f"SELECT 1 FROM {roll_up_sql('traffic')} WHERE project = $name LIMIT 1"


def controls(reader: LedgerReader, page: Page = FIRST_PAGE) -> Report:
    """Every pause in force, a page of the purges with those still open first, and a page of ended pauses."""
    builder = _ControlRows(reader)
    history, acknowledgements = builder.history, builder.acknowledgements
    active = [
        each
        for each in history.switches
        if each.entry not in history.ended_switches and builder.is_visible(each)
    ]
    ended = sorted(
        (
            each
            for each in history.switches
            if each.entry in history.ended_switches and builder.is_visible(each)
        ),
        key=lambda each: -history.ended_switches[each.entry].entry,
    )
    purges = sorted(
        filter(builder.is_visible, history.purges), key=lambda p: (p.entry in history.closed_purges, -p.entry)
    )
    paged = purges[page.offset : page.offset + page.size]
    acknowledgements.load_purge_reports(each.entry for each in paged)
    engines = [
        _replica_row(reader, replica_progress)
        | {"version": acknowledgements.versions.get(replica.boot.boot) if replica.boot else None}
        for replica, replica_progress in zip(
            acknowledgements.replicas,
            acknowledgements.action_progress(history.version - 1, None),
            strict=True,
        )
    ]
    still_open = sum(each.entry not in history.closed_purges for each in purges)
    pending = sum(row["state"] == "pending" for row in engines)
    figures = [
        Figure(
            "switches_off",
            "Reuse paused",
            len(active),
            "count",
            "Pauses in force. Each stops reuse for one target.",
        ),
        Figure(
            "open_purges", "Open purges", still_open, "count", "Purges that are still being sent to engines."
        ),
        Figure(
            "pending_replicas",
            "Servers pending",
            pending,
            "count",
            "Servers that have not acknowledged this version.",
        ),
        Figure("version", "Controls version", history.version, "count", "It increases with every change."),
    ]
    tables = [
        Table(
            "switches",
            "Reuse paused now",
            control_columns.CONTROL,
            builder.rows(active[::-1]),
            "Reuse is not paused anywhere.",
        ),
        Table(
            "purges",
            "Purges",
            control_columns.CONTROL,
            builder.rows(paged),
            "No purge was requested.",
            page,
            len(purges),
        ),
        Table(
            "resumed",
            "Paused earlier, and resumed",
            control_columns.RESUMED,
            builder.resumed_rows(ended[page.offset : page.offset + page.size]),
            "No pause has ended yet.",
            page,
            len(ended),
        ),
        Table("engines", "Engines", control_columns.ENGINES, engines, "No engine is known."),
    ]
    return Report("Pauses and purges", coverage(reader), figures, tables)


def control(reader: LedgerReader, entry: int) -> Report:
    """One pause or purge, with each replica's progress. `done` says whether all have carried it out."""
    builder = _ControlRows(reader)
    found = builder.history.find(entry)
    if not builder.is_visible(found):
        raise control_not_found(entry)
    action, [row] = found.act, builder.rows([found])
    status_columns: Sequence[Column] = (control_columns.STATUS,)
    progress = builder.acknowledgements.action_progress(
        entry, action.aim.engine, builder.acknowledgements.acknowledged_at(entry)
    )
    if isinstance(action, PurgeRequested):
        title = "Flush" if action.flush else "Purge"
        status_columns = control_columns.RECEIPT
        progress = builder.acknowledgements.progress(found, builder.history)
    elif isinstance(action, _PROMPT_ACTIONS):
        title = "Approval" if isinstance(action, PublicPromptApproved) else "Removal"
        row["target"] = f"public prompt {action.name}"
    elif isinstance(action, ApiKeyCreated):
        title, row["reason"] = "API key", None
        row["target"] = f"gateway {action.gateway}" if action.gateway else row["target"]
    elif isinstance(action, ApiKeyRevoked):
        title, row["target"] = "Revocation", f"API key {action.key}"
    else:
        title = "Pause" if isinstance(action, ReusePaused) else "Resumption"
    rows = [
        _replica_row(reader, each)
        | {"after_ms": each.at_ms and max(0, each.at_ms - found.at)}
        | {"status": status_label([each], row["matched"]), "matched": row["matched"]}
        for each in progress
    ]
    figures = [Figure.of(column, row)._replace(detail=column.detail) for column in control_columns.CONTROL]
    if entry in builder.history.ended_switches:
        [resumed] = builder.resumed_rows([found])
        figures += [Figure.of(column, resumed) for column in control_columns.RESUMPTION]
    figures.append(Figure("done", "Done", row["state"] in DONE_STATES, "flag", detail=True))
    table = Table(
        "replicas",
        "Each server",
        (
            *control_columns.REPLICA,
            *status_columns,
            *control_columns.TIMING,
            control_columns.STATE,
            control_columns.MATCHED,
        ),
        rows,
        "No engine is known.",
    )
    notes = list(builder.notes(found, progress))
    if isinstance(action, PurgeRequested) and row["matched"] is not False:
        notes += [f"{each.what} They stay until {each.until}." for each in leftovers(progress)]
    if row["matched"] is None:
        notes.insert(0, UNCHECKED_CONVERSATION)
    elif not row["matched"]:
        unseen = [f"No traffic has this {name}." for name in _unseen_fields(reader, action.aim)]
        notes[:0] = [UNMATCHED_WARNING, *unseen]
    whose = Filters(entities=(action.aim.entity,) if action.aim.entity else (), zone=reader.zone)
    return Report(f"{title} {entry}", coverage(reader, whose), figures, [table], notes)


def status_label(progress: Sequence[ReplicaProgress], matched: bool | None) -> str:
    """A control that is carried out is no success unless its target is known to match something."""
    state = least_advanced_state(progress)
    label = STATE_LABELS[state]
    if state == "unreachable" and all(
        each.unobserved and not (each.remaining_tokens or each.in_flight)
        for each in progress
        if each.state == state
    ):
        label = _NOT_SEEN_TO_GO
    if matched:
        return label
    if matched is None:
        return f"{label}, id not checked"
    return NOTHING_MATCHES if state in DONE_STATES else f"{label}, {NOTHING_MATCHES.lower()}"


class _ControlRows:
    def __init__(self, reader: LedgerReader) -> None:
        self._reader = reader
        self.history = read_history(reader.ledger)
        self.acknowledgements = AcknowledgementIndex(reader)
        self._names = entity_names(reader.policies)

    def is_visible(self, recorded: RecordedAction[Any]) -> bool:
        """Whether the viewer may see it. A control with no entity is shown if it can affect the viewer."""
        limit, target = self._reader.viewer.entities, recorded.act.aim
        if (
            limit is None
            or target.entity is not None
            or isinstance(recorded.act, _PROMPT_ACTIONS + _KEY_ACTIONS)
        ):
            return limit is None or target.entity in limit
        if target.project and not self._reader.rows(_PROJECT_SEEN_SQL, name=target.project):
            return False
        return target.engine is None or is_engine_visible(self._reader, target.engine)

    def rows(self, controls: Sequence[RecordedAction[Any]]) -> list[dict[str, Any]]:
        with self._reader.ledger.database.reading() as connection:
            reasons = read_reasons(connection, [each.act for each in controls])
        matcher = TargetMatcher(self._reader, [each.act.aim for each in controls])
        return [self._row(each, reason, matcher) for each, reason in zip(controls, reasons, strict=True)]

    def resumed_rows(self, pauses: Sequence[RecordedAction[Any]]) -> list[dict[str, Any]]:
        """Who paused reuse and who resumed it, when and why, for pauses that have ended."""
        ends = [self.history.ended_switches[each.entry] for each in pauses]
        with self._reader.ledger.database.reading() as connection:
            reasons = [read_reasons(connection, [each.act for each in actions]) for actions in (pauses, ends)]
        rows = []
        for pause, end, why_paused, why_resumed in zip(pauses, ends, *reasons, strict=True):
            resumption = {
                "resumed_ms": end.at,
                "resumed_by": end.author,
                "resumed_reason": self._summary(end, why_resumed)["reason"],
                "paused_ms": max(end.at - pause.at, 0),
            }
            rows.append(self._summary(pause, why_paused) | resumption)
        return rows

    def _summary(self, recorded: RecordedAction[Any], reason: str | None) -> dict[str, Any]:
        target, trigger = recorded.act.aim, getattr(recorded.act, "trip", None)
        if self._reader.viewer.entities is not None and target.entity is None:
            reason = "Not shown: it may concern another entity."
        return {
            "control": recorded.entry,
            "target": describe_target(target, self._names),
            "at_ms": recorded.at,
            "author": f"{trigger.cause.replace('_', ' ')} {trigger.rule}" if trigger else recorded.author,
            "reason": reason or "Erased.",
        }

    def _is_matched(
        self, recorded: RecordedAction[Any], progress: Sequence[ReplicaProgress], matcher: TargetMatcher
    ) -> bool | None:
        action = recorded.act
        if not isinstance(action, ReusePaused | ReuseResumed | PurgeRequested):
            return True
        if getattr(action, "trip", None) or any(each.evicted_tokens for each in progress):
            return True
        if action.aim.entity is None and (self._reader.viewer.entities is not None or _is_flush(action)):
            # A flush is for an engine, and a limited viewer may not learn what others' traffic matches.
            return action.aim.engine is None or any(
                each.engine == action.aim.engine for each in self._reader.boots
            )
        closed = self.history.closed_purges.get(recorded.entry)  # Later traffic was never purged.
        if not matcher.matches(action.aim, closed.at if closed else END_OF_TIME_MS):
            return False
        return None if action.aim.conversation else True

    def _row(
        self, recorded: RecordedAction[Any], reason: str | None, matcher: TargetMatcher
    ) -> dict[str, Any]:
        action, progress = recorded.act, self.acknowledgements.progress(recorded, self.history)
        trigger, state = getattr(action, "trip", None), least_advanced_state(progress)
        replicas = {(each.engine, each.replica) for each in progress if each.state != "stopped"}
        behind = {(each.engine, each.replica) for each in progress if each.state not in DONE_STATES}
        matched = self._is_matched(recorded, progress, matcher)
        return {
            **self._summary(recorded, reason),
            "status": status_label(progress, matched),
            "matched": matched,
            "state": state,
            "answered": f"{len(replicas - behind)} of {len(replicas)}",
            "cause": trigger and trigger.cause,
            "rule": trigger and trigger.rule,
        }

    def notes(self, recorded: RecordedAction[Any], progress: Sequence[ReplicaProgress]) -> Iterator[str]:
        if ended := self.history.ended_switches.get(recorded.entry):
            yield f"{ended.author} resumed reuse, in admin entry {ended.entry}."
        elif isinstance(recorded.act, ReuseResumed):
            yield f"Reuse resumed: this ends pause {recorded.act.switch}."
        elif (trigger := getattr(recorded.act, "trip", None)) and trigger.needs:
            consent = ", with the person's new consent" if trigger.needs == "consent" else ""
            yield f"To resume reuse, revalidate the data{consent}."
        if (closed := self.history.closed_purges.get(recorded.entry)) and closed.act.abandoned:
            yield f"{closed.author} abandoned this purge. What was not evicted can be reached again."
        if isinstance(recorded.act, _PROMPT_ACTIONS):
            yield from self._public_prompt_notes(recorded, progress)
        elif isinstance(recorded.act, _KEY_ACTIONS):
            if revocation := self.history.revoked_keys.get(recorded.entry):
                yield f"{revocation.author} revoked this key, in admin entry {revocation.entry}."
            if any(each.state == "not_enforcing" for each in progress):
                yield "An engine that only observes applies this too, but does not acknowledge it."
            return
        elif any(each.state == "not_enforcing" for each in progress):
            yield "An engine that only observes does none of this. A restart empties its memory."
        if _has_lost_track(progress):
            yield "A server has lost track of part of its cache. To be certain, flush its engine."

    def _public_prompt_notes(
        self, recorded: RecordedAction[Any], progress: Sequence[ReplicaProgress]
    ) -> Iterator[str]:
        action = recorded.act
        if removal := self.history.removed_prompts.get(recorded.entry):
            yield f"{removal.author} removed this approval, in admin entry {removal.entry}."
        elif isinstance(action, PublicPromptRemoved):
            yield "What was cached as public stays in memory. To evict it now, flush the engines."
        elif action.tools:
            yield f"It covers a request that sends exactly this set of tools, {action.length:,} in all."
        else:
            yield f"It covers a text of {action.length:,} characters, not counting white space."
        if any(each.state == "not_enforcing" for each in progress):
            yield "An engine that only observes labels requests by this, but keeps nobody from any state."


def _has_lost_track(progress: Sequence[ReplicaProgress]) -> bool:
    """Leaves out servers with an untracked tier. They report `unobserved` even after a flush."""
    untracked = {(each.engine, each.replica) for each in progress if not each.tracked}
    return any(
        each.unobserved and each.state in WAITING_STATES and (each.engine, each.replica) not in untracked
        for each in progress
    )


def _unseen_fields(reader: LedgerReader, target: LoggedTarget) -> list[str]:
    parts = {
        "engine": LoggedTarget(engine=target.engine),
        "model": LoggedTarget(model=target.model),
        "entity": LoggedTarget(entity=target.entity),
        "project": LoggedTarget(project=target.project),
        "person": LoggedTarget(people=target.people),
        "document": LoggedTarget(documents=target.documents),
    }
    matcher = TargetMatcher(reader, [target])
    return [name for name, part in parts.items() if not matcher.matches(part)]


def _is_flush(action: object) -> bool:
    return isinstance(action, PurgeRequested) and action.flush


def _replica_row(reader: LedgerReader, replica_progress: ReplicaProgress) -> dict[str, Any]:
    return redact_engine(reader, replica_progress._asdict()) | {
        "status": STATE_LABELS[replica_progress.state]
    }
