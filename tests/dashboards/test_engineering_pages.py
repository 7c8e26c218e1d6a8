from playwright.sync_api import expect

from tests.support.command import answer
from tests.support.dashboard import rows


def test_the_graph_walks_from_a_consumer_to_its_writer_and_back(demo, page):
    reuse = answer(demo.home, "lineage", "lost-salt-2")
    writer = reuse["sources"][-1]["writer"]
    demo.open(page, "lineage?request=lost-salt-2")
    graph = page.get_by_role("group", name="Graph")
    graph.locator(".cl-before").last.get_by_role("link").last.click()
    expect(page.get_by_text(f"Handle: {writer}")).to_be_visible(timeout=30_000)
    graph.locator(".cl-after").get_by_title(reuse["request"]).first.click()
    expect(page.get_by_text(f"Handle: {reuse['request']}")).to_be_visible(timeout=30_000)


def test_the_busters_page_advises_a_reordering(demo, page):
    demo.open(page, "busters")
    assert rows(page, "Volatile before stable")[0]["Reordering"].startswith("Move segment 2 ")
