"""A compliance officer's main task, by links alone."""

import re

from playwright.sync_api import expect

from tests.support.command import answer
from tests.support.dashboard import download, figure, follow, rows, settle, table


def test_an_officer_goes_from_the_overview_to_a_case_its_request_its_proof_and_a_pack(
    demo, page, home, tmp_path
):
    demo.open(page)
    follow(page, page.get_by_test_id("stMain").locator("a[href^='./cases']").first)
    crossing = (
        table(page, "Cases").get_by_role("row").filter(has_text="Brévanne").filter(has_text="Falkenried")
    )
    follow(page, crossing.get_by_role("link"))
    expect(page.get_by_role("heading", name="Cached state served someone it must not")).to_be_visible()
    case = page.url

    finding = table(page, "Its findings").get_by_role("row").filter(has_text="Reused across entities")
    follow(page, finding.get_by_role("link").first)
    expect(page.get_by_text("lost-salt-2").first).to_be_visible()
    follow(page, "Verify this entry")
    expect(page.get_by_text(re.compile(r"Entry \d+ is verified"))).to_be_visible()
    assert "Falkenried" in rows(page, re.compile(r"^Entry \d+"))[0]["What happened"]

    page.goto(case)
    settle(page)
    follow(page, "Evidence pack of Société Brévanne")
    _, verify, name, *key = page.locator("pre").inner_text().split()
    assert name == "brevanne.pack"
    (tmp_path / name).write_bytes(download(page, "Download the pack"))
    found = answer(home, verify, tmp_path / name, *key)
    assert f"{found['entries']:,}" == figure(page, "entries").inner_text()
