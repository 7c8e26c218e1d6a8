"""How far each engine replica has got with a control. A replica that has not replied is pending."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, Literal, NamedTuple, get_args

import msgspec

from cacheledger.core.boots import Boot
from cacheledger.core.events import Tier
from ledger.analytics.reader import LedgerReader
from ledger.analytics.replicas import boots_by_replica, replica_state
from ledger.services.controls.actions import PurgeClosed, PurgeRequested
from ledger.services.controls.history import ControlHistory, read_history
from ledger.store.admin_log import RecordedAction

ControlState = Literal[
    "pending",
    "unreachable",
    "not_purged",
    "not_enforcing",
    "retired",
    "acknowledged",
    "evicted",
    "ended",
    "stopped",
]
"""From the state that most needs attention to the one that needs it least."""
WAITING_STATES: tuple[ControlState, ...] = ("pending", "unreachable")
DONE_STATES: tuple[ControlState, ...] = ("acknowledged", "evicted", "ended")

# A restarted tracker is a new boot, but the same cache. An engine of version 0.1.0 names no process: there,
# the new tracker reports a loss that began before it did.
_NEW_CACHES = """SELECT boot FROM starts
    WHERE process IS NOT NULL OR boot NOT IN (
        SELECT boot FROM notices JOIN starts USING (boot)
        WHERE kind = 'loss' AND (reason = 'tracker restarted' OR since_ms < starts.at_ms))
    QUALIFY row_number() OVER (PARTITION BY coalesce(process, boot) ORDER BY at_ms) = 1"""


class ExpectedReplica(NamedTuple):
    engine: str
    number: int
    boot: Boot | None = None
    """None for a replica that the policy lists and that has never sent an event."""
    mode: str | None = None
    tiers: tuple[Tier, ...] = ("device",)


class ReplicaProgress(NamedTuple):
    engine: str
    replica: int
    state: ControlState
    at_ms: int | None = None
    tier: Tier | None = None
    evicted_tokens: int | None = None
    remaining_tokens: int | None = None
    in_flight: int | None = None
    unobserved: bool | None = None


class AcknowledgementIndex:
    """The replicas that must acknowledge controls, and their acknowledgements and purge reports."""

    def __init__(self, reader: LedgerReader) -> None:
        self._reader = reader
        self._boots = boots_by_replica(reader)
        self.replicas = list(self._replicas())
        self._new_caches = {row["boot"] for row in reader.rows(_NEW_CACHES)}
        live = [each.boot.boot for each in self.replicas if each.boot]
        self.versions: dict[str, int] = {
            row["boot"]: row["version"]
            for row in reader.rows(
                """SELECT boot, max(version) AS version FROM answers
                WHERE version IS NOT NULL AND list_contains($live::VARCHAR[], boot) GROUP BY boot""",
                live=live,
            )
        }
        """The newest version of the controls that each boot has acknowledged."""
        self._reports: dict[int, dict[str, dict[str, Any]]] = {}

    def progress(self, control: RecordedAction[Any], history: ControlHistory) -> list[ReplicaProgress]:
        """Each replica's progress with a switch, the end of a switch, or a purge."""
        if isinstance(control.act, PurgeRequested):
            return self.purge_progress(control, history.closed_purges.get(control.entry))
        return self.action_progress(control.entry, control.act.aim.engine)

    def action_progress(
        self, entry: int, engine: str | None, times: dict[str, int] | None = None
    ) -> list[ReplicaProgress]:
        """Whether each replica of the engine has adopted the action. `times` is from `acknowledged_at`."""
        progress = []
        for replica in self.replicas:
            if engine in (None, replica.engine):
                at_ms = times.get(replica.boot.boot) if times and replica.boot else None
                progress.append(
                    ReplicaProgress(replica.engine, replica.number, self._state(replica, entry), at_ms)
                )
        return progress

    def acknowledged_at(self, entry: int) -> dict[str, int]:
        sql = "SELECT boot, min(at_ms) AS at FROM answers WHERE version > $entry GROUP BY boot"
        return {row["boot"]: row["at"] for row in self._reader.rows(sql, entry=entry)}

    def load_purge_reports(self, ids: Iterable[int]) -> None:
        """Loads each boot's last report on these purges, in one query."""
        if wanted := [each for each in ids if each not in self._reports]:
            self._reports |= {each: {} for each in wanted}
            for row in self._reader.rows(
                """FROM answers WHERE purge IN (SELECT unnest($wanted::BIGINT[]))
                QUALIFY row_number() OVER (PARTITION BY purge, boot ORDER BY sequence DESC) = 1""",
                wanted=wanted,
            ):
                for name in ("evicted", "remaining"):
                    row[name] = msgspec.json.decode(row[name])
                self._reports[row["purge"]][row["boot"]] = row

    def purge_progress(
        self, purge: RecordedAction[PurgeRequested], closed: RecordedAction[PurgeClosed] | None
    ) -> list[ReplicaProgress]:
        """The purge's progress on each replica and tier."""
        self.load_purge_reports([purge.entry])
        progress: list[ReplicaProgress] = []
        for replica in (each for each in self.replicas if purge.act.aim.engine in (None, each.engine)):
            boots = self._boots.get((replica.engine, replica.number), [])
            if closed and (not boots or _is_after(boots[0].first_at, closed)) and not closed.act.abandoned:
                continue  # The replica first started after the purge was closed.
            reports = [self._reports[purge.entry].get(each.boot) for each in boots]
            progress += self._progress_by_tier(replica, purge, closed, [each for each in reports if each])
        return progress

    def _progress_by_tier(
        self,
        replica: ExpectedReplica,
        purge: RecordedAction[PurgeRequested],
        closed: RecordedAction[PurgeClosed] | None,
        reports: list[dict[str, Any]],
    ) -> Iterator[ReplicaProgress]:
        boot = replica.boot
        own = next((each for each in reports if boot and each["boot"] == boot.boot), None)
        # A boot that began after the purge was closed never received it, so the previous boot's report holds.
        later = bool(boot and closed and _is_after(boot.first_at, closed))
        report = own or (reports[-1] if later and reports else None)
        evicted = sum((Counter(each["evicted"]) for each in reports), Counter[str]())
        tiers = {*replica.tiers, *evicted, *(report["remaining"] if report else ())}
        began = self._cache_started_at(replica)
        restarted = (closed and _is_after(began, closed)) or (
            replica.mode == "observe" and _is_after(began, purge)
        )
        gone = boot and (boot.stopped or restarted)
        may_be_copied = False  # State that remains in one tier may still be copied to the tiers below it.
        for tier in (each for each in get_args(Tier) if each in tiers):
            state = self._state(replica, purge.entry)
            may_be_copied = may_be_copied or bool(report and report["remaining"].get(tier))
            if report and not (may_be_copied or report["in_flight"] or report["unobserved"]):
                state = "evicted"
            elif gone and tier != "storage":  # Storage outlives the process.
                yield ReplicaProgress(
                    replica.engine, replica.number, "ended", None, tier, evicted[tier] or None
                )
                continue
            elif (replica.engine, replica.number) in self._reader.retired:
                state = "retired"
            elif replica.mode == "observe":
                state = "not_enforcing"
            elif closed:
                state = "not_purged"
            else:
                state = "unreachable" if own or state == "acknowledged" else "pending"
            progress = ReplicaProgress(replica.engine, replica.number, state, tier=tier)
            if report:
                progress = progress._replace(
                    at_ms=report["at_ms"],
                    evicted_tokens=evicted[tier],
                    remaining_tokens=report["remaining"].get(tier, 0),
                    in_flight=report["in_flight"],
                    unobserved=report["unobserved"],
                )
            yield progress

    def _cache_started_at(self, replica: ExpectedReplica) -> int:
        """When the replica's process started. A restarted tracker is a new boot, but the same cache."""
        boots = self._boots.get((replica.engine, replica.number), [])
        until = replica.boot.first_at if replica.boot else 0
        starts = (b.first_at for b in boots if b.first_at <= until and b.boot in self._new_caches)
        return max(starts, default=0)

    def _state(self, replica: ExpectedReplica, entry: int) -> ControlState:
        if (replica.engine, replica.number) in self._reader.retired:
            return "retired"
        if replica.boot is None:
            return "pending"
        if replica.boot.stopped:
            return "stopped"
        if replica.mode == "observe":
            return "not_enforcing"
        return "acknowledged" if self.versions.get(replica.boot.boot, 0) > entry else "pending"

    def _replicas(self) -> Iterator[ExpectedReplica]:
        reader = self._reader
        starts = {
            row["boot"]: (row["mode"], tuple(msgspec.json.decode(row["tiers"] or '["device"]')))
            for row in reader.rows("SELECT boot, mode, contract -> 'tiers' AS tiers FROM starts")
        }
        listed = reader.policies.at(reader.now).policy.engines
        expected = {(name, number) for name in listed for number in range(listed[name].replicas)}
        for name, number in sorted(expected | self._boots.keys()):
            if (name, number) not in self._boots:
                yield ExpectedReplica(name, number)
                continue
            *older, newest = self._boots[name, number]
            # Boots are ordered by the consumer's clock. If the engine's own says that one began after the
            # stop, either clock may be the wrong one, so the replica does not count as stopped.
            last = max(self._boots[name, number], key=lambda each: each.first_at)
            if newest.stopped and not last.stopped and last.first_at >= newest.last_at:
                older, newest = [each for each in older if each is not last], last
            # In a rolling restart two processes serve under one name, and both must acknowledge.
            overlapping = [
                b for b in older if b.last_at > newest.first_at and replica_state(b, reader.now) == "running"
            ]
            for boot in (*overlapping, newest):
                yield ExpectedReplica(name, number, boot, *starts.get(boot.boot, ()))


def _is_after(started_at: int, action: RecordedAction[PurgeRequested] | RecordedAction[PurgeClosed]) -> bool:
    return started_at > max(action.at, action.act.last_start)


def read_progress(reader: LedgerReader, control: int) -> list[ReplicaProgress]:
    """Each replica's progress with the switch or purge that has this id."""
    history = read_history(reader.ledger)
    return AcknowledgementIndex(reader).progress(history.find(control), history)


def least_advanced_state(progress: Iterable[ReplicaProgress]) -> ControlState | None:
    """The state that most needs attention, or None if no engine is known."""
    return min((each.state for each in progress), key=get_args(ControlState).index, default=None)
