"""In a real browser, on the demo's data: layout, charts, the URL, downloads and requests to other hosts."""

import csv
import io
import re

from playwright.sync_api import expect

from dashboards.menu import menu_for
from ledger.access import administrator
from tests.support.dashboard import choose, download, follow, open_task, press, rows, settle, table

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

    def check(states_coverage=True):
        text = page.get_by_test_id("stMain").inner_text()
        missing = [
            words
            for words in ("Coverage (in)?complete", "Includes generated data")
            if states_coverage and not re.search(words, text)
        ]
        tables, downloads = (
            page.locator(selector).count() for selector in (".cl table", "[class*=st-key-download-]")
        )
        faults.extend(f"{page.url} lacks: {words}" for words in missing)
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
    for entry in menu_for(administrator("")):
        open_task(page, entry.title)
        for view in entry.pages:
            if view is not entry.pages[0]:
                follow(page, page.locator(".st-key-task-tabs").get_by_role("link", name=view.title))
            expect(page.get_by_role("heading", level=1)).to_have_text(view.title)
            check(states_coverage=view.needs_events)
    assert faults == []


def test_filters_live_in_the_url_and_follow_from_page_to_page(demo, page):
    demo.open(page)
    choose(page, "Entities", "Falkenried Maschinenbau GmbH")
    expect(page).to_have_url(re.compile("entity=falkenried"))
    expect(table(page, "By entity").get_by_role("row")).to_have_count(2)
    open_task(page, "Where data went")
    expect(page).to_have_url(re.compile(r"/exposures\?entity=falkenried"))
    page.reload()
    settle(page)
    shown = rows(page, "Each reuse")
    assert shown and all("Falkenried" in row["Owner"] + row["Recipient"] for row in shown)


def test_choices_made_before_the_url_has_caught_up_are_all_kept(demo, page):
    held, holding = [], False

    def connect(socket):
        server = socket.connect_to_server()
        server.on_message(lambda message: held.append((socket, message)) if holding else socket.send(message))

    def answered():
        return any(b"zone=Asia" in message for _, message in held)

    page.route_web_socket(re.compile("_stcore/stream"), connect)
    demo.open(page)
    holding = True
    for label, typed in (("Show times in", "Asia/Tokyo"), ("Period", "Last 30 days")):
        page.get_by_role("combobox", name=label).fill(typed)
        page.get_by_role("option", name=typed).click()
        for _ in range(900):
            if answered():
                break
            page.wait_for_timeout(100)
    assert answered() and "zone" not in page.url
    while held:
        socket, message = held.pop(0)
        socket.send(message)
    holding = False
    expect(page).to_have_url(re.compile("(?=.*zone=Asia%2FTokyo)(?=.*period=30d)"))
    expect(table(page, "Engines")).to_contain_text("Last event (Asia/Tokyo)")


def test_a_header_sorts_by_size_each_way_and_a_link_keeps_the_order(demo, page):
    def requests():
        return [int(row["Requests"].replace(",", "")) for row in rows(page, "By entity")]

    demo.open(page)
    own = requests()
    assert own not in (sorted(own), sorted(own, reverse=True))
    press(page, "Requests", table(page, "By entity"))
    assert requests() == sorted(own, reverse=True)
    press(page, "Requests", table(page, "By entity"))
    page.reload()
    settle(page)
    assert requests() == sorted(own)
    press(page, "Requests", table(page, "By entity"))
    assert requests() == own


def test_the_timeline_of_misses_has_its_marks_and_an_axis_of_days(demo, page):
    demo.open(page, "misses")
    expect(page.locator(".mark-rule.role-mark line").first).to_be_attached()
    expect(page.locator(".role-axis-label text").first).to_have_text(re.compile(r"^\d+ [A-Z][a-z]{2}$"))


def test_what_if_draws_a_bar_for_each_scenario_but_the_observed_one(demo, page):
    demo.open(page, "what-if?requests=500&capacities=20,000+80,000&run=1")
    expect(page.locator(".mark-rect.role-mark path")).to_have_count(len(rows(page, "Scenarios")) - 1)


def test_the_browser_receives_csv_and_pdf_downloads(demo, page):
    demo.open(page, "findings")
    text = download(page, "Download CSV", page.locator(".st-key-table-findings")).decode("utf-8-sig")
    assert len(list(csv.DictReader(io.StringIO(text)))) > len(rows(page, "Each finding"))
    assert download(page, "Download PDF").startswith(b"%PDF")
