from hashlib import md5

import pytest
import zstandard

from cacheledger.core.events import HitSegment
from cacheledger.core.times import parse_instant
from ledger.access import Viewer
from ledger.analytics.reader import LedgerReader
from ledger.reports.compliance.provenance import provenance_audit
from ledger.store import tables
from tests.support.command import answer, run
from tests.support.events import POLICY, exposure, hit, labels, leaves, send, start


@pytest.fixture
def started(ledger):
    ledger.apply_policy(POLICY, "p", "ana")
    send(ledger, [start()])
    return ledger


def reasons(ledger):
    return {row["request"]: row["reasons"] for row in answer(ledger.home, "report", "provenance")["sample"]}


def test_each_failed_check_of_a_request_is_named(started):
    send(started, [hit("r1"), hit("whole", cached=64), exposure("whole"), hit("short", cached=64)])
    send(started, [hit("orphan", cached=64), exposure("orphan", writer="lost"), hit("mute", cached=None)])
    send(
        started,
        [hit("odd", segments=(HitSegment(labels(), 99),)), hit("early", at=parse_instant("2025-01-01"))],
    )
    send(started, [hit("headless")], 5, boot="00000000000000bb", replica=1)
    started.sign()
    assert reasons(started) == {
        "r1": "",
        "whole": "",
        "short": "reuses_differ",
        "orphan": "writer_missing",
        "mute": "counts_missing",
        "odd": "segments_differ",
        "early": "no_policy",
        "headless": "start_unknown",
    }
    told = answer(started.home, "report", "provenance")
    assert (told["share_not_reconstructed"], told["share_at_most"]) == (0.75, 0.75)


def test_an_edited_entry_is_not_reconstructed(started):
    send(started, [hit("r1")])
    started.sign()
    assert reasons(started) == {"r1": ""}
    edited = zstandard.compress(leaves(started)[-1].replace(b'"model":"m"', b'"model":"x"'))
    with started.database.writing() as connection:
        triggers = "SELECT name FROM sqlite_master WHERE type = 'trigger' AND tbl_name = 'bundles'"
        for trigger in connection.exec_driver_sql(triggers).scalars().all():
            connection.exec_driver_sql(f"DROP TRIGGER {trigger}")
        bundle = tables.bundles.c
        connection.execute(
            tables.bundles.update().where(bundle.log == "local", bundle.first == 1).values(data=edited)
        )
    assert reasons(started) == {"r1": "not_proved"}


def test_anyone_can_draw_the_sample_again_from_its_seed(started):
    names = [f"r{number}" for number in range(2000)]
    send(started, [hit(each) for each in names])
    started.sign()
    told = answer(started.home, "report", "provenance", "--seed", 7, "--size", 10)
    drawn = sorted(names, key=lambda each: md5(f"7:{each}".encode()).hexdigest())[:10]
    assert [row["request"] for row in told["sample"]] == drawn
    assert (told["not_reconstructed"], told["share_at_most"]) == (0, pytest.approx(0.2775, abs=1e-4))
    run(started.home, "report", "provenance", "--size", 0, status=2)


def test_a_limited_viewer_samples_its_own_requests_though_another_wrote_their_state(started):
    send(started, [hit("r1"), hit("r2", "beta", cached=64), exposure("r2", "beta")])
    started.sign()
    with LedgerReader(started, Viewer(frozenset({"beta"}))) as reader:
        rows = provenance_audit(reader).table("sample").rows
    assert [(row["request"], row["reconstructed"]) for row in rows] == [("r2", True)]


def test_an_empty_sample_has_no_share(started):
    told = answer(started.home, "report", "provenance")
    assert (told["share_not_reconstructed"], told["share_at_most"]) == (None, None)
