"""The engineering pages on the demo's data, in a real browser."""

import re

from playwright.sync_api import expect

from dashboards.components.tables import PAGE_ROWS
from tests.support.command import answer
from tests.support.dashboard import choose, figure, follow, open_tab, press, rows, table


def test_the_graph_walks_from_a_consumer_to_its_writer_and_back(demo, page):
    reuse = answer(demo.home, "lineage", "lost-salt-2")
    demo.open(page, "lineage?request=lost-salt-2")
    graph = page.get_by_role("group", name="Graph")
    follow(page, graph.locator(".cl-before").last.get_by_role("link").last)
    expect(page.get_by_text("Request id: lost-salt-1")).to_be_visible()
    follow(page, graph.locator(".cl-after").get_by_title(reuse["request"]).first)
    expect(page.get_by_text("Request id: lost-salt-2")).to_be_visible()
    expect(page.get_by_text("This request has 2 violations of policy.")).to_be_visible()


def test_the_busters_page_advises_a_reordering_and_marks_the_segment_in_an_example(demo, page):
    demo.open(page, "busters")
    assert rows(page, "Volatile before stable")[0]["Reordering"].startswith("Move segment 2 ")
    expect(page.get_by_title(re.compile("keeps changing"))).to_have_attribute(
        "title", re.compile("^Segment 2,")
    )


def test_the_misses_page_agrees_with_the_command_and_marks_the_timeline(demo, page):
    told = answer(demo.home, "report", "misses")["causes"]
    demo.open(page, "misses")
    assert [row["Tokens"] for row in rows(page, "By cause")] == [f"{row['tokens']:,}" for row in told]
    expect(page.locator(".mark-rule.role-mark line").first).to_be_attached()
    expect(page.locator(".role-axis-label text").first).to_have_text(re.compile(r"^\d+ [A-Z][a-z]{2}$"))


def test_the_engines_page_opens_on_the_route_that_drifted_and_shows_what_a_release_changed(demo, page):
    demo.open(page, "engines?show=contract")
    expect(figure(page, "drifted_replicas")).to_have_text("2")
    drifted = [row["Field"] for row in rows(page, "Fields") if row["Contract"] == "Drifted"]
    assert drifted == ["max_queued_requests"]
    choose(page, "Route", "chat-riyadh")
    expect(table(page, "Fields")).to_contain_text("demo-8b")
    open_tab(page, "Compare releases")
    expect(table(page, "What changed")).to_be_visible()
    changes = {row["Field"]: (row["Before"], row["After"]) for row in rows(page, "What changed")}
    assert changes["max_queued_requests"] == ("512", "none")
    expect(page).to_have_url(re.compile("show=releases"))


def test_what_if_waits_to_be_run_then_agrees_with_the_command_and_charts_each_scenario(demo, page):
    sizes = ("--capacity-tokens", 20_000, "--capacity-tokens", 80_000)
    told = answer(demo.home, "what-if", "--requests", 500, *sizes)["scenarios"]
    assert len(told) > PAGE_ROWS
    demo.open(page, "what-if?requests=500&capacities=20,000+80,000")
    expect(table(page, "Scenarios")).to_have_count(0)
    press(page, "Run")
    expect(page).to_have_url(re.compile("run=1"))
    shown = [row["Cached tokens"] for row in rows(page, "Scenarios")]
    assert shown == [f"{row['cached_tokens']:,}" for row in told]
    expect(page.locator(".mark-rect.role-mark path")).to_have_count(len(told) - 1)
