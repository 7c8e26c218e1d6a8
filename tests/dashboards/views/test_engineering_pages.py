"""The engineering pages, on the demo's data."""

from dashboards.components.tables import PAGE_ROWS
from tests.support.command import answer
from tests.support.pages import open_page, text_of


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
