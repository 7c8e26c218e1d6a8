"""Decisions from a modelled engine, through the ledger, to findings, transfers and lineage."""

from array import array

import pytest
from msgspec.structs import replace

from cacheledger.core.context import Context, Label
from cacheledger.core.controls import ControlTarget, KillSwitch
from cacheledger.core.events import CacheContract
from cacheledger.engine.tracker.request import CachedTokens
from ledger.access import EVERYONE, Viewer
from ledger.analytics.reader import LedgerReader
from ledger.reports.compliance.findings import findings
from ledger.reports.engineering.lineage import lineage
from tests.support import events
from tests.support.command import run
from tests.support.enforcing import ANA, GUS, PUBLIC, USER_TURN, ModelledEngine, part
from tests.support.tracking import key, recording_tracker, request

UNCACHED = '[enforcement]\nresidency = "uncached"\n'
TRANSFERS = "SELECT owner, sensitivity, tokens, source, target, permission FROM transfers"


def record(ledger, happened, more_policy=""):
    ledger.apply_policy(events.POLICY + more_policy, "policy.toml", "officer")
    events.send(ledger, [events.start(), *happened])
    return LedgerReader(ledger, EVERYONE)


def found(reader, *keys):
    keys = ("code", "outcome", *keys)
    return [tuple(row[key] for key in keys) for row in findings(reader).table("entries").rows]


def test_a_refusal_is_prevented_and_no_transfer_and_has_a_lineage(ledger):
    engine = ModelledEngine()
    engine.ask(GUS, PUBLIC, USER_TURN)
    with record(ledger, engine.events) as reader:
        assert found(reader, "owner", "owner_place", "tokens") == [
            ("residency_refused", "prevented", "gamma", "de", 100)
        ]
        assert [findings(reader).value(key) for key in ("violations", "unknowns", "prevented")] == [0, 0, 1]
        assert reader.rows(TRANSFERS) == []
    said = run(ledger.home, "lineage", "r00000").stdout
    assert "Refused: policy does not show that confidential data of gamma may be on this engine." in said


def test_serving_uncached_abroad_is_detected_and_still_a_transfer(ledger):
    engine = ModelledEngine(UNCACHED)
    engine.ask(GUS, PUBLIC, USER_TURN)
    with record(ledger, engine.events, UNCACHED) as reader:
        assert found(reader, "certainty") == [("residency_uncached", "detected", "violation")]
        assert [tuple(row.values()) for row in reader.rows(TRANSFERS)] == [
            ("gamma", "confidential", 100, "de", "ae", None)
        ]
    with LedgerReader(ledger, Viewer(frozenset({"alpha"}))) as reader:
        assert reader.rows("FROM decisions") == reader.rows(TRANSFERS) == found(reader) == []


def test_a_permitted_transfer_is_listed_even_if_a_switch_kept_it_from_the_cache(ledger):
    permission = '[[transfers]]\nid = "t"\nfrom = "de"\nto = "ae"\nsensitivities = ["confidential"]'
    engine = ModelledEngine(permission)
    engine.control([KillSwitch(3, ControlTarget())])
    engine.ask(GUS, PUBLIC, USER_TURN)
    with record(ledger, engine.events, permission) as reader:
        assert (found(reader), [row["permission"] for row in reader.rows(TRANSFERS)]) == ([], ["t"])


def test_widening_and_credentials_are_prevented_and_an_unlabelled_request_is_found_with_no_hit(ledger):
    engine = ModelledEngine()
    engine.ask(ANA, PUBLIC, part("user", range(9), [Label(scope="public")]))
    engine.ask(ANA, PUBLIC, USER_TURN, credentials={1: "Private Key"})
    assert engine.ask(None, PUBLIC, USER_TURN) == 0
    with record(ledger, engine.events) as reader:
        assert sorted(found(reader, "consumer")) == [
            ("credential", "prevented", "alpha"),
            ("unlabelled", "detected", None),
            ("widening", "prevented", "alpha"),
        ]


def test_a_store_in_a_forbidden_tier_is_a_finding_that_names_its_writer(ledger):
    stores = [events.store(tier=tier, writer_entity="beta") for tier in ("device", "host")]
    with record(ledger, stores, '[sensitivities.confidential]\ntiers = ["device"]') as reader:
        assert found(reader, "owner", "writer_entity") == [("tier_forbidden", "detected", "alpha", "beta")]


def test_a_hit_on_anothers_state_in_storage_is_never_clean(ledger):
    tracker, happened = recording_tracker()
    tracker.store(request("r1", 64, entity="alpha"), key(range(64)), 0, array("q", range(64)), events.T0)
    tracker.copy(range(64), "storage", events.T0)
    tracker.flush(events.T0)
    tracker.admit(request("r2", 64, entity="beta"), key(range(64)), CachedTokens(storage=64), events.T0)
    with record(ledger, happened) as reader:
        assert found(reader, "tokens") == [("cross_entity", "detected", 64)]


def test_lineage_says_what_was_kept_what_was_not_and_why(ledger):
    engine = ModelledEngine()
    engine.control([KillSwitch(3, ControlTarget(type="tool_output"))])
    engine.ask(ANA, PUBLIC, USER_TURN, part("tool_output", range(9)))
    with record(ledger, engine.events) as reader:
        report = lineage(reader, "r00000")
    told = [
        (0, "Kept for everyone."),
        (1, "Kept for the same user."),
        (2, "Not reused or stored from here on: reuse was paused (pause 3)."),
    ]
    assert [(row["segment"], row["explanation"]) for row in report.table("decision").rows] == told
    assert report.value("outcome") == "partly_cached"
    said = run(ledger.home, "lineage", "r00000").stdout
    assert all(words in said for _, words in told)


def test_lineage_names_the_part_of_the_reuse_key_that_changed(ledger):
    engine, other = ModelledEngine(), replace(ANA, conversation="c9")
    for context, tools in ((ANA, "a"), (other, "b"), (ANA, "a"), (ANA, "b")):
        engine.ask(context, PUBLIC, USER_TURN, reuse_key={"tools": tools})
    record(ledger, engine.events).close()
    engine.events.clear()
    engine.now += 1000
    engine.ask(ANA, PUBLIC, USER_TURN, reuse_key={"tools": "b"})
    restart = events.start(engine.now, contract=CacheContract("m", reuse_key={"weights": "w2"}))
    events.send(ledger, [restart, *engine.events], boot="00000000000000bb")
    with LedgerReader(ledger, EVERYONE) as reader:
        tables = [lineage(reader, f"r0000{number}").table("reuse_key_changes") for number in range(5)]
    assert [[tuple(row.values()) for row in table.rows] for table in tables] == [
        [],
        [("tools", "a", "b", "engine", "r00000")],
        [],
        [("tools", "a", "b", "conversation", "r00002")],
        [("weights", None, "w2", "conversation", "r00003")],
    ]
    assert "Reuse key: weights changed from none to w2" in run(ledger.home, "lineage", "r00004").stdout


@pytest.mark.parametrize("enforcing", [True, False])
def test_lineage_names_a_missing_id_and_the_verdict_goes_by_the_scope_used(ledger, enforcing):
    nearest = '[enforcement]\nmissing_id = "nearest"\n'
    engine = ModelledEngine(nearest, enforcing=enforcing)
    for api_key in "778":
        engine.ask(Context("alpha"), PUBLIC, USER_TURN, api_key=api_key)
    with record(ledger, engine.events, nearest) as reader:
        assert found(reader, "certainty", "request") == (
            [] if enforcing else [("out_of_scope", "detected", "violation", "r00002")]
        )
    said = run(ledger.home, "lineage", "r00001").stdout
    assert "scope api_key, owned by alpha: 100 reused" in said
    assert "The request has no user id, so the scope from here on is the same API key." in said
