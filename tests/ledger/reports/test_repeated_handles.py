"""A faulty engine that gives every request one handle. A join on the handle would multiply its rows."""

import pytest
from msgspec.structs import replace

from cacheledger.core.errors import Unavailable
from cacheledger.core.events import Miss, PrivateFields
from ledger.access import EVERYONE
from ledger.analytics.projections import duckdb_pool
from ledger.analytics.reader import LedgerReader
from ledger.services.cases.grouping import group_findings
from tests.support.command import answer
from tests.support.events import POLICY, T0, exposure, hit, send, start

TIMES = 2000


def test_each_request_and_each_finding_still_counts_once(ledger):
    ledger.apply_policy(POLICY, "policy", "ana")
    asked = {"misses": (Miss(0, 99, "first_seen"),), "private": PrivateFields("id", fingerprints=("f",))}
    events = [start()]
    for at in range(T0, T0 + TIMES):
        served = replace(exposure("same", "beta", tokens=1, at=at), writer=f"w{at}")
        events += [hit("same", "beta", 100, 1, at, **asked), served]
    send(ledger, events)
    causes = answer(ledger.home, "report", "misses")["causes"]
    assert [sum(row[key] for row in causes) for key in ("requests", "tokens")] == [TIMES, 99 * TIMES]
    assert answer(ledger.home, "report", "provenance", "--size", 5)["sampled"] == 5
    with LedgerReader(ledger, EVERYONE) as reader:
        [overlaps] = group_findings(reader).chance
        assert overlaps.findings == reader.row("SELECT count(*) AS found FROM findings")["found"]


def test_a_query_past_the_memory_limit_says_so(ledger, monkeypatch):
    monkeypatch.setattr(duckdb_pool, "MEMORY_MB", 16)
    with LedgerReader(ledger, EVERYONE) as reader, pytest.raises(Unavailable, match="limit of 16 MB"):
        reader.rows("SELECT count(DISTINCT range) FROM range(100000000)")
