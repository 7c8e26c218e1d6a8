from playwright.sync_api import expect

from tests.support.command import answer
from tests.support.dashboard import figure, rows


def test_the_spend_page_agrees_with_the_command_and_leads_to_requests(demo, page):
    told = answer(demo.home, "report", "spend", "--by", "scope")
    demo.open(page, "spend?by=scope")
    expect(figure(page, "cost")).to_have_text(f"{told['cost']} USD")
    shown = [(row["For"], row["Cost"]) for row in rows(page, "Spend by scope")]
    assert shown == [(row["name"], row["cost"]) for row in told["spend"]]
    demo.open(page, "spend?by=request")
    assert len(rows(page, "Cost by request")) == 15


def test_the_value_page_agrees_with_the_command_and_calculates(demo, page):
    told = answer(demo.home, "report", "value")
    demo.open(page, "value")
    expect(figure(page, "estimated_net_benefit")).to_have_text(f"{told['estimated_net_benefit']} USD")
    expect(figure(page, "total_bytes")).to_have_text("41.94 GB")
    page.get_by_label("Requests at once").fill("10")
    page.keyboard.press("Enter")
    expect(figure(page, "total_bytes")).to_have_text("419.4 GB")
