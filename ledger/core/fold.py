"""The fold: a batch of events becomes entries, each with its verdict under the policy then in force."""

from collections.abc import Callable
from datetime import date
from functools import lru_cache, partial
from typing import NamedTuple

from msgspec.structs import replace

from ledger.core.batches import Batch
from ledger.core.boots import Boot, advance, skew_of
from ledger.core.entries import ENTRY_FORMAT, BatchMark, Entry
from ledger.core.events import Decision, EngineStart, Event, Exposure, Hit, Store
from ledger.core.policy.drift import judge_start
from ledger.core.policy.hosted import judge_hosted
from ledger.core.policy.model import PolicyHistory
from ledger.core.policy.verdicts import (
    Finding,
    Verdict,
    judge_decision,
    judge_exposure,
    judge_hit,
    judge_store,
)
from ledger.core.times import DAY_MS, END_OF_TIME_MS, to_datetime

_REMEMBERED_VERDICTS = 8192


class _Sitting(NamedTuple):
    """A stretch of time in which the same facts get the same verdict: one policy, and one day."""

    start: int
    end: int
    version: int
    store: Callable[..., Verdict | None]
    exposure: Callable[..., Verdict]
    hosted: Callable[..., Verdict]


class Judge:
    """Applies a history of policies to events, and remembers its verdicts on facts that recur."""

    def __init__(self, history: PolicyHistory) -> None:
        self._history = history
        self._sitting_for = lru_cache(4)(self._new_sitting)
        self._sitting = self._sitting_at(0)

    def verdict(self, engine: str, event: Event) -> tuple[int, Verdict | None]:
        """The policy version in force at the event's time, and its verdict if it has one."""
        start, end, version, store, exposure, hosted = self._sitting
        if not start <= event.at < end:
            _, _, version, store, exposure, hosted = self._sitting = self._sitting_at(event.at)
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
            return version, _with_hosted(verdict, event, hosted) if event.hosted else verdict
        if type(event) is EngineStart:
            return version, judge_start(self._history.at(event.at).policy, engine, event)
        if type(event) is Decision and event.restrictions:
            policy, day = self._history.at(event.at).policy, to_datetime(event.at).date()
            return version, judge_decision(policy, day, engine, event)
        return version, None

    def _sitting_at(self, at: int) -> _Sitting:
        midnight = at - at % DAY_MS
        start = max(midnight, self._history.at(at).effective)
        return self._sitting_for(
            start, min(midnight + DAY_MS, self._history.next_change(at) or END_OF_TIME_MS)
        )

    def _new_sitting(self, start: int, end: int) -> _Sitting:
        in_force = self._history.at(start)
        day: date = to_datetime(start).date()
        remembered = lru_cache(_REMEMBERED_VERDICTS)
        store = remembered(partial(judge_store, in_force.policy, day))
        exposure = remembered(partial(judge_exposure, in_force.policy, day))
        hosted = remembered(partial(judge_hosted, in_force.policy, day))
        return _Sitting(start, end, in_force.version, store, exposure, hosted)


def _with_hosted(verdict: Verdict | None, hit: Hit, judge: Callable[..., Verdict]) -> Verdict | None:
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
    boot: Boot, batch: Batch, digest: str, judge: Judge, received: int, measured_skew_ms: int | None = None
) -> tuple[Boot, list[Entry]]:
    """The boot's new state and the entries to append, for a batch that it awaits."""
    skew_ms = skew_of(batch, received, measured_skew_ms)
    boot, notices = advance(boot, batch, received, skew_ms)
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
    entries[0].batch = BatchMark(digest, len(entries))
    return boot, [
        *(Entry(ENTRY_FORMAT, received, each, engine, replica, boot_id) for each in notices),
        *entries,
    ]
