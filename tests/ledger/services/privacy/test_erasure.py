import json

import duckdb
import pytest

from cacheledger.core.errors import BadInput, CheckFailed
from cacheledger.core.events import (
    CacheContract,
    DecisionEvent,
    Hit,
    HitSegment,
    PrivateFields,
    SegmentRestriction,
    UnstoredTokens,
)
from cacheledger.core.keys import pseudonym
from cacheledger.core.sealing import ERASED_HANDLE
from cacheledger.home import Home
from cacheledger.transport.kafka import Forwarder
from ledger.access import EVERYONE, Principal, Viewer
from ledger.analytics.reader import LedgerReader
from ledger.ledger import Ledger
from ledger.reports.compliance.erasures import erasures, receipt
from ledger.reports.compliance.extract import extract
from ledger.services.controls import watcher
from ledger.services.controls.publisher import publish_controls
from ledger.services.controls.subjects import PersonLookedUp
from ledger.services.privacy import erasure, holds
from ledger.services.privacy.actions import ErasureReceipt, ErasureRequested
from ledger.services.privacy.lookups import look_up
from ledger.store import tables, vault
from ledger.store.database import Database
from tests.support.clock import FakeClock
from tests.support.command import answer, run
from tests.support.controls import ANA, FakeReplica, active_controls, add_control
from tests.support.events import (
    POLICY,
    T0,
    entries,
    eviction,
    exposure,
    hit,
    labels,
    leaves,
    record,
    send,
    spool,
    store,
)

ERASE = ("erase", "--entity", "alpha", "--person", "anna@x", "--reason", "anna@x asked", "--wait", 0)


def name(home, outside_id, kind="person"):
    return pseudonym(home.key("pseudonym"), kind, "alpha", outside_id)


def traffic(home):
    """Anna reads a file about Carl. Bob is served her state, and then writes about her."""
    anna, bob, carl = (name(home, f"{each}@x") for each in ("anna", "bob", "carl"))
    hers = labels(person=anna, subjects=(carl,), document=name(home, "file", "document"))
    about = labels(person=bob, subjects=(anna,))
    return [
        hit(
            "r1",
            person=anna,
            segments=(HitSegment(hers, 100),),
            private=PrivateFields("ANNAS-ID", "ANNAS-TRACE", header_ids=("ANNAS-CALL",)),
        ),
        store("r1", of=hers),
        hit("r2", person=bob, cached=64, private=PrivateFields("BOBS-ID")),
        exposure("r2", of=hers, consumer_person=bob),
        hit(
            "r3",
            person=bob,
            segments=(HitSegment(about, 30),),
            prompt=30,
            private=PrivateFields("BOBS-OTHER"),
        ),
    ]


def fill(ledger, **start):
    ledger.home.keys("control")
    ledger.apply_policy(POLICY, "p", "ana")
    engine = FakeReplica(ledger, **start)
    send(ledger, traffic(ledger.home))
    return engine


def handles(ledger, who="anna@x", kind="person"):
    return look_up(ledger, ANA, kind, "alpha", who, purpose="extract").handles


def request_ids(ledger):
    with LedgerReader(ledger, EVERYONE) as reader:
        return {row["request_id"] for row in reader.rows("FROM private")}


def totals(home):
    return {key: value for key, value in answer(home, "report", "summary").items() if type(value) is int}


def places(result):
    return [row["place"] for row in result["remains"]]


def on_disk(ledger):
    """Every file beside the home, with each Parquet file's rows and each log's leaves unpacked."""
    files = [path for path in ledger.home.folder.parent.rglob("*") if path.is_file()]
    rows = [duckdb.read_parquet(str(path)).fetchall() for path in files if path.suffix == ".parquet"]
    logs = [leaf for log in ledger.sizes() for leaf in leaves(ledger, log)]
    assert not [path for path in files if ledger.home.spool in path.parents and path.stat().st_size]
    # A second descriptor on SQLite's files would drop this process's locks, so the pool is emptied last.
    content = b"".join([*(path.read_bytes() for path in files), repr(rows).encode(), *logs])
    ledger.database.close()
    return content


def test_erasure_leaves_no_trace_of_the_link_and_changes_no_total(each_ledger, monkeypatch):
    ledger, home = each_ledger, each_ledger.home
    engine = fill(ledger)
    switch = add_control(ledger, "switch_off", entity="alpha", person="anna@x")
    other = add_control(ledger, "switch_off", entity="alpha", person="bob@x")
    before, anna = totals(home), name(home, "anna@x")
    assert b"ANNAS-ID" in on_disk(ledger) and b"ANNAS-CALL" in on_disk(ledger)

    result = answer(home, *ERASE)
    assert (result["step"], result["engines"], result["pending_then"]) == ("Receipt issued", "Pending", 1)
    assert {"Engine", "Open purge", "Records not yet delivered", "Backups", "Erasure marker"} <= set(
        places(result)
    )
    assert f"Reuse was paused for them (pause {switch}); that pause has ended." in result["notes"]
    assert [each.id for each in active_controls(ledger).switches] == [other]
    assert [each.target.people for each in active_controls(ledger).purges] == [(anna,)]

    engine.purged(result["purge"], {"device": 100})
    assert not answer(home, "report", "receipt", result["erasure"])["engines_done"]
    monkeypatch.setattr(watcher, "SETTLE_MS", 0)
    assert watcher.ControlWatcher(ledger).step() == 1
    publish_controls(ledger)
    content = on_disk(ledger)
    hers = (anna, "ANNAS-ID", "ANNAS-TRACE", "ANNAS-CALL", "anna@x")
    assert [each for each in hers if each.encode() in content] == []
    assert b"BOBS-ID" in content
    now = answer(home, "report", "receipt", result["erasure"])
    assert (now["engines"], now["engines_done"], now["pending_then"]) == ("Evicted", True, 1)
    assert not {"Engine", "Open purge"} & set(places(now))

    run(home, "rebuild")
    run(home, "verify")
    assert (handles(ledger), request_ids(ledger)) == ((), {"BOBS-ID"})
    assert before["requests"] == 3
    assert totals(home) == before


def test_the_pseudonym_leaves_postgresqls_table_files(tmp_path, postgres_url):
    with Ledger(Home(tmp_path / "home", postgres_url)) as ledger:
        fill(ledger)
        result = answer(ledger.home, *ERASE)
        run(ledger.home, "purge", "--abandon", result["purge"], "--reason", "gone")
        with ledger.database.reading() as connection:
            connection.exec_driver_sql("CHECKPOINT")
            files = connection.exec_driver_sql(
                """SELECT pg_read_binary_file(pg_relation_filepath(oid)) FROM pg_class
                WHERE relnamespace = 'public'::regnamespace AND relkind IN ('r', 'i')"""
            )
            content = b"".join(files.scalars())
        assert [name(ledger.home, each).encode() in content for each in ("anna@x", "bob@x")] == [False, True]


def test_a_replay_from_kafka_brings_no_link_back(tmp_path, kafka, database_url):
    home = Home(tmp_path / "home", database_url, kafka.topic_url(partitions=1))
    home.keys("checkpoint")

    def ship(first):
        spool(home, [record(home, traffic(home), first)])
        forwarder = Forwarder(home.spool, home.kafka_url)
        forwarder.start()
        assert forwarder.stop(30)

    ship(0)
    run(home, "consume", "--once")
    ship(5)  # In Kafka, and never folded before the erasure.
    assert "Message queue (Kafka)" in places(answer(home, *ERASE))
    with Ledger(home) as ledger:
        with ledger.database.writing() as connection:
            connection.execute(tables.positions.delete())
        assert "Folded 5 events; 1 batches were repeats" in run(home, "consume", "--once").stdout
        run(home, "rebuild")
        run(home, "verify")
        events = [each.event for log in ledger.sizes() if log != "admin" for each in entries(ledger, log)]
        late = [each for each in events if isinstance(each, Hit) and each.request == "r1"][-1]
        assert (late.caller.person, late.sealed) == (ERASED_HANDLE, None)
        assert (handles(ledger), request_ids(ledger)) == ((), {"BOBS-ID"})


@pytest.mark.parametrize(
    "held", [(), ("--person", "anna@x"), ("--person", "carl@x"), ("--document", "file")], ids=str
)
def test_a_hold_on_anything_that_erasure_would_make_unreadable_forbids_it(ledger, home, held):
    fill(ledger)
    run(home, "hold", "place", "--entity", "beta", "--reason", "another matter")
    run(home, "hold", "place", "--entity", "alpha", "--person", "dora@x", "--reason", "another matter")
    hold = answer(home, "hold", "place", "--entity", "alpha", *held, "--reason", "=lawsuit")["hold"]
    home.rotate("pseudonym")
    assert f"legal hold {hold} covers" in run(home, *ERASE, status=1).stderr
    assert (len(handles(ledger)), active_controls(ledger).purges) == (1, ())
    assert answer(home, "report", "holds")["holds"][0]["reason"] == "=lawsuit"
    run(home, "hold", "lift", hold, "--reason", "settled")
    run(home, "hold", "lift", hold, "--reason", "settled", status=2)
    run(home, *ERASE)
    assert handles(ledger) == ()


def test_a_hold_placed_during_the_wait_still_saves_the_link(ledger, home, monkeypatch):
    fill(ledger)
    monkeypatch.setattr(ledger, "clock", FakeClock())

    def place_hold_while_waiting(seconds):
        holds.place_hold(ledger, ANA, "alpha", "lawsuit", person="anna@x")
        ledger.clock.advance(seconds)

    ledger.clock.sleep = place_hold_while_waiting
    with pytest.raises(CheckFailed, match="legal hold"):
        erasure.erase(ledger, ANA, "alpha", "asked", person="anna@x", wait_s=0.1)
    erasure_id = ledger.admin_actions(ErasureRequested)[0].entry
    run(home, "erase", "--resume", erasure_id, "--wait", 0, status=1)
    assert "ANNAS-ID" in request_ids(ledger)
    assert answer(home, "report", "erasures")["unfinished"] == 1


@pytest.mark.parametrize(
    "step", [(vault, "erase"), (erasure, "scrub_and_issue_receipts"), (Database, "scrub")], ids=str
)
def test_an_interrupted_erasure_is_finished_by_running_it_again(ledger, home, monkeypatch, step):
    fill(ledger)
    with monkeypatch.context() as patch:
        patch.setattr(*step, lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            run(home, *ERASE)
    assert ledger.admin_actions(ErasureReceipt) == []
    first, again = answer(home, *ERASE), answer(home, *ERASE)
    assert (first["erasure"], first["step"]) == (again["erasure"], "Receipt issued")
    assert (len(ledger.admin_actions(ErasureReceipt)), len(active_controls(ledger).purges)) == (1, 1)
    assert request_ids(ledger) == {"BOBS-ID"}


def test_erasing_again_covers_a_return_that_is_still_on_its_way_although_the_first_purge_is_open(home):
    with Ledger(home, clock := FakeClock(T0)) as ledger:
        fill(ledger)
        first = erasure.erase(ledger, ANA, "alpha", "Asked.", person="anna@x", wait_s=0)
        clock.advance(2 * 3600)
        returned = hit("r9", person=name(home, "anna@x"), at=clock.now_ms(), private=PrivateFields("NEW-ID"))
        again = erasure.erase(ledger, ANA, "alpha", "Asked again.", person="anna@x", wait_s=0)
        send(ledger, [returned])
        assert (handles(ledger), request_ids(ledger)) == ((), {"BOBS-ID"})
        assert first.erasure < again.erasure and len(ledger.admin_actions(ErasureReceipt)) == 2


def test_no_receipt_is_issued_while_a_reader_keeps_the_files_from_being_scrubbed(each_ledger, monkeypatch):
    monkeypatch.setattr("ledger.store.scrub._WAIT_MS", 10)
    fill(each_ledger)
    with each_ledger.database.reading() as connection:
        vault.keys(connection)
        assert "run the erasure again" in run(each_ledger.home, *ERASE, status=1).stderr
    assert each_ledger.admin_actions(ErasureReceipt) == []
    assert answer(each_ledger.home, *ERASE)["step"] == "Receipt issued"


def test_erasing_a_document_leaves_its_reader_linked(ledger, home):
    fill(ledger)
    run(home, "erase", "--entity", "alpha", "--document", "file", "--reason", "withdrawn", "--wait", 0)
    assert (handles(ledger, "file", "document"), len(handles(ledger))) == ((), 1)
    assert request_ids(ledger) == {"BOBS-ID", "BOBS-OTHER"}


def test_a_mistaken_erasure_is_refused_or_says_that_nobody_was_found(ledger, home):
    fill(ledger)
    run(home, *ERASE, "--entity", "alfa", status=2)
    run(home, *ERASE, "--document", "file", status=2)
    run(home, *ERASE, "--reason", " ", status=2)
    run(home, "erase", "--resume", 99, status=2)
    assert active_controls(ledger).purges == ()
    assert "nothing was erased" in answer(home, *ERASE, "--person", "zoe@x")["notes"][0]
    assert len(handles(ledger)) == 1


def test_an_extract_names_no_other_person_request_or_document(ledger, home):
    fill(ledger)
    others = [*handles(ledger, "bob@x"), *handles(ledger, "carl@x"), *handles(ledger, "file", "document")]
    result = answer(
        home, "report", "extract", "--entity", "alpha", "--person", " anna@x", "--author", "lee-o"
    )
    assert [(row["request"], row["request_id"]) for row in result["requests"]] == [("r1", "ANNAS-ID")]
    assert [(row["role"], row["tokens"]) for row in result["data"]] == [("Data subject", 30), ("User", 100)]
    assert [(row["served"], row["tokens"]) for row in result["recipients"]] == [("Someone else", 64)]
    assert [each for each in (*others, '"r2"', '"r3"', "BOBS", "lee-o") if each in json.dumps(result)] == []
    last = ledger.admin_actions(PersonLookedUp)[-1]
    assert (last.author, last.act.aim.people) == ("lee-o", (result["handles"],))
    assert b"anna@x" not in b"".join(leaves(ledger, "admin"))
    assert "for an extract of their data" in run(home, "report", "audit", "--log", "admin").stdout


def test_a_look_up_finds_the_handles_under_every_key(ledger, home):
    fill(ledger)
    home.rotate("pseudonym")
    send(ledger, [hit("r4", person=name(home, "anna@x"))])
    assert answer(home, "report", "extract", "--entity", "alpha", "--person", "anna@x")["own_requests"] == 2


def test_a_viewer_of_another_entity_can_neither_look_up_nor_see_an_erasure(ledger, home):
    fill(ledger)
    erasure_id, beta = answer(home, *ERASE)["erasure"], Viewer(frozenset({"beta"}))
    with pytest.raises(BadInput, match="may not see"):
        look_up(ledger, Principal("ana", {"compliance": beta}), "person", "alpha", "bob@x", purpose="extract")
    with LedgerReader(ledger, beta) as reader:
        assert erasures(reader).table("erasures").rows == []
        with pytest.raises(BadInput, match="no erasure"):
            receipt(reader, erasure_id)


def test_a_receipt_lists_the_documents_that_still_lead_to_the_handle(ledger, home):
    fill(ledger)
    handbook = name(home, "handbook", "document")
    readers = [labels(person=name(home, each), document=handbook) for each in ("anna@x", "bob@x")]
    send(ledger, [hit(f"h{n}", segments=(HitSegment(each, 100),)) for n, each in enumerate(readers)])
    result = answer(home, *ERASE, "--person", "carl@x")
    assert "Their documents" in places(result)
    [row] = [each for each in answer(home, *ERASE)["remains"] if each["place"] == "Their documents"]
    assert "keep their ids: 1." in row["what"]
    run(home, "erase", "--entity", "alpha", "--document", "file", "--reason", "about them", "--wait", 0)
    assert "Their documents" not in places(answer(home, "report", "receipt", result["erasure"]))


def test_an_extract_has_the_same_sums_whoever_prepares_it(ledger, home):
    fill(ledger)
    send(ledger, [eviction("r1", of=labels(person=name(home, "anna@x")))])
    hers = handles(ledger)
    with (
        LedgerReader(ledger, EVERYONE) as whole,
        LedgerReader(ledger, Viewer(frozenset({"alpha"}))) as limited,
    ):
        assert [row["tokens"] for row in extract(limited, hers).table("evicted").rows] == [100]
        assert extract(limited, hers).tables == extract(whole, hers).tables


def test_an_extract_counts_data_that_crossed_a_border_and_was_kept_out_of_the_cache(ledger, home):
    ledger.apply_policy(POLICY + 'berlin = { jurisdiction = "de" }', "p", "ana")
    kept_out = {"restrictions": (SegmentRestriction(0, "residency"),)}
    for request, who, tokens in (("r1", "anna@x", 100), ("r2", "bob@x", 7)):
        unstored = (UnstoredTokens("alpha", "confidential", tokens),)
        decided = DecisionEvent(T0, request, "alpha", "uncached", unstored=unstored, **kept_out)
        send(ledger, [decided, hit(request, person=name(home, who), prompt=tokens)], engine="berlin")
    result = answer(home, "report", "extract", "--entity", "alpha", "--person", "anna@x")
    assert [(row["source"], row["target"], row["tokens"]) for row in result["transfers"]] == [
        ("ae", "de", 100)
    ]


def test_a_mistyped_id_never_reads_as_nothing_found(ledger, home):
    fill(ledger)
    incident = ("incident", "--entity", "alpha", "--document", "fiel")
    assert not answer(home, *incident)["found"]
    assert answer(home, "incident", "--entity", "alpha", "--document", "file")["found"]
    assert "are recorded in this period" not in run(home, *incident).stdout
    assert "no such document" in run(home, *incident, "--csv").stderr
    asked = ("report", "extract", "--entity", "alpha", "--person", "ana@x", "--csv")
    assert "No such person" in run(home, *asked).stderr


@pytest.mark.parametrize(
    ("tier", "connector", "place", "until"),
    [
        ("host", "OffloadingConnector", "Copies in main memory", "that engine is restarted"),
        ("storage", "MooncakeStoreConnector", "Copies in storage", "an engineer empties it"),
        ("storage", "none", "Copies in storage", "an engineer empties it"),
    ],
)
def test_copies_that_no_flush_reaches_are_named_and_no_flush_is_advised(
    ledger, home, tier, connector, place, until
):
    contract = CacheContract("m", tiers=("device", tier), settings={"kv_connector": connector})
    engine = fill(ledger, contract=contract)
    erased = answer(home, *ERASE)
    assert place not in places(erased)  # Until the engine replies, a request may still reach them.
    engine.purged(erased["purge"], {"device": 100}, unobserved=True)
    result = answer(home, "report", "receipt", erased["erasure"])
    assert (result["engines"], result["engines_done"]) == ("Unreachable, not seen to go", False)
    assert [each["remaining_tokens"] for each in result["replicas"]] == [0, None]
    [copies] = (each for each in result["remains"] if each["place"] == place)
    assert "not seen to go" in copies["what"] and until in copies["until"]
    notes = " ".join(answer(home, "controls", erased["purge"])["notes"])
    assert until in notes and "not wiped" in notes and "flush" not in notes


def test_freed_memory_is_said_to_keep_its_bytes_and_a_flush_is_advised_where_it_helps(ledger, home):
    engine = fill(ledger, contract=CacheContract("m", tiers=("device", "host")))
    erased = answer(home, *ERASE)
    assert "Engines' freed memory" not in places(erased)
    engine.purged(erased["purge"], {"device": 100}, unobserved=True)
    assert "flush its engine" in " ".join(answer(home, "controls", erased["purge"])["notes"])
    engine.purged(erased["purge"], {"device": 100})
    result = answer(home, "report", "receipt", erased["erasure"])
    assert result["engines"] == "Evicted" and "Engines' freed memory" in places(result)
    assert not [each for each in places(result) if each.startswith("Copies")]
