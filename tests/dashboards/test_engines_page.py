from playwright.sync_api import expect

from tests.support.dashboard import figure, rows, table


def test_the_page_shows_what_a_release_changed_and_opens_on_the_route_that_drifted(demo, page):
    demo.open(page, "engines")
    expect(figure(page, "drifted_replicas")).to_have_text("2")
    changes = {row["Field"]: (row["Before"], row["After"]) for row in rows(page, "What changed")}
    assert changes["max_queued_requests"] == ("512", "none")
    drifted = [row["Field"] for row in rows(page, "Fields") if row["Contract"] == "Drifted"]
    assert drifted == ["max_queued_requests"]
    page.get_by_role("combobox", name="Route").click()
    page.get_by_role("option", name="chat-riyadh").click()
    expect(table(page, "Fields")).to_contain_text("demo-8b", timeout=30_000)
