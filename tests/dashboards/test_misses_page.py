import re

from playwright.sync_api import expect

from tests.support.command import answer
from tests.support.dashboard import rows


def test_the_misses_page_agrees_with_the_command_and_marks_the_timeline(demo, page):
    told = answer(demo.home, "report", "misses")
    demo.open(page, "misses")
    assert [row["Tokens"] for row in rows(page, "By cause")] == [
        f"{row['tokens']:,}" for row in told["causes"]
    ]
    expect(page.locator(".mark-rule.role-mark line").first).to_be_attached()
    label = page.locator(".role-axis-label text").first
    expect(label).to_have_text(re.compile(r"^\d+ [A-Z][a-z]{2}$"))
