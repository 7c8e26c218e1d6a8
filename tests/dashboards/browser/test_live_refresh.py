"""In a real browser: pages refresh as events arrive, keep what the user is doing, and survive an outage."""

import re
import signal

import pytest
from playwright.sync_api import expect

from cacheledger.home import Home
from ledger.ledger import Ledger
from tests.support.dashboard import DashboardServer, catch_up, figure, fill, open_menu, press, table
from tests.support.events import hit, send, start


def test_an_empty_ledger_says_how_to_connect_and_events_then_show_with_no_reload(ledger, page):
    with DashboardServer(ledger.home, live=True) as dashboard:
        dashboard.open(page)
        expect(page.get_by_text("Connect an engine.")).to_be_visible()
        send(ledger, [start(), hit("r1")])
        expect(figure(page, "requests")).to_have_text("1")
        send(ledger, [hit("r2")], first=5)
        expect(figure(page, "requests")).to_have_text("2")
        page.get_by_text("See what is missing").click()
        expect(page.get_by_text("3 events went missing")).to_be_visible()
        expect(page.locator(".cl-answer .cl-value").first).to_contain_text("Cannot be ruled out")
        expect(page.get_by_text("Includes generated data")).to_have_count(0)


def test_an_event_that_arrives_does_not_wipe_what_is_being_typed(ledger, page):
    send(ledger, [start(), hit("r1")])
    with DashboardServer(ledger.home, live=True) as dashboard:
        dashboard.open(page, "lineage")
        page.get_by_role("textbox", name="Request", exact=True).press_sequentially("r")
        send(ledger, [hit("r2", prompt=7)])
        expect(table(page, "Newest requests").get_by_role("row")).to_have_count(3)
        page.keyboard.type("2\n")
        expect(page.get_by_text("Computed: 7 tokens")).to_be_visible()


def test_an_event_that_arrives_does_not_wipe_a_form_that_is_not_yet_submitted(ledger, page):
    send(ledger, [start(), hit("r1")])
    with DashboardServer(ledger.home) as dashboard:
        dashboard.open(page, "controls?for_entity=alpha")
        fill(page, "Your name", "Zoë; A")
        dashboard.open(page, "controls?for_entity=alpha")  # A new session, in which the name is remembered.
        page.get_by_role("textbox", name="Reason").fill("<b>leak</b> *drill*")
        send(ledger, [hit("r2")])
        catch_up(page)
        press(page, "Review")
        expect(page.get_by_text("Recorded as Zoë; A: <b>leak</b> *drill*")).to_be_visible()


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


def test_a_database_that_is_down_gives_a_plain_message_until_it_is_back(
    tmp_path, postgres, postgres_url, page
):
    home = Home(tmp_path / "home", postgres_url)
    with Ledger(home) as ledger:
        send(ledger, [start(), hit()])
    with DashboardServer(home, live=True) as dashboard:
        dashboard.open(page)
        postgres.stop()
        try:
            expect(page.get_by_text("The ledger cannot be read just now.")).to_be_visible()
            expect(figure(page, "requests")).to_have_count(0)
        finally:
            postgres.start()
        expect(figure(page, "requests")).to_have_text("1")
    assert "Traceback" not in dashboard.log.read_text()


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_ends_the_command_cleanly_with_a_page_open(ledger, page, how):
    send(ledger, [start(), hit()])
    with DashboardServer(ledger.home) as dashboard:
        dashboard.open(page)
        dashboard.process.send_signal(how)
        assert dashboard.process.wait(30) == 0
    assert "Traceback" not in dashboard.log.read_text()
