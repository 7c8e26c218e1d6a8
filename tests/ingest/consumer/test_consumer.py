import random
from dataclasses import replace
from functools import partial

import msgspec
import pytest
import zstandard

from cacheledger.clock import now_ms
from cacheledger.core.entries import BatchConflict, DeadLetterNotice, GapClosed, GapOpened
from cacheledger.core.errors import BadInput, CheckFailed, Unavailable
from cacheledger.core.events import EngineStop, Hit
from cacheledger.core.keys import compute_mac
from cacheledger.core.times import DAY_MS
from cacheledger.home import Home
from cacheledger.transport.spool import SpoolSource
from ingest.consumer.pipeline import MAX_UNREADABLE_RUN, Consumer, drain_spool
from ledger.access import SYSTEM
from ledger.ledger import Ledger
from ledger.services.dead_letters import retry_dead_letters
from ledger.store import boots, dead_letters, logs
from ledger.store.rebuild import rebuild_state
from ledger.store.writer import Fenced, LogWriter
from tests.support.events import BOOT, POLICY, T0, deliver, entries, exposure, hit, record, send, spool, start


def of_kind(ledger, kind):
    return [entry.event for entry in entries(ledger) if isinstance(entry.event, kind)]


def missing(ledger):
    return [(gap.first, gap.last) for gap in ledger.boot(BOOT).missing]


def kept(ledger):
    with ledger.database.reading() as connection:
        return dead_letters.read_all(connection)


def authentic(home, plain):
    data, template = zstandard.compress(plain), record(home, [hit()])
    mac = compute_mac(home.engine_keys("dubai").batch, data)
    return replace(template, data=data, headers={**template.headers, "ce_mac": mac})


def test_ten_events_that_all_come_again_are_ten_events(each_ledger):
    records = [record(each_ledger.home, [hit(f"r{n}")], n) for n in range(10)]
    assert deliver(each_ledger, records + records[:2])["events"] == 10
    assert deliver(each_ledger, records)["repeats"] == 10
    assert [each.request for each in of_kind(each_ledger, Hit)] == [f"r{n}" for n in range(10)]


def test_a_missing_sequence_is_a_gap_until_it_arrives(each_ledger):
    for sequence in (0, 1, 3):
        send(each_ledger, [hit(at=T0 + sequence)], sequence)
    assert each_ledger.boot(BOOT).missing[0].since == T0 + 1
    assert (
        missing(each_ledger)
        == [(each.first, each.last) for each in of_kind(each_ledger, GapOpened)]
        == [(2, 2)]
    )
    send(each_ledger, [hit()], 2)
    assert (missing(each_ledger), len(of_kind(each_ledger, GapClosed))) == ([], 1)


def test_a_boot_first_seen_at_sequence_five_lacks_zero_to_four(ledger):
    send(ledger, [hit()], 5)
    assert missing(ledger) == [(0, 4)]
    send(ledger, [hit()], 2)
    assert missing(ledger) == [(0, 1), (3, 4)]


def test_a_restart_begins_its_sequences_afresh(ledger):
    send(ledger, [start(), hit()])
    send(ledger, [start(T0 + 5)], boot="00000000000000bb")
    assert len(entries(ledger)) == 3
    assert not ledger.boot(BOOT).stopped


def test_the_same_identity_with_another_body_is_one_recorded_conflict(each_ledger):
    send(each_ledger, [hit(prompt=100), hit()], 0)
    for _ in range(2):
        send(each_ledger, [hit(prompt=999)], 1)
    send(each_ledger, [hit()], 2, engine="another")
    assert [each.prompt_tokens for each in of_kind(each_ledger, Hit)] == [100, 100]
    assert [(each.first, each.last) for each in of_kind(each_ledger, BatchConflict)] == [(1, 1), (2, 2)]
    assert retry_dead_letters(each_ledger, SYSTEM) == 0
    assert len(kept(each_ledger)) == 2


@pytest.mark.parametrize("seed", range(3))
def test_any_order_with_repeats_and_losses_gives_the_right_events_and_gaps(each_ledger, seed):
    chance, batches, first = random.Random(seed), [], 0
    for _ in range(60):
        batches.append(range(first, first := first + chance.randint(1, 5)))
    arrived = chance.choices(batches, k=90)
    records = [record(each_ledger.home, [hit(f"r{n}") for n in batch], batch[0]) for batch in arrived]
    for part in range(0, 90, 30):
        deliver(each_ledger, records[part : part + 30])
    sent = {n for batch in arrived for n in batch}
    assert sorted(each.request for each in of_kind(each_ledger, Hit)) == sorted(f"r{n}" for n in sent)
    assert {n for low, high in missing(each_ledger) for n in range(low, high + 1)} == set(
        range(max(sent))
    ) - sent

    before = each_ledger.boots(), each_ledger.verifiers()
    with each_ledger.database.writing() as connection:
        rebuild_state(connection)
    assert (each_ledger.boots(), each_ledger.verifiers()) == before
    assert deliver(each_ledger, records)["repeats"] == 90


def test_an_entry_keeps_the_verdict_and_version_of_its_day(ledger):
    ledger.apply_policy(POLICY, "p", "officer")
    send(ledger, [exposure(consumer="beta")])
    sharing = '[[sharing]]\nid = "s"\nfrom = "alpha"\nto = "beta"\nsensitivities = ["confidential"]'
    assert ledger.apply_policy(POLICY + sharing, "p", "officer").version == 2
    assert ledger.apply_policy(POLICY + sharing + "\n# again", "p", "officer").version == 2
    send(ledger, [exposure(consumer="beta")])
    assert [(each.policy, len(each.verdict.findings)) for each in entries(ledger)] == [(1, 1), (2, 0)]


def test_an_engine_whose_clock_runs_ahead_is_flagged(ledger):
    send(ledger, [hit(), EngineStop(now_ms() + DAY_MS)])
    assert abs(ledger.boot(BOOT).skew_ms - DAY_MS) < 60_000
    assert entries(ledger)[0].skew_ms == ledger.boot(BOOT).skew_ms


def test_unreadable_records_become_dead_letters_with_reasons_that_quote_nothing(each_ledger):
    home = each_ledger.home
    good = record(home, [hit()])
    batch = msgspec.json.decode(zstandard.decompress(good.data))
    bad = {
        "batch format 2": replace(good, headers={**good.headers, "ce_type": "cacheledger.batch.v2"}),
        "not a cacheledger batch": replace(good, headers={}, data=b"MARKER"),
        "does not match its engine": replace(good, key="another"),
        "not compressed JSON": authentic(home, b"MARKER"),
        "past the limit": authentic(home, b" " * 20_000_000),
        "invalid at $.events[0].kind": authentic(
            home, msgspec.json.encode({**batch, "events": [{"kind": "MARKER"}]})
        ),
        "speaks for another engine": authentic(home, msgspec.json.encode({**batch, "engine": "frankfurt"})),
    }
    counts = deliver(each_ledger, [*bad.values(), good])
    assert (counts["set_aside"], counts["events"]) == (len(bad), 1)
    for expected, notice in zip(bad, of_kind(each_ledger, DeadLetterNotice), strict=True):
        assert expected in notice.reason
        assert "MARKER" not in notice.reason


def test_a_run_of_unreadable_records_halts_and_loses_nothing(ledger, tmp_path):
    elsewhere = Home(tmp_path / "elsewhere")
    spool(ledger.home, [record(elsewhere, [hit(f"r{n}")], n) for n in range(MAX_UNREADABLE_RUN + 5)])
    with pytest.raises(CheckFailed, match=r"25 records in a row.*batch key that this ledger holds"):
        drain_spool(ledger, ledger.home.spool)
    ledger.home.key_file("batch").write_bytes(elsewhere.key_file("batch").read_bytes())
    assert drain_spool(ledger, ledger.home.spool)["events"] == 5
    assert retry_dead_letters(ledger, SYSTEM) == MAX_UNREADABLE_RUN
    assert (len(of_kind(ledger, Hit)), missing(ledger), kept(ledger)) == (MAX_UNREADABLE_RUN + 5, [], [])


@pytest.mark.parametrize(
    "failing", [(boots, "save"), (logs, "append"), (SpoolSource, "done")], ids=lambda x: x[1]
)
def test_a_failure_at_any_step_counts_each_event_once(each_ledger, monkeypatch, failing):
    spool(each_ledger.home, [record(each_ledger.home, [hit(f"r{n}", person="k:p")], n) for n in range(3)])

    def fail(*_):
        raise Unavailable("down")

    with Consumer(each_ledger, partial(SpoolSource, each_ledger.home.spool)) as consumer:
        with monkeypatch.context() as patch, pytest.raises(Unavailable):
            patch.setattr(*failing, fail)
            consumer.step()
        consumer.drain()
    assert [each.request for each in of_kind(each_ledger, Hit)] == ["r0", "r1", "r2"]


def test_a_consumer_that_lost_its_claim_cannot_write(each_ledger):
    stale, current = (
        LogWriter(each_ledger.database, each_ledger.parsed_policies),
        LogWriter(each_ledger.database, each_ledger.parsed_policies),
    )
    stale.claim("partition")
    stale.write("kafka-0", [], {"partition": 7}, T0)
    assert current.claim("partition") == 7
    with pytest.raises(Fenced):
        stale.write("kafka-0", [], {"partition": 9}, T0)
    assert current.claim("partition") == 7


def test_a_home_without_the_ledgers_keys_does_not_consume(each_ledger, tmp_path):
    each_ledger.sign()
    with (
        Ledger(Home(tmp_path / "other", each_ledger.home.database)) as other,
        pytest.raises(BadInput, match="copy that file from the home that made"),
    ):
        drain_spool(other, other.home.spool)
