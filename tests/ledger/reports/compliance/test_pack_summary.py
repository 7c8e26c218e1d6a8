"""What is said of a pack before it is made agrees with the pack itself, read here line by line."""

import gzip
import io
import json
from collections import defaultdict

import msgspec.inspect as shapes
import pytest
from msgspec.structs import replace

from cacheledger.core.errors import Forbidden
from cacheledger.core.events import (
    DecisionEvent,
    Eviction,
    Exposure,
    Hit,
    HitSegment,
    Reuse,
    SegmentRestriction,
    Store,
    UnstoredTokens,
)
from cacheledger.core.keys import pseudonym
from cacheledger.core.policy.verdicts import Verdict
from cacheledger.core.times import Period
from cacheledger.home import Home
from ledger.access import SYSTEM, Principal, Viewer
from ledger.analytics.reader import Filters
from ledger.ledger import Ledger
from ledger.reports.catalogue.runner import run_report
from ledger.services.evidence.packs import write_pack
from tests.support.command import answer, run
from tests.support.events import POLICY, T0, eviction, exposure, hit, labels, send, start, store
from tests.support.packs import DAY, pack_lines
from tests.support.pages import open_page

GROUP = POLICY.replace(
    "[engines]",
    """delta = { name = "Delta", jurisdiction = "ae" }
epsilon = { name = "Fifth Bank", jurisdiction = "ae" }
zeta = { name = "Zeta", jurisdiction = "ae" }

[[sharing]]
id = "joint-venture"
from = "delta"
to = "alpha"
sensitivities = ["internal"]

[[transfers]]
id = "clauses"
from = "ae"
to = "de"
sensitivities = ["internal"]
basis = "Signed for the sale of\\nFIFTH bank"

[engines]""",
)
OFFICER = Principal("ana", {"compliance": Viewer(frozenset({"alpha"}))})
COUNTS = ("entries", "requests", "people", "documents", "first_at", "last_at")
TITLE = "What it discloses about other entities"


@pytest.fixture(scope="module")
def group(tmp_path_factory):
    """Alpha's entries name beta and gamma in every way that an entry can."""
    with Ledger(Home(tmp_path_factory.mktemp("disclosures") / "home")) as ledger:
        ledger.apply_policy(GROUP, "policy", "officer")
        key = ledger.home.key("pseudonym")
        ann = pseudonym(key, "person", "alpha", "ann")
        bob, bea, ben = (pseudonym(key, "person", "beta", name) for name in ("bob", "bea", "ben"))
        memo = pseudonym(key, "document", "beta", "memo")

        def theirs(**more):
            return labels("document", owner="beta", subjects=(bea, ben), document=memo, **more)

        def decision(entity, **parts):
            return DecisionEvent(T0, "d", entity, "uncached", **parts)

        template = labels("template", "public", "public", "gamma")
        restricted = (SegmentRestriction(0, "widening"), SegmentRestriction(1, "credential", owner="beta"))
        unstored = (UnstoredTokens("beta", "internal", 5), UnstoredTokens("gamma", "internal", 5))
        events = [
            start(T0 - DAY),
            store("b1", at=T0 - DAY, of=labels(person=bob), writer_entity="beta"),
            store("a1", of=labels(person=ann), writer_entity="alpha"),
            eviction("b1", of=labels(person=bob), displaced_by="gamma"),
            eviction("a1", at=T0 + 5000, of=labels(person=ann), displaced_by="gamma"),
            eviction("a1", displaced_by="alpha"),
            eviction("lost"),
            exposure("b2", "beta", "a1", of=labels(person=ann), consumer_person=bob),
            exposure("b3", "beta", "a1", consumer_person=bea),
            exposure("u1", None, "a1"),
            exposure("a2", "alpha", "b4", of=theirs(person=bob), consumer_person=ann),
            exposure("a3", "alpha", None, of=replace(theirs(), owner=None)),
            Reuse(T0, "a4", 0, 0, 12, template, "alpha", "g1", "gamma"),
            hit("a5", person=ann, segments=(HitSegment(theirs(person=ann), 50), HitSegment(theirs(), 50))),
            hit("a6", decode_only=True),
            decision("alpha", restrictions=restricted),
            decision("alpha", unstored=unstored),
            # None of these is alpha's.
            decision("zeta", unstored=(UnstoredTokens("alpha", "internal", 5),)),
            Reuse(T0, "z1", 0, 0, 12, replace(template, owner="alpha"), "zeta", "a1", "alpha"),
            exposure("z2", "zeta", "a7", of=theirs(), writer_entity="alpha"),
            eviction("b4", of=theirs(), displaced_by="zeta"),
        ]
        send(ledger, events)
        yield ledger


def summary(ledger, entity="alpha", period=Period(), principal=SYSTEM, **more):  # noqa: B008
    return run_report(ledger, principal, "pack-summary", filters=Filters(period), entity=entity, **more)


def stated(report):
    return {
        (row["entity"], row["kind"]): tuple(row[key] for key in COUNTS)
        for row in report.table("disclosures").rows
    }


def packed(ledger, entity, period, principal=SYSTEM):
    """The events and the policy extracts of the real pack."""
    write_pack(ledger, principal, entity, period, file := io.BytesIO())
    lines = gzip.decompress(file.getvalue()).splitlines()
    events = [json.loads(line.split(b" ", 2)[2])["event"] for line in lines if line.startswith(b"entry ")]
    return events, [json.loads(line[7:])["rules"] for line in lines if line.startswith(b"policy ")]


def mentions(event, writers):
    """Each party to an event, as (entity, kind, request, people, document)."""
    if event["kind"] == "exposure":
        yield event["consumer"], "recipient", event["request"], [event.get("consumer_person")], None
    if writer := event.get("writer"):
        entity = writers.get(writer) if event["kind"] == "eviction" else event.get("writer_entity")
        yield entity, "writer", writer, [event["labels"].get("person")], None
    for each in (part["labels"] for part in (event, *event.get("segments", ())) if "labels" in part):
        if each.keys() & {"owner", "subjects", "document"}:
            yield each.get("owner"), "owner", None, each.get("subjects", []), each.get("document")
    for part in (*event.get("restrictions", ()), *event.get("unstored", ())):
        if part.get("owner"):
            yield part["owner"], "decision", None, [], None
    if "displaced_by" in event:
        yield event["displaced_by"], "displaced_by", None, [], None


def assert_agrees(ledger, entity, period, principal=SYSTEM):
    report = summary(ledger, entity, period, principal)
    events, extracts = packed(ledger, entity, period, principal)
    ever = events if period == Period() else packed(ledger, entity, Period())[0]
    writers = {each["writer"]: each.get("writer_entity") for each in ever if each["kind"] == "store"}
    seen = defaultdict(lambda: [set() for _ in range(5)])
    for number, event in enumerate(events):
        for party, kind, request, people, document in mentions(event, writers):
            values = [number], [request], people, [document], [event["at"]]
            for found, more in zip(seen[party, kind], values, strict=True):
                found.update({*more} - {None, "erased"})
    held = {key: (*map(len, sets), min(times), max(times)) for key, (*sets, times) in seen.items()}
    for rules in extracts:
        named = [(name, "jurisdiction") for name in rules["entities"]]
        named += [(each[side], "sharing") for each in rules["sharing"] for side in ("from", "to")]
        held |= dict.fromkeys(named, (0, 0, 0, 0, None, None))
    said = stated(report)
    assert report.value("entries") == len(events)
    assert {key: each for key, each in said.items() if key[1] != "policy_text"} == {
        key: each for key, each in held.items() if key[0] != entity
    }
    # Whatever the field, an entity that the statement leaves out is nowhere in the pack.
    text = json.dumps([events, extracts]).lower()
    unnamed = ledger.policies().versions[-1].policy.entities.keys() - {entity, *(name for name, _ in said)}
    assert [name for name in unnamed if name in text] == []
    return said


def test_every_way_in_which_a_pack_names_another_entity_is_stated(group):
    in_policy = (0, 0, 0, 0, None, None)
    assert assert_agrees(group, "alpha", Period()) == {
        ("beta", "recipient"): (2, 2, 2, 0, T0, T0),
        ("beta", "writer"): (3, 2, 1, 0, T0 - DAY, T0 + 1000),
        ("beta", "owner"): (2, 0, 2, 1, T0, T0),
        ("beta", "decision"): (2, 0, 0, 0, T0, T0),
        ("beta", "jurisdiction"): in_policy,
        ("gamma", "writer"): (1, 1, 0, 0, T0, T0),
        ("gamma", "owner"): (1, 0, 0, 0, T0, T0),
        ("gamma", "decision"): (1, 0, 0, 0, T0, T0),
        ("gamma", "displaced_by"): (2, 0, 0, 0, T0 + 1000, T0 + 5000),
        ("delta", "sharing"): in_policy,
        ("epsilon", "policy_text"): in_policy,
        (None, "recipient"): (1, 1, 0, 0, T0, T0),
        (None, "writer"): (1, 1, 0, 0, T0 + 1000, T0 + 1000),
        (None, "owner"): (1, 0, 2, 1, T0, T0),
    }
    report = summary(group)
    assert report.value("other_entities") == 4 and "A row with no entity" in " ".join(report.notes)


def test_an_eviction_shows_anothers_user_even_when_the_store_is_before_the_period(group):
    said = assert_agrees(group, "alpha", Period(T0 + 1, T0 + 5000))
    assert said["beta", "writer"][:3] == (1, 1, 1) and said["gamma", "displaced_by"][0] == 1


def test_an_officer_of_one_entity_is_told_of_the_handles_that_their_pages_hide(group):
    assert assert_agrees(group, "alpha", Period(), OFFICER) == stated(summary(group))
    for arguments in ({"entity": "beta"}, {"whole_policies": True}):
        with pytest.raises(Forbidden):
            summary(group, principal=OFFICER, **arguments)


def test_the_statement_agrees_with_the_demos_packs(demo_ledger):
    assert assert_agrees(demo_ledger, "falkenried", Period())["brevanne", "displaced_by"][0] == 703
    assert assert_agrees(demo_ledger, "brevanne", Period())["falkenried", "recipient"][0] == 1


def test_the_command_says_it_first_and_the_report_says_it_without_a_pack(group, tmp_path):
    asked, file = ("--entity", "alpha", "--whole-policies"), tmp_path / "pack"
    before = answer(group.home, "report", "pack-summary", *asked)["disclosures"]
    whole = {row["entity"] for row in before if row["kind"] == "whole_policy"}
    assert whole == {"beta", "gamma", "delta", "epsilon", "zeta"}
    assert answer(group.home, "pack", *asked, "--out", file)["disclosures"] == before
    assert b"Zeta" in b"".join(pack_lines(file))
    said, wrote = run(group.home, "pack", "--entity", "alpha", "--out", file).stdout.split("Wrote ")
    assert "gamma Pushed this entity's data out of a cache 2 " in " ".join(said.split())
    assert "zeta" not in said and wrote.startswith("16 entries")


def test_the_page_says_it_above_the_download(group):
    page = open_page(group, "evidence?of=alpha", OFFICER)
    rows = [[*row.values()][:3] for row in page.rows(TITLE)]
    assert ["Gamma", "Pushed this entity's data out of a cache", "2"] in rows
    assert page.source.index("when and where it was busy") < page.source.index("Download the pack")
    page.open("evidence?of=alpha&period=days&until=2026-03-01")
    assert "No entry or policy extract in this pack names another entity" in page.text


def text_fields(shape, name=""):
    """The fields that can hold any text, as opposed to a number or one of some fixed words."""
    if isinstance(shape, shapes.StructType):
        return {each for field in shape.fields for each in text_fields(field.type, field.encode_name)}
    if isinstance(shape, shapes.StrType | shapes.BytesType | shapes.AnyType):
        return {name}
    inner = [getattr(shape, key, None) for key in ("item_type", "key_type", "value_type")]
    return {
        each for part in (*inner, *getattr(shape, "types", ())) if part for each in text_fields(part, name)
    }


def test_a_new_field_of_a_packed_entry_must_be_considered_for_the_statement():
    stated_fields = """consumer consumer_person consumer_place request writer writer_entity person owner
    owner_place place subjects document fingerprint sealed displaced_by rule sharing permission source
    target"""
    never_anothers = """entity project agent population api_key model endpoint reuse_key detail engine_place
    fields provider region service_tier cache_writes currency input output cache_read cache_write other
    without_cache account export"""
    found = set()
    for kind in (Hit, Reuse, Exposure, Store, Eviction, DecisionEvent, Verdict):
        # A hit's private fields are stored only as `sealed`.
        fields = [each for each in shapes.type_info(kind).fields if each.name != "private"]
        found.update(*(text_fields(each.type, each.encode_name) for each in fields))
    assert found == {*stated_fields.split(), *never_anothers.split()}
