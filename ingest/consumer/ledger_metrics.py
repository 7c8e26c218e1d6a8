"""Metrics of the whole ledger, the same on every consumer. A scrape gets the last survey's."""

import logging
import math
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Any, get_args

from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from cacheledger.background import run_periodically
from cacheledger.core.money.budgets import BudgetsLoaded, current_budgets
from cacheledger.core.times import HOUR_MS
from cacheledger.monitoring.metric_families import counter, gauge
from ledger.access import EVERYONE
from ledger.analytics.costing.budget_spend import current_windows, spend_for_budgets
from ledger.analytics.costing.budget_status import budget_status
from ledger.analytics.reader import LedgerReader
from ledger.analytics.replicas import ReplicaState, boots_by_replica, replica_state
from ledger.ledger import Ledger

EVERY_S = 15.0
REST_FACTOR = 10
"""After a slow survey it rests this many times as long, so that it never takes much from the fold."""

_TRAFFIC = """SELECT engine, count(*) AS requests, count(*) FILTER (entity IS NULL) AS unlabelled,
    sum(least(cached_tokens, prompt_tokens)) FILTER (cached_tokens IS NOT NULL)
        / nullif(sum(prompt_tokens) FILTER (cached_tokens IS NOT NULL), 0) AS hit_rate
FROM hits WHERE received_ms >= $since GROUP BY ALL"""
_FINDINGS = """SELECT code, if(outcome = 'prevented', outcome, certainty) AS verdict, count(*) AS findings
FROM findings WHERE received_ms >= $since GROUP BY ALL"""
_DROPPED = "SELECT engine, sum(events) AS events FROM notices WHERE kind = 'loss' GROUP BY ALL"

logger = logging.getLogger(__name__)


class LedgerMetrics(Collector):
    """Through an outage the last figures stay, and their timestamp shows their age."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._metrics: list[Metric] = []
        self._surveyed_at = 0

    def collect(self) -> Iterator[Metric]:
        meaning = "When the ledger's metrics were taken; 0 if never."
        yield gauge("ledger_surveyed_timestamp_seconds", meaning, self._surveyed_at / 1000)
        yield from self._metrics

    def step(self) -> None:
        with LedgerReader(self._ledger, EVERYONE, wait=False) as reader:
            self._metrics = [
                *_log_metrics(reader),
                *_engine_metrics(reader),
                *_last_hour_metrics(reader),
                _budget_metric(reader),
            ]
            self._surveyed_at = reader.now

    def running(self) -> AbstractContextManager[None]:
        stop = threading.Event()

        def step_and_rest() -> None:
            started = time.monotonic()
            self.step()
            stop.wait(max(REST_FACTOR * (time.monotonic() - started) - EVERY_S, 0))

        return run_periodically(
            step_and_rest, EVERY_S, logger, "the ledger's metrics are not being renewed", stop=stop
        )


def _log_metrics(reader: LedgerReader) -> Iterator[Metric]:
    sizes = {(log,): size for log, size in reader.sizes.items()}
    yield gauge("ledger_entries", "Entries in each log.", sizes, "log")
    behind = sum(max(size - reader.positions[log], 0) for log, size in reader.sizes.items())
    yield gauge("ledger_unprojected_entries", "Entries that this host's reports do not yet include.", behind)
    yield gauge("ledger_set_aside_records", "Records that wait, set aside.", len(reader.set_aside))


def _engine_metrics(reader: LedgerReader) -> Iterator[Metric]:
    """Every engine has every series from the start, so that a first loss shows as growth."""
    histories = boots_by_replica(reader)
    listed = reader.policies.at(reader.now).policy.engines
    states: dict[tuple[str, int], ReplicaState] = {
        (name, number): "never_heard" for name in listed for number in range(listed[name].replicas)
    }
    states |= {place: replica_state(boots[-1], reader.now) for place, boots in histories.items()}
    counted = Counter((engine, state) for (engine, _), state in states.items())
    engines = {engine for engine, _ in states}
    replicas = {
        (engine, state): counted[engine, state] for engine in engines for state in get_args(ReplicaState)
    }
    yield gauge("ledger_replicas", "Each engine's replicas, by state.", replicas, "engine", "state")

    zeros: dict[tuple[str, ...], float] = {(engine,): 0 for engine in engines}
    missing, tails, heard, skew = dict(zeros), dict(zeros), dict(zeros), dict(zeros)
    for (engine, _), boots in histories.items():
        missing[engine,] += sum(gap.last - gap.first + 1 for boot in boots for gap in boot.missing)
        tails[engine,] += sum(not boot.stopped for boot in boots[:-1])
        heard[engine,] = max(heard[engine,], *(boot.last_received / 1000 for boot in boots))
        skew[engine,] = max(skew[engine,], (boots[-1].skew_ms or 0) / 1000, key=abs)
    dropped = zeros | {(row["engine"],): row["events"] for row in reader.rows(_DROPPED)}
    yield gauge("ledger_missing_events", "Events in gaps: numbered, and not received.", missing, "engine")
    yield counter("ledger_dropped_events", "What engines say that they could not report.", dropped, "engine")
    yield gauge("ledger_unknown_tails", "Earlier boots that reported no stop.", tails, "engine")
    yield gauge("ledger_received_timestamp_seconds", "When an event last came; 0 if never.", heard, "engine")
    yield gauge("ledger_clock_skew_seconds", "Of the latest boots; 0 within five minutes.", skew, "engine")


def _last_hour_metrics(reader: LedgerReader) -> Iterator[Metric]:
    """By arrival, so that neither a late event nor a wrong clock hides a finding."""
    traffic = reader.rows(_TRAFFIC, since=reader.now - HOUR_MS)

    def by_engine(column: str) -> dict[tuple[str, ...], Any]:
        return {(row["engine"],): row[column] for row in traffic if row[column] is not None}

    for name, meaning, column in (
        ("requests", "Requests", "requests"),
        ("unlabelled_requests", "Requests with no valid context", "unlabelled"),
        ("hit_ratio", "Cached over prompt tokens, of the requests", "hit_rate"),
    ):
        meaning = f"{meaning} received in the last hour."
        yield gauge(f"ledger_recent_{name}", meaning, by_engine(column), "engine")
    found = reader.rows(_FINDINGS, since=reader.now - HOUR_MS)
    findings = {(row["code"], row["verdict"]): row["findings"] for row in found}
    yield gauge("ledger_recent_findings", "Findings received in the last hour.", findings, "code", "verdict")


def _budget_metric(reader: LedgerReader) -> Metric:
    loaded = current_budgets(each.act for each in reader.ledger.admin_actions(BudgetsLoaded))
    held = list(current_windows(loaded, reader.now))
    used: dict[tuple[str, ...], float] = {}
    if held:
        spends = spend_for_budgets(reader, held)
        for budget, span in held:
            row = budget_status(budget, span, spends.of(budget.target, span))
            target = ",".join(f"{level}={name}" for level, name in budget.target.levels().items())
            if row["spent"] is not None:  # Else nothing was priced, which is not a use of zero.
                share = row["used"] if budget.amount else math.inf if row["spent"] else 0
                used[target or "all", budget.period, budget.unit] = share
    meaning = "Spend over amount, for each budget's present period."
    return gauge("ledger_budget_used_ratio", meaning, used, "target", "period", "unit")
