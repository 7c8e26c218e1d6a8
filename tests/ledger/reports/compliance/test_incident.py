"""Incident scope follows state through longer prefixes and other replicas, and says how sure it is."""

import pytest

from cacheledger.core.events import EngineStop, Exposure, HitSegment, PrivateFields
from cacheledger.core.keys import pseudonym
from ledger.access import Principal, Viewer
from ledger.analytics.reader import LedgerReader
from ledger.reports.compliance.incident import find_subject, incident_scope
from ledger.services.controls.subjects import PersonLookedUp
from tests.support.command import answer, run
from tests.support.events import POLICY, T0, hit, labels, send, start, store

OTHER = {"boot": "00000000000000bb", "replica": 1}
DOCUMENT = ("incident", "--document", "file", "--entity", "alpha")


def served(request, writer, segment, of, at=T0 + 10, consumer="beta", user="reader"):
    return Exposure(at, request, segment, 0, 50, of, consumer, writer, "alpha", segment, consumer_person=user)


@pytest.fixture(autouse=True)
def _story(ledger, home):
    ledger.apply_policy(POLICY, "p", "ana")
    key = home.keys("pseudonym")[-1]
    ana = pseudonym(key, "person", "alpha", "ana")
    system, tail = labels("system", person=ana), labels(person=ana)
    file = labels("document", "user", document=pseudonym(key, "document", "alpha", "file"), person=ana)

    def sent(request, parts, marks):
        private = PrivateFields(f"id-{request}", fingerprints=marks)
        return hit(request, segments=tuple(HitSegment(each, 50) for each in parts), private=private)

    send(
        ledger,
        [
            start(),
            sent("w", (system, file, tail), ("s", "f", "t")),
            *(store("w", 50, of=of, segment=n) for n, of in enumerate((system, file, tail))),
            served("before", "w", 0, system),
            served("direct", "w", 1, file),
            served("longer", "w", 2, tail),
            served("own", "w", 1, file, consumer="alpha", user=ana),
            served("unrelated", "x", 1, labels()),
            served("blind", None, 1, labels()),
            served("too-early", None, 1, labels(), at=T0 - 10),
            EngineStop(T0 + 20),
        ],
    )
    elsewhere = [
        start(),
        sent("twin", (labels("system"), labels("document")), ("s", "f")),
        served("twin-system", "twin", 0, labels("system")),
        served("copy", "twin", 1, labels("document")),
        served("lost-hit", "w2", 1, file),
        served("blind-elsewhere", None, 1, labels()),
    ]
    send(ledger, elsewhere, **OTHER)
    send(ledger, [EngineStop(T0 + 20)], first=len(elsewhere) + 3, **OTHER)


def routes(found):
    return {row["request"]: (row["evidence"], row["via"]) for row in found["entries"]}


def test_a_documents_scope_separates_confirmed_possible_and_unobserved_reuse(home):
    found = answer(home, *DOCUMENT)
    assert routes(found) == {
        "direct": ("confirmed", "direct"),
        "own": ("confirmed", "direct"),
        "lost-hit": ("confirmed", "direct"),
        "longer": ("confirmed", "longer_prefix"),
        "copy": ("possible", "same_content"),
        "blind": ("possible", "writer_unknown"),
    }
    assert (found["confirmed_requests"], found["possible_requests"]) == (4, 2)
    assert [(row["replica"], row["tokens"]) for row in found["places"]] == [(0, 100)]
    assert [(row["replica"], row["held"]) for row in found["unobserved"]] == [(1, False)]


def test_a_persons_scope_leaves_out_themselves_and_shared_prompts_and_the_look_up_is_recorded(ledger, home):
    found = answer(home, "incident", "--person", "ana", "--entity", "alpha", "--author", "dpo")
    assert routes(found).keys() == {"direct", "lost-hit", "longer", "copy", "blind"}
    assert [(each.author, each.act.purpose) for each in ledger.admin_actions(PersonLookedUp)] == [
        ("dpo", "incident scope")
    ]


def test_a_requests_scope_is_all_that_it_computed_and_the_copies_of_its_content(home):
    found = routes(answer(home, "incident", "--request", "id-w"))
    assert {name for name in found if found[name][0] == "confirmed"} == {"before", "direct", "longer", "own"}
    assert {name for name in found if found[name][0] == "possible"} == {"copy", "blind"}


def test_a_limited_viewer_learns_only_the_other_partys_entity(ledger):
    with LedgerReader(ledger, Viewer(frozenset({"alpha"}))) as reader:
        report = incident_scope(
            reader,
            find_subject(reader, Principal("al", {"compliance": reader.viewer}), "document", "file", "alpha"),
        )
    assert {row["consumer_person"] for row in report.table("served").rows if row["consumer"] == "beta"} == {
        None
    }


def test_an_unknown_or_incomplete_subject_is_never_reported_as_unaffected(home):
    assert "knows no such document" in run(home, "incident", "--document", "flie", "--entity", "alpha").stdout
    assert "no entity" in run(home, "incident", "--document", "file", "--entity", "alhpa", status=2).stderr
    assert "name the entity" in run(home, "incident", "--person", "ana", status=2).stderr
    assert "name one document" in run(home, *DOCUMENT, "--request", "w", status=2).stderr
