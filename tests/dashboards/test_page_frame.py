"""What a reader keeps while a page redraws, and what every table offers."""

import re

from playwright.sync_api import expect

from tests.support.dashboard import (
    DashboardServer,
    catch_up,
    choose,
    figure,
    open_menu,
    press,
    rows,
    settle,
    table,
)
from tests.support.events import hit, send, start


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


def test_a_menu_stays_open_with_its_text_while_rows_arrive_above_it(ledger, page):
    send(ledger, [start(), hit("r1")])
    with DashboardServer(ledger.home) as dashboard:
        page.set_viewport_size({"width": 1280, "height": 400})
        dashboard.open(page, "engines?show=contract")
        open_menu(page, "Route")
        page.keyboard.type("zz")
        send(ledger, [start(origin="generated")], boot="00000000000000bb", replica=1)
        catch_up(page)
        expect(page.get_by_text("Includes generated data")).to_have_count(1)
        route = page.get_by_role("combobox", name="Route")
        expect(route).to_have_attribute("aria-expanded", "true")
        expect(route).to_have_value(re.compile("zz"))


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


def test_a_paged_table_is_sorted_over_all_its_pages(demo, page):
    def times():
        return [row["Time (UTC)"] for row in rows(page, "Each finding")]

    demo.open(page, "findings")
    newest = times()
    press(page, "Next", page.locator(".st-key-table-findings"))
    second = times()
    for _ in range(2):
        press(page, "Time (UTC)", table(page, "Each finding"))
    assert "findings_page" not in page.url
    assert times() == sorted(times()) and times()[0] < min(newest + second)


def test_a_figure_follows_the_chosen_entity(demo, page):
    demo.open(page)
    [own] = [row["Requests"] for row in rows(page, "By entity") if "Falkenried" in row["Entity"]]
    choose(page, "Entities", "Falkenried")
    expect(figure(page, "requests")).to_have_text(own)
