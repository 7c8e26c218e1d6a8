"""Each page on the demo's data, in a real browser."""

import csv
import re
from decimal import Decimal

import pytest
from playwright.sync_api import expect

from dashboards import views
from tests.support.command import answer
from tests.support.dashboard import figure, rows, table

PATHS = [view.path if group else "" for group, members in views.grouped().items() for view in members]
CLIPPED = """() => [...document.querySelectorAll('.cl *, .stPageLink span, .stMultiSelect span')]
    .filter(each => each.clientWidth > 1 && each.scrollWidth > each.clientWidth + 1)
    .map(each => each.textContent.slice(0, 80))"""


@pytest.mark.parametrize(
    "path", [*PATHS, "?entity=falkenried", "lineage?request=lost-salt-2", "audit?log=admin&entry=0"]
)
def test_every_page_states_its_coverage_clips_nothing_and_needs_no_other_host(demo, page, path):
    outside = []
    page.route(lambda url: not url.startswith(demo.url), lambda route: outside.append(route.request.url))
    demo.open(page, path)
    expect(page.get_by_text(re.compile("Coverage (in)?complete"))).to_be_visible()
    expect(page.get_by_text("Includes generated data")).to_be_visible()
    assert page.get_by_test_id("stException").count() == 0
    assert page.evaluate(CLIPPED) == []
    assert outside == []


def test_a_finding_leads_to_its_request_its_writer_and_back_and_to_its_proof(demo, page):
    demo.open(page, "findings?entity=falkenried")
    finding = table(page, "Each finding").get_by_role("row").filter(has_text="Reused across entities")
    finding.get_by_role("link").first.click()
    expect(page.get_by_text("Request id: lost-salt-2")).to_be_visible()
    expect(page.locator(".cl-legend")).to_have_text("Reused from cache: 3,712 tokensComputed: 40 tokens")
    assert rows(page, "Reused from")[-1]["Writer"] == "Société Brévanne Énergie SAS"
    table(page, "Reused from").get_by_role("row").last.get_by_role("link").first.click()
    expect(page.get_by_text("Request id: lost-salt-1")).to_be_visible()
    table(page, "Reused later by").get_by_role("row").filter(has_text="Falkenried").get_by_role(
        "link"
    ).first.click()
    expect(page.get_by_text("Request id: lost-salt-2")).to_be_visible()
    page.get_by_role("link", name="Verify this entry").click()
    expect(page.get_by_text(re.compile(r"Entry \d+ is verified"))).to_be_visible()


def test_lineage_explains_what_an_engine_kept_from_the_cache_and_what_it_refused(demo, page):
    demo.open(page, "lineage?request=pasted-key-2")
    assert [row["Explanation"] for row in rows(page, "Decision")] == [
        "Kept for everyone.",
        "Not reused or stored from here on: the segment looks like a credential (Private Key).",
    ]
    entries = answer(demo.home, "report", "findings", "--page-size", "1000")["entries"]
    refused = next(row["request"] for row in entries if row["code"] == "residency_refused")
    demo.open(page, f"lineage?request={refused}")
    assert [row["Outcome"] for row in rows(page, "Findings")] == ["Prevented"]


def test_filters_live_in_the_url_and_follow_from_page_to_page(demo, page):
    demo.open(page)
    page.get_by_role("combobox", name="Entities").click()
    page.get_by_role("option", name="Falkenried Maschinenbau GmbH").click()
    expect(page).to_have_url(re.compile("entity=falkenried"))
    page.keyboard.press("Escape")
    expect(table(page, "By entity").get_by_role("row")).to_have_count(2)
    page.get_by_test_id("stSidebar").get_by_role("link", name="Exposures").click()
    expect(page).to_have_url(re.compile(r"/exposures\?entity=falkenried"))
    page.reload()
    shown = rows(page, "By owner and consumer")
    assert shown and all("Falkenried" in row["Owner"] + row["Consumer"] for row in shown)


def test_a_download_holds_every_row_and_not_only_the_page(demo, page):
    demo.open(page, "findings?zone=Asia/Tokyo")
    total = sum(int(figure(page, key).inner_text()) for key in ("violations", "unknowns", "prevented"))
    assert "Time (Asia/Tokyo)" in rows(page, "Each finding")[0]
    findings = page.locator(".st-key-table-findings")
    findings.get_by_role("button", name="Next").click()
    expect(findings).to_contain_text(f"Rows 16 to 30 of {total}")
    expect(page).to_have_url(re.compile("findings_page=2"))
    with page.expect_download() as download:
        findings.get_by_role("button", name="Download CSV").click()
    with download.value.path().open(encoding="utf-8-sig") as file:
        assert len(list(csv.DictReader(file))) == total


def test_the_page_and_the_command_agree_on_budgets_to_the_minor_unit(demo, page):
    demo.open(page, "budgets")
    told = [(row["name"], row["spent"]) for row in answer(demo.home, "budgets", "status")["budgets"]]
    shown = [(row["For"], row["Spent"].replace(",", "")) for row in rows(page, "Budgets for")]
    assert shown == told[: len(shown)] and any(Decimal(spent) for _, spent in shown)
    expect(page.get_by_text("At an even pace")).to_be_visible()


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("findings?zone=Mars/Olympus", "is not a time zone"),
        ("budgets?month=soon", "is not a month"),
        ("exposures?period=days&from=2026-02-30", "is not a date"),
        ("lineage?request=nobody", "No finished request has the id"),
        ("audit?entry=99999999", "has no entry 99999999"),
    ],
)
def test_a_bad_link_gets_a_plain_message(demo, page, path, message):
    page.goto(f"{demo.url}/{path}")
    expect(page.get_by_role("status").filter(has_text=message)).to_be_visible()
