"""The fold: a batch of events becomes entries, each with its verdict under the policy then in force."""

from collections.abc import Callable
from datetime import date
from functools import lru_cache, partial
from typing import NamedTuple

from msgspec.structs import replace

from cacheledger.core.batches import Batch
from cacheledger.core.boots import Boot, advance_boot, clock_skew_ms
from cacheledger.core.entries import ENTRY_FORMAT, BatchHeader, Entry
from cacheledger.core.events import DecisionEvent, EngineStart, Event, Exposure, Hit, Store
from cacheledger.core.policy.contract_drift import judge_start
from cacheledger.core.policy.hosted_requests import judge_hosted
from cacheledger.core.policy.model import PolicyHistory
from cacheledger.core.policy.verdicts import (
    Finding,
    Verdict,
    judge_decision,
    judge_exposure,
    judge_hit,
    judge_store,
)
from cacheledger.core.times import DAY_MS, END_OF_TIME_MS, to_datetime

_VERDICT_CACHE_SIZE = 8192


class _PolicyInterval(NamedTuple):
    """A stretch of time in which the same facts get the same verdict: one policy, and one day."""

    start: int
    end: int
    version: int
    store: Callable[..., Verdict | None]
    exposure: Callable[..., Verdict]
    hosted: Callable[..., Verdict]


class PolicyEvaluator:
    """Applies a history of policies to events, and remembers its verdicts on facts that recur."""

    def __init__(self, history: PolicyHistory) -> None:
        self._history = history
        self._sitting_for = lru_cache(4)(self._new_interval)
        self._sitting = self._interval_at(0)

    def verdict(self, engine: str, event: Event) -> tuple[int, Verdict | None]:
        """The policy version in force at the event's time, and its verdict if it has one."""
        start, end, version, store, exposure, hosted = self._sitting
        if not start <= event.at < end:
            _, _, version, store, exposure, hosted = self._sitting = self._interval_at(event.at)
        if type(event) is Store:
            return version, store(engine, event.labels.owner, event.labels.sensitivity, event.tier)
        if type(event) is Exposure:
            labels = event.labels
            return version, exposure(
                engine,
                labels.owner,
                labels.sensitivity,
                labels.scope,
                event.writer is not None,
                event.writer_entity,
                event.consumer,
                event.shared,
                event.possible or event.shared,
                event.salts_differ,
            )
        if type(event) is Hit:
            agree = (
                event.cached_host + event.cached_storage <= (event.cached_tokens or 0) <= event.prompt_tokens
            )
            verdict = judge_hit(event.caller.entity is not None, agree)
            return version, _add_hosted_findings(verdict, event, hosted) if event.hosted else verdict
        if type(event) is EngineStart:
            return version, judge_start(self._history.at(event.at).policy, engine, event)
        if type(event) is DecisionEvent and event.restrictions:
            policy, day = self._history.at(event.at).policy, to_datetime(event.at).date()
            return version, judge_decision(policy, day, engine, event)
        return version, None

    def _interval_at(self, at: int) -> _PolicyInterval:
        midnight = at - at % DAY_MS
        start = max(midnight, self._history.at(at).effective)
        return self._sitting_for(
            start, min(midnight + DAY_MS, self._history.next_change(at) or END_OF_TIME_MS)
        )

    def _new_interval(self, start: int, end: int) -> _PolicyInterval:
        in_force = self._history.at(start)
        day: date = to_datetime(start).date()
        remembered = lru_cache(_VERDICT_CACHE_SIZE)
        store = remembered(partial(judge_store, in_force.policy, day))
        exposure = remembered(partial(judge_exposure, in_force.policy, day))
        hosted = remembered(partial(judge_hosted, in_force.policy, day))
        return _PolicyInterval(start, end, in_force.version, store, exposure, hosted)


def _add_hosted_findings(verdict: Verdict | None, hit: Hit, judge: Callable[..., Verdict]) -> Verdict | None:
    """With no owner, the hit is already found to be unlabelled."""
    assert hit.hosted
    facts, caller = hit.hosted, hit.caller
    findings = verdict.findings if verdict else ()
    if facts.flag:
        findings += (Finding(facts.flag, "unknown"),)
    if caller.entity is None:
        return Verdict(findings)
    judged = judge(facts.provider, facts.region, facts.retention_s, caller.entity, caller.project)
    return replace(judged, findings=findings + judged.findings) if findings else judged


def fold(
    boot: Boot,
    batch: Batch,
    digest: str,
    judge: PolicyEvaluator,
    received: int,
    measured_skew_ms: int | None = None,
) -> tuple[Boot, list[Entry]]:
    """The boot's new state and the entries to append, for a batch that it awaits."""
    skew_ms = clock_skew_ms(batch, received, measured_skew_ms)
    boot, notices = advance_boot(boot, batch, received, skew_ms)
    engine, replica, boot_id, verdict = batch.engine, batch.replica, batch.boot, judge.verdict
    entries = [
        Entry(
            ENTRY_FORMAT,
            received,
            event,
            engine,
            replica,
            boot_id,
            sequence,
            *verdict(engine, event),
            None,
            skew_ms,
        )
        for sequence, event in enumerate(batch.events, batch.first)
    ]
    entries[0].batch = BatchHeader(digest, len(entries))
    return boot, [
        *(Entry(ENTRY_FORMAT, received, each, engine, replica, boot_id) for each in notices),
        *entries,
    ]
