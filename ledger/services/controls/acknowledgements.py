"""How far each engine replica has got with a control. A replica that has not replied is pending."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, Literal, NamedTuple, get_args

from cacheledger.core.boots import Boot
from cacheledger.core.events import EngineStart, EventLoss, PurgeProgress, Tier
from ledger.analytics.ledger_state import LedgerState
from ledger.analytics.replicas import boots_by_replica, replica_state
from ledger.services.controls.actions import PurgeClosed, PurgeRequested
from ledger.services.controls.history import ControlHistory, read_history
from ledger.store import engine_events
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


class ExpectedReplica(NamedTuple):
    engine: str
    number: int
    boot: Boot | None = None
    """None for a replica that the policy lists and that has never sent an event."""
    mode: str | None = None
    tiers: tuple[Tier, ...] = ("device",)
    has_connector: bool = False

    def is_tracked(self, tier: Tier) -> bool:
        """No flush reaches a storage tier or a vLLM connector, and neither reports all that it holds."""
        return tier == "device" or (tier == "host" and not self.has_connector)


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
    tracked: bool = True
    """Whether an eviction from this tier would be seen."""

    @property
    def holds_untracked_copies(self) -> bool:
        return self.state == "unreachable" and not self.tracked


class AcknowledgementIndex:
    """The replicas that must acknowledge controls, and their acknowledgements and purge reports."""

    def __init__(self, state: LedgerState) -> None:
        self._ledger_state, self._database = state, state.ledger.database
        self._boots = boots_by_replica(state)
        with self._database.reading() as connection:
            starts = engine_events.read(connection, EngineStart)
            self._new_caches = _new_caches(starts, engine_events.read(connection, EventLoss))
            self.replicas = list(self._replicas(dict(starts)))
            live = [each.boot.boot for each in self.replicas if each.boot]
            self.versions = engine_events.acknowledged_versions(connection, live)
        """The newest version of the controls that each boot has acknowledged."""
        self._reports: dict[int, dict[str, PurgeProgress]] = {}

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
        with self._database.reading() as connection:
            return engine_events.acknowledged_at(connection, entry)

    def load_purge_reports(self, ids: Iterable[int]) -> None:
        """Loads each boot's last report on these purges, in one query."""
        if wanted := [each for each in ids if each not in self._reports]:
            self._reports |= {each: {} for each in wanted}
            with self._database.reading() as connection:
                for boot, report in engine_events.last_purge_reports(connection, wanted):
                    self._reports[report.purge][boot] = report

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
            by_boot = self._reports[purge.entry]
            reports = {each.boot: by_boot[each.boot] for each in boots if each.boot in by_boot}
            progress += self._progress_by_tier(replica, purge, closed, reports)
        return progress

    def _progress_by_tier(
        self,
        replica: ExpectedReplica,
        purge: RecordedAction[PurgeRequested],
        closed: RecordedAction[PurgeClosed] | None,
        reports: dict[str, PurgeProgress],
    ) -> Iterator[ReplicaProgress]:
        boot = replica.boot
        own = reports.get(boot.boot) if boot else None
        # A boot that began after the purge was closed never received it, so the previous boot's report holds.
        later = bool(boot and closed and _is_after(boot.first_at, closed))
        report = own or ([*reports.values()][-1] if later and reports else None)
        evicted = sum((Counter(each.evicted) for each in reports.values()), Counter[str]())
        tiers = {*replica.tiers, *evicted, *(report.remaining if report else ())}
        began = self._cache_started_at(replica)
        restarted = (closed and _is_after(began, closed)) or (
            replica.mode == "observe" and _is_after(began, purge)
        )
        gone = boot and (boot.stopped or restarted)
        may_be_copied = False  # State that remains in one tier may still be copied to the tiers below it.
        for tier in (each for each in get_args(Tier) if each in tiers):
            state = self._state(replica, purge.entry)
            may_be_copied = may_be_copied or bool(report and report.remaining.get(tier))
            if report and not (may_be_copied or report.in_flight or report.unobserved):
                state = "evicted"
            elif gone and tier != "storage":  # Storage outlives the process.
                yield ReplicaProgress(
                    replica.engine, replica.number, "ended", None, tier, evicted[tier] or None
                )
                continue
            elif (replica.engine, replica.number) in self._ledger_state.retired:
                state = "retired"
            elif replica.mode == "observe":
                state = "not_enforcing"
            elif closed:
                state = "not_purged"
            else:
                state = "unreachable" if own or state == "acknowledged" else "pending"
            progress = ReplicaProgress(
                replica.engine, replica.number, state, tier=tier, tracked=replica.is_tracked(tier)
            )
            if report:
                is_unknown = report.unobserved and not progress.tracked
                progress = progress._replace(
                    at_ms=report.at,
                    evicted_tokens=evicted[tier],
                    remaining_tokens=report.remaining.get(tier, None if is_unknown else 0),
                    in_flight=report.in_flight,
                    unobserved=report.unobserved,
                )
            yield progress

    def _cache_started_at(self, replica: ExpectedReplica) -> int:
        """When the replica's process started. A restarted tracker is a new boot, but the same cache."""
        boots = self._boots.get((replica.engine, replica.number), [])
        until = replica.boot.first_at if replica.boot else 0
        starts = (b.first_at for b in boots if b.first_at <= until and b.boot in self._new_caches)
        return max(starts, default=0)

    def _state(self, replica: ExpectedReplica, entry: int) -> ControlState:
        if (replica.engine, replica.number) in self._ledger_state.retired:
            return "retired"
        if replica.boot is None:
            return "pending"
        if replica.boot.stopped:
            return "stopped"
        if replica.mode == "observe":
            return "not_enforcing"
        return "acknowledged" if self.versions.get(replica.boot.boot, 0) > entry else "pending"

    def _replicas(self, starts: dict[str, EngineStart]) -> Iterator[ExpectedReplica]:
        now = self._ledger_state.now
        listed = self._ledger_state.policies.at(now).policy.engines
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
                b for b in older if b.last_at > newest.first_at and replica_state(b, now) == "running"
            ]
            for boot in (*overlapping, newest):
                if start := starts.get(boot.boot):
                    has_connector = (start.contract.settings or {}).get("kv_connector", "none") != "none"
                    yield ExpectedReplica(name, number, boot, start.mode, start.contract.tiers, has_connector)
                else:
                    yield ExpectedReplica(name, number, boot)


def _new_caches(starts: list[tuple[str, EngineStart]], losses: list[tuple[str, EventLoss]]) -> set[str]:
    """The boots that began with an empty cache. A restarted tracker is a new boot, but the same cache.

    An engine of version 0.1.0 names no process: there, the new tracker reports a loss that began before it.
    """
    started_at = {boot: start.at for boot, start in starts}
    restarted = {
        boot
        for boot, loss in losses
        if loss.reason == "tracker restarted" or loss.since < started_at.get(boot, 0)
    }
    first_boots: dict[str, str] = {}
    for boot, start in starts:
        if start.process or boot not in restarted:
            first_boots.setdefault(start.process or boot, boot)
    return set(first_boots.values())


def _is_after(started_at: int, action: RecordedAction[PurgeRequested] | RecordedAction[PurgeClosed]) -> bool:
    return started_at > max(action.at, action.act.last_start)


def read_progress(state: LedgerState, control: int) -> list[ReplicaProgress]:
    """Each replica's progress with the switch or purge that has this id."""
    history = read_history(state.ledger)
    return AcknowledgementIndex(state).progress(history.find(control), history)


def least_advanced_state(progress: Iterable[ReplicaProgress]) -> ControlState | None:
    """The state that most needs attention, or None if no engine is known."""
    return min((each.state for each in progress), key=get_args(ControlState).index, default=None)
