"""The engineering pages, on the demo's data."""

from urllib.parse import parse_qs, urlsplit

import pytest

from dashboards.components.tables import PAGE_ROWS
from ledger.access import EVERYONE, Principal
from tests.support.command import answer
from tests.support.pages import open_page, text_of
from tests.support.plain_words import jargon_in


def test_the_graph_walks_from_a_recipient_to_its_writer_and_back(demo_ledger):
    request = answer(demo_ledger.home, "lineage", "lost-salt-2")["request"]
    page = open_page(demo_ledger, "lineage?request=lost-salt-2")
    page.follow(page.links(page.by_class("cl-before")[-1])[-1])
    assert "Request id: lost-salt-1" in page.text
    later = [link for node in page.by_class("cl-after") for link in page.links(node)]
    page.follow(next(link for link in later if request in link.href))
    assert "Request id: lost-salt-2" in page.text
    assert "This request has 2 violations of policy." in page.text


def test_the_busters_page_advises_a_reordering_and_marks_the_segment_in_an_example(demo_ledger):
    page = open_page(demo_ledger, "busters")
    assert page.rows("Volatile before stable")[0]["Reordering"].startswith("Move segment 2 ")
    [bar] = page.by_class("cl-bar")
    [marked] = [segment.get("title") for segment in bar if "keeps changing" in segment.get("title")]
    assert marked.startswith("Segment 2,")


def test_the_misses_page_agrees_with_the_command(demo_ledger):
    causes = answer(demo_ledger.home, "report", "misses")["causes"]
    page = open_page(demo_ledger, "misses")
    assert [row["Tokens"] for row in page.rows("By cause")] == [f"{row['tokens']:,}" for row in causes]


def test_the_engines_page_opens_on_the_route_that_drifted_and_shows_what_a_release_changed(demo_ledger):
    page = open_page(demo_ledger, "engines?show=contract")
    assert page.figures["drifted_replicas"] == "2"
    assert "The declared contract is not kept on " in page.texts("cl-lead")[0]
    drifted = [row["Field"] for row in page.rows("Fields") if row["Contract"] == "Drifted"]
    assert drifted == ["max_queued_requests"]
    page.choose("Route", "chat-riyadh")
    assert "demo-8b" in text_of(page.table("Fields"))
    page.open_tab("Compare releases")
    changes = {row["Field"]: (row["Before"], row["After"]) for row in page.rows("What changed")}
    assert changes["max_queued_requests"] == ("512", "none")
    assert page.query["show"] == "releases"


def test_what_if_waits_to_be_run_and_then_agrees_with_the_command(demo_ledger):
    sizes = ("--capacity-tokens", 20_000, "--capacity-tokens", 80_000)
    scenarios = answer(demo_ledger.home, "what-if", "--requests", 500, *sizes)["scenarios"]
    assert len(scenarios) > PAGE_ROWS
    page = open_page(demo_ledger, "what-if?requests=500&capacities=20,000+80,000")
    assert page.tables == []
    page.press("Run")
    assert page.query["run"] == "1"
    shown = [row["Cached tokens"] for row in page.rows("Scenarios")]
    assert shown == [f"{row['cached_tokens']:,}" for row in scenarios]


def test_the_divergence_page_lists_every_divergence_and_filters_them_by_layer(demo_ledger):
    found = answer(demo_ledger.home, "report", "divergence", "--page-size", "1000")["divergences"]
    layer = found[0]["layer"]
    page = open_page(demo_ledger, f"divergence?run=1&layer={layer}")
    assert f"and {len(found):,} of them" in page.texts("cl-lead")[0]
    shown = page.rows(f"Diverged in {layer}")
    assert len(shown) == min(PAGE_ROWS, sum(row["layer"] == layer for row in found))


def test_the_evicted_tokens_lead_to_each_eviction(demo_ledger):
    page = open_page(demo_ledger, "neighbours")
    page.follow(page.links(to="neighbours")[0])
    assert page.texts("cl-lead") == ["All the state that was evicted to make room."]
    assert len(page.rows(page.tables[0])) == PAGE_ROWS


def test_the_worst_project_comes_first_and_its_filter_follows_the_links(demo_ledger):
    page = open_page(demo_ledger, "misses")
    worst = page.rows("By project")[0]
    assert (worst["Hit rate"], worst["Largest avoidable cause"]) == ("16.9%", "Changed prefix")
    assert page.texts("cl-earlier")
    page.follow(page.links(page.by_class("cl-lead")[0])[0])
    assert page.figures["hit_rate"] == "16.9%"
    page.follow("See those requests")
    assert {row["Project"] for row in page.rows("Requests that missed")} == {worst["Project"]}
    page.follow("Find the cache-busters")
    assert (page.query["entity"], page.query["project"]) == ("falkenried", "support")
    assert [row["Stranded (tokens)"] for row in page.rows("Volatile before stable")] == ["1,413,288"]


def test_choosing_a_project_chooses_its_entity_and_another_entity_lets_it_go(demo_ledger):
    page = open_page(demo_ledger, "lineage")
    page.choose("Project", next(each for each in page.widget("Project").options if "Brévanne" in each))
    assert page.query["entity"] == "brevanne" and page.query["project"]
    assert len({(row["Entity"], row["Project"]) for row in page.rows("Newest requests")}) == 1
    page.open("lineage?entity=marsa&project=support")
    assert "project" not in page.query and page.rows("Newest requests")
    page.open("lineage?entity=marsa&project=nothing")
    assert "knows no project 'nothing' of marsa" in page.text


_ADVICE = {
    "busters": ("Volatile before stable", "Changing segments that no move helps", "Requests that missed"),
    "neighbours": ("Recomputed by project",),
    "what-if": ("Scenarios",),
    "misses": ("Releases, policy changes and flushes",),
}


@pytest.mark.parametrize("narrowed", ["", "entity=nakheel&", "entity=brevanne&project=hr-desk&"])
def test_no_advice_leads_to_an_empty_page(demo_ledger, narrowed):
    page, followed = open_page(demo_ledger, f"misses?{narrowed}"), set()
    for cause in {link.href for link in page.links(page.table("By cause"))}:
        page.open(cause)
        assert page.rows("Requests that missed")
        [row] = [each for each in page.html.iter("p") if "Back to every cause" in text_of(each)]
        for advice in page.links(row)[1:]:
            page.open(f"{advice.href}&requests=50" if "what-if" in advice.href else advice.href)
            assert set(page.tables) & set(_ADVICE[page.path]), advice
            assert parse_qs(narrowed).items() <= parse_qs(urlsplit(advice.href).query).items()
            followed.add(page.path)
    assert followed >= ({"busters"} if narrowed else set(_ADVICE))


def test_the_graph_shows_every_later_reuse_whatever_page_its_table_is_on(demo_ledger):
    page = open_page(demo_ledger, "lineage?request=pasted-key-2")
    page.follow(page.links(page.by_class("cl-before")[0])[0])
    totals = answer(demo_ledger.home, "lineage", page.query["request"], "--page-size", "100000")
    segments = sorted({row["writer_segment"] for row in totals["consumers"]})
    counts = [sum(row["writer_segment"] == each for row in totals["consumers"]) for each in segments]
    assert max(counts) > PAGE_ROWS
    drawn = [text for text in page.texts("cl-own") if "Reused later" in text]
    assert [text.split("Reused later ")[1].split()[0] for text in drawn] == [f"{each:,}" for each in counts]
    graph = page.texts("cl-graph")
    page.press("Next", table="consumers")
    assert page.texts("cl-graph") == graph and len(page.by_class("cl-after")) == len(segments)


@pytest.mark.parametrize("request_id", ["lost-salt-1", "lost-salt-2", "pasted-key-2", "unlabelled-2"])
def test_a_requests_lineage_is_in_an_officers_words(demo_ledger, request_id):
    page = open_page(demo_ledger, f"lineage?request={request_id}", Principal("ana", {"compliance": EVERYONE}))
    shown = [page.text.partition(" Definitions ")[0], *(each.label for each in page.app.expander)]
    assert jargon_in(" ".join(shown), "compliance") == []


def test_what_ifs_headline_answers_for_the_capacity_typed(demo_ledger):
    rows = answer(demo_ledger.home, "what-if", "--requests", 200, "--capacity-tokens", "20k")["scenarios"]
    [rate] = [
        row["hit_rate"] for row in rows if (row["sharing"], row["capacity_tokens"]) == ("segment", 20_000)
    ]
    page = open_page(demo_ledger, "what-if?requests=200&capacities=0.02M&run=1")
    [headline] = page.texts("cl-lead")
    assert headline.startswith("With 20,000 tokens of cache") and f"scope would hit {rate:.1%}" in headline
    page.fill("Capacities", "800.000")
    assert "could have a decimal point or a thousands separator" in page.text


def test_readiness_decides_again_for_engines_that_already_enforce_and_says_so(demo_ledger):
    page = open_page(demo_ledger, "readiness?entity=qanat")
    assert "already enforces the policy" in page.text and page.rows("By project")
