"""Cache-busters and divergence, which both compare prompts by their fingerprints."""

import pytest

from cacheledger.core.events import HitSegment, PrivateFields
from cacheledger_app.demo.incidents import BUSTER
from ledger.access import EVERYONE, Viewer
from ledger.analytics.reader import LedgerReader
from ledger.reports.engineering import prompts
from ledger.reports.engineering.cache_busters import cache_busters
from ledger.reports.engineering.divergence import divergence
from ledger.reports.engineering.lineage import lineage
from ledger.reports.engineering.misses import misses
from tests.support.command import answer as command_answer
from tests.support.events import T0, hit, labels, send, start

TYPES = {"s": "system", "d": "document", "u": "user", "t": "template", "o": "output"}


def asked(number, text, answer="a", entity="alpha", **more):
    """Each word is a segment with ten tokens per letter. Its first letter is its type; `@2` a version."""
    words = text.split()
    documents = [word.partition("@")[0] if word[0] == "d" else None for word in words]
    segments = tuple(
        HitSegment(labels(TYPES[word[0]], owner=entity, document=document), 10 * len(word))
        for word, document in zip(words, documents, strict=True)
    )
    versions = tuple(word.partition("@")[2] or None for word in words)
    private = PrivateFields(f"id{number}", fingerprints=tuple(words), versions=versions, answer=answer)
    tokens = sum(segment.tokens for segment in segments)
    return hit(f"r{number}", entity, tokens, at=T0 + number, segments=segments, private=private, **more)


def report(ledger, function, *hits, viewer=EVERYONE):
    send(ledger, [start(), *hits])
    with LedgerReader(ledger, viewer) as reader:
        return function(reader)


def test_a_timestamp_before_stable_text_is_ranked_by_what_moving_it_saves(ledger):
    found = report(ledger, cache_busters, *(asked(n, f"s-top s{n} s-handbook u{n}") for n in range(5)))
    [row] = found.table("busters").rows
    assert (row["segment"], row["last_segment"], row["versions"]) == (1, 1, 5)
    assert (row["stranded_tokens"], row["saved_tokens"]) == (400, 400)


def test_two_volatile_segments_must_move_together(ledger):
    found = report(ledger, cache_busters, *(asked(n, f"s{n} s-{n} s-handbook u{n}") for n in range(5)))
    [row] = found.table("busters").rows
    assert (row["segment"], row["last_segment"], row["saved_tokens"]) == (0, 1, 400)


def test_a_well_ordered_prompt_has_no_buster(ledger):
    found = report(ledger, cache_busters, *(asked(n, f"s-handbook s{n} u{n} t-end") for n in range(5)))
    assert (found.table("busters").rows, found.value("compared_requests")) == ([], 5)


def test_no_saving_counts_on_sharing_between_entities(ledger):
    hits = (asked(n, f"s{n} s-handbook u{n}", entity=f"e{n}") for n in range(5))
    assert report(ledger, cache_busters, *hits).value("saved_tokens") == 0


def test_the_demos_planted_buster_ranks_first(demo_ledger):
    with LedgerReader(demo_ledger, EVERYONE) as reader:
        row = cache_busters(reader).table("busters").rows[0]
    assert (row["entity"], row["project"], row["segment"]) == BUSTER[:3]
    assert row["versions"] == row["requests"]
    assert row["saved_tokens"] >= (row["requests"] - 4) * BUSTER.stable_tokens  # It ran on four boots.


def test_a_buster_strands_what_the_engines_missed_since_no_replica_has_anothers_cache(demo_ledger):
    with LedgerReader(demo_ledger, EVERYONE) as reader:
        row = cache_busters(reader, project="support").table("busters").rows[0]
        missed = misses(reader, project="support").table("details").rows[0]
    assert (missed["cause"], missed["changed"]) == ("changed_prefix", row["segment"])
    assert row["stranded_tokens"] == row["saved_tokens"] == missed["tokens"] == 1_413_288


@pytest.mark.parametrize(
    ("text", "more", "expected"),
    [
        ("s1 d1@1 d3@1 uq", {}, ("retrieval", "documents", 2)),
        ("s2 d1@2 d2@1 uq", {}, ("retrieval", "versions", 0)),
        ("s1 d2@1 d1@1 uq", {}, ("assembly", "order", 1)),
        ("s2 d1@1 d2@1 uq", {}, ("assembly", "template", 0)),
        ("t1 s1 d1@1 d2@1 uq", {}, ("assembly", "template", 0)),
        ("s1 d1@1 d2@1 u0 t1 o0 uq", {}, ("assembly", "history", 3)),
        ("s1 d1@1 d2@1 uq", {"answer": "b"}, ("decoding", "sampling", None)),
        ("s1 d1@1 d2@1 uq", {"answer": "b", "model": "n"}, ("decoding", "model", None)),
        ("s1 d1@1 d2@1 uq", {}, None),
        ("s1 d1@1 d2@1 uq", {"answer": "b", "status": "aborted"}, None),
        ("s1 d1@1 d2@1 uq o1", {"answer": "b"}, None),
        ("s1 d3@1 u-other", {}, None),
        ("s1 d3@1 uq", {"entity": "beta"}, None),
    ],
)
def test_the_first_layer_that_differs_is_named(ledger, text, more, expected):
    rows = report(ledger, divergence, asked(1, "s1 d1@1 d2@1 uq"), asked(2, text, **more)).tables[0].rows
    assert [(row["layer"], row["difference"], row["segment"]) for row in rows] == [expected] * bool(expected)


def test_a_limited_viewer_compares_only_its_own_requests(ledger):
    hits = (asked(n, f"s{n} uq", entity="beta" if n else "alpha") for n in range(3))
    found = report(ledger, divergence, *hits, viewer=Viewer(frozenset({"alpha"})))
    assert (found.value("compared_requests"), found.tables[0].rows) == (1, [])


def test_past_the_limit_the_newest_are_compared_and_the_report_says_so(ledger, monkeypatch):
    monkeypatch.setattr(prompts, "MAX_SEGMENTS", 5)
    found = report(ledger, divergence, *(asked(n, f"s{n} uq") for n in range(4)))
    assert [(row["earlier_request"], row["request"]) for row in found.tables[0].rows] == [("r2", "r3")]
    assert "2 of the period's 4 requests" in found.notes[-1]


def test_the_command_pages_divergences_and_counts_them_all(ledger):
    send(ledger, [start(), *(asked(n, f"s{n} uq") for n in range(4))])
    found = command_answer(ledger.home, "report", "divergence", "--page", 2, "--page-size", 2)
    assert (found["assembly"], [row["request"] for row in found["divergences"]]) == (3, ["r1"])


def test_a_receipt_lists_each_source_with_its_version(ledger):
    rows = report(ledger, lambda reader: lineage(reader, "id1"), asked(1, "s1 d1@7 uq")).table("receipt").rows
    assert [(bool(row["document"]), row["version"], row["fingerprint"]) for row in rows] == [
        (False, None, "s1"),
        (True, "7", "d1@7"),
        (False, None, "uq"),
    ]


@pytest.mark.parametrize("project", ["hr-desk", "manuals", "customs-search"])
def test_each_changing_segment_has_the_same_figure_on_why_it_missed(demo_ledger, project):
    with LedgerReader(demo_ledger, EVERYONE) as reader:
        rows = [row for table in cache_busters(reader, project=project).tables for row in table.rows]
        missed = misses(reader, project=project).table("details").rows
    assert rows and {row["segment"]: row["stranded_tokens"] for row in rows} == {
        row["changed"]: row["tokens"] for row in missed if row["cause"] == "changed_prefix"
    }
