"""Each page on the demo's data, in a real browser."""

import csv
import io
import re
from decimal import Decimal

import pytest
from playwright.sync_api import expect

from dashboards import views
from ledger.analytics.residency import RESIDENCY_CODE
from tests.support.command import answer
from tests.support.dashboard import choose, download, follow, press, rows, settle, table

CLIPPED = """() => {
    const all = selector => [...document.querySelectorAll(selector)];
    const edge = document.querySelector('[data-testid=stMain]').getBoundingClientRect().right;
    const labels = '.cl *, .stPageLink span, .stMultiSelect span, .stSelectbox input, label p, button p';
    const outside = (inner, outer) =>
        inner.width && (inner.left < outer.left - 1 || inner.right > outer.right + 1);
    return [
        ...all(labels).filter(each => each.clientWidth > 1 && each.scrollWidth > each.clientWidth + 1),
        ...all('.stElementContainer').filter(each => each.getBoundingClientRect().right > edge),
        ...all('.stVegaLiteChart text').filter(each => each.textContent.endsWith('…') || (
            each.getAttribute('opacity') !== '0'
            && outside(each.getBoundingClientRect(), each.closest('svg').getBoundingClientRect()))),
    ].map(each => (each.value || each.textContent).slice(0, 80));
}"""


def test_every_page_states_its_coverage_clips_nothing_and_needs_no_other_host(demo, page):
    faults = []

    def check():
        text = page.get_by_test_id("stMain").inner_text()
        unsaid = [
            words
            for words in ("Coverage (in)?complete", "Includes generated data")
            if not re.search(words, text)
        ]
        tables, downloads = (
            page.locator(selector).count() for selector in (".cl table", "[class*=st-key-download-]")
        )
        faults.extend(f"{page.url} lacks: {words}" for words in unsaid)
        faults.extend(f"{page.url} clips: {label}" for label in page.evaluate(CLIPPED))
        faults.extend([f"{page.url} has a table with no download"] * (downloads < tables))

    def refuse(route):
        faults.append(f"{page.url} asked for {route.request.url}")
        route.abort()

    page.route(lambda url: not url.startswith(demo.url), refuse)
    page.on("pageerror", lambda error: faults.append(f"{page.url} raised {error}"))
    for path in ("lineage?request=lost-salt-2", "audit?log=admin&entry=0", "?entity=falkenried"):
        demo.open(page, path)
        check()
    demo.open(page)
    for view in (view for members in views.views_by_group().values() for view in members):
        follow(page, page.get_by_test_id("stSidebar").get_by_role("link", name=view.title, exact=True))
        expect(page.get_by_role("heading", level=1)).to_have_text(view.title)
        check()
    assert faults == []


def test_a_finding_leads_to_its_request_its_writer_and_back_and_to_its_proof(demo, page):
    demo.open(page, "findings?entity=falkenried")
    finding = table(page, "Each finding").get_by_role("row").filter(has_text="Reused across entities")
    follow(page, finding.locator("a[href*=lineage]").first)
    expect(page.get_by_text("Request id: lost-salt-2")).to_be_visible()
    expect(page.locator(".cl-legend")).to_have_text("Reused from cache: 3,712 tokensComputed: 40 tokens")
    assert rows(page, "Reused from")[-1]["Writer"] == "Société Brévanne Énergie SAS"
    follow(page, table(page, "Reused from").get_by_role("row").last.locator("a[href*=lineage]").first)
    expect(page.get_by_text("Request id: lost-salt-1")).to_be_visible()
    later = table(page, "Reused later by").get_by_role("row").filter(has_text="Falkenried")
    follow(page, later.locator("a[href*=lineage]").first)
    expect(page.get_by_text("Request id: lost-salt-2")).to_be_visible()
    follow(page, "Verify this entry")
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
    choose(page, "Entities", "Falkenried Maschinenbau GmbH")
    expect(page).to_have_url(re.compile("entity=falkenried"))
    expect(table(page, "By entity").get_by_role("row")).to_have_count(2)
    follow(page, page.get_by_test_id("stSidebar").get_by_role("link", name="Exposures"))
    expect(page).to_have_url(re.compile(r"/exposures\?entity=falkenried"))
    page.reload()
    settle(page)
    shown = rows(page, "Each exposure")
    assert shown and all("Falkenried" in row["Owner"] + row["Consumer"] for row in shown)


def test_a_download_holds_every_row_and_not_only_the_page(demo, page):
    demo.open(page, "findings?zone=Asia/Tokyo")
    groups = answer(demo.home, "report", "findings")["groups"]
    total = sum(each["findings"] for each in groups if each["code"] != RESIDENCY_CODE)
    assert "Time (Asia/Tokyo)" in rows(page, "Each finding")[0]
    findings = page.locator(".st-key-table-findings")
    press(page, "Next", findings)
    expect(findings).to_contain_text(f"Rows 16 to 30 of {total}")
    expect(page).to_have_url(re.compile("findings_page=2"))
    text = download(page, "Download CSV", findings).decode("utf-8-sig")
    assert len(list(csv.DictReader(io.StringIO(text)))) == total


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
    demo.open(page, path)
    expect(page.get_by_role("status").filter(has_text=message)).to_be_visible()
