from playwright.sync_api import expect

from dashboards.parts.tables import ROWS
from tests.support.command import answer
from tests.support.dashboard import rows


def test_the_what_if_page_agrees_with_the_command_and_charts_each_scenario(demo, page):
    sizes = ("--capacity-tokens", 20_000, "--capacity-tokens", 80_000)
    told = answer(demo.home, "what-if", "--requests", 500, *sizes)["scenarios"]
    assert len(told) > ROWS
    demo.open(page, "what-if?requests=500&capacities=20,000+80,000")
    assert [row["Cached tokens"] for row in rows(page, "Scenarios")] == [
        f"{row['cached_tokens']:,}" for row in told
    ]
    expect(page.locator(".mark-rect.role-mark path")).to_have_count(len(told) - 1)
