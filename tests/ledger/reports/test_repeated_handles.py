"""A faulty engine that gives every request one handle. A join on the handle would multiply its rows."""

import pytest

from ledger.cases.grouping import group
from ledger.core.errors import Unavailable
from ledger.core.events import Miss, Private
from ledger.projections import pool
from ledger.reading.reader import Reader
from tests.support.command import answer
from tests.support.events import POLICY, T0, exposure, hit, send, start

TIMES = 2000


def test_each_request_and_each_finding_still_counts_once(ledger):
    ledger.apply_policy(POLICY, "policy", "ana")
    asked = {"misses": (Miss(0, 99, "first_seen"),), "private": Private("id", fingerprints=("f",))}
    events = [start()]
    for at in range(T0, T0 + TIMES):
        events += [hit("same", "beta", 100, 1, at, **asked), exposure("same", "beta", tokens=1, at=at)]
    send(ledger, events)
    causes = answer(ledger.home, "report", "misses")["causes"]
    assert [sum(row[key] for row in causes) for key in ("requests", "tokens")] == [TIMES, 99 * TIMES]
    assert answer(ledger.home, "report", "provenance", "--size", 5)["sampled"] == 5
    with Reader(ledger) as reader:
        [overlaps] = group(reader).chance
        assert overlaps.findings == reader.row("SELECT count(*) AS found FROM findings")["found"]


def test_a_query_past_the_memory_limit_says_so(ledger, monkeypatch):
    monkeypatch.setattr(pool, "MEMORY_MB", 16)
    with Reader(ledger) as reader, pytest.raises(Unavailable, match="limit of 16 MB"):
        reader.rows("SELECT count(DISTINCT range) FROM range(100000000)")
