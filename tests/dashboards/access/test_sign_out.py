"""Signing out, at a real OpenID Connect provider, with two copies of the dashboards on one database."""

from contextlib import contextmanager
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect
from streamlit.proto.ForwardMsg_pb2 import ForwardMsg

from cacheledger.home import Home
from ledger.ledger import Ledger
from ledger.services.controls.actions import ReusePaused
from tests.support import browser as browsers
from tests.support.balancer import Balancer
from tests.support.dashboard import DashboardServer, choose, figure, fill, press, settle
from tests.support.events import POLICY, hit, send, start
from tests.support.oidc import sign_in

ACCOUNTS = {"ana": {"email": "ana@example.com", "email_verified": True}}
GRANTS = """
[[grants]]
users = ["ana@example.com"]
rights = ["compliance", "engineering", "operate"]
entities = "all"
"""


@pytest.fixture(scope="module")
def site(oidc, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sign-out")
    with Ledger(Home(folder / "home")) as ledger, Balancer() as balancer:
        ledger.apply_policy(POLICY, "policy", "officer")
        send(ledger, [start(), hit()])
        url = f"{balancer.url}/ledger"
        first, second = DashboardServer(ledger.home), DashboardServer(ledger.home)
        first.url, second.url, second.log, balancer.target = url, url, folder / "second.log", first.port
        with oidc(folder, ACCOUNTS, [url]) as provider:
            (ledger.home.folder / "access.toml").write_text(provider.login_table(url) + GRANTS)
            with first, second:
                yield SimpleNamespace(url=url, ledger=ledger, balancer=balancer, first=first, second=second)
    assert "Traceback" not in first.log.read_text() + second.log.read_text()


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def watching(site, context):
    """A tab that is left alone, with its timer running."""
    tab = context.new_page()
    tab.goto(site.url)
    expect(figure(tab, "requests")).to_have_text("1")
    return tab


@contextmanager
def sign_ins_unreadable(ledger):
    def rename(old, new):
        with ledger.database.writing() as connection:
            connection.exec_driver_sql(f"ALTER TABLE {old} RENAME TO {new}")

    rename("sign_ins", "away")
    try:
        yield
    finally:
        rename("away", "sign_ins")


def test_signing_out_on_one_copy_ends_every_tab_download_and_cookie_on_another(site, browser, page):
    context = page.context
    sign_in(page, site.url, "ana")
    ordering, downloading = context.new_page(), context.new_page()
    site.first.open(ordering, "controls")
    choose(ordering, "Entity", "Alpha")
    fill(ordering, "Reason", "A drill")
    press(ordering, "Review")
    site.first.open(downloading, "evidence")
    with downloading.expect_download() as started:
        button(downloading, "Download the pack").click()
    file = started.value.url.replace(site.balancer.url, f"http://127.0.0.1:{site.first.port}")
    assert context.request.get(file).ok
    reading = watching(site, context)  # Only now, since each of its draws may discard a finished download.
    with browser.new_context(viewport=browsers.VIEWPORT) as other_device:
        sign_in(elsewhere := other_device.new_page(), site.url, "ana")

        site.balancer.target = site.second.port
        site.second.open(page)
        # The browser never gets to the URL that clears its cookie, so it keeps the old one.
        page.route("**/auth/logout", lambda route: route.fulfill(body="Not sent"))
        button(page, "Sign out").click()
        expect(page.get_by_text("Not sent")).to_be_visible()
        assert "_streamlit_user" in {each["name"] for each in context.cookies()}

        assert context.request.get(file).status == 404
        button(ordering, "Confirm").click()
        for tab in (ordering, reading):
            expect(button(tab, "Sign in")).to_be_visible()
        expect(figure(reading, "requests")).to_have_count(0)
        assert site.ledger.admin_actions(ReusePaused) == []
        for copy in (site.second, site.first):
            site.balancer.target = copy.port
            page.goto(f"{site.url}/exposures")
            expect(button(page, "Sign in")).to_be_visible()
        site.first.open(elsewhere)
        expect(figure(elsewhere, "requests")).to_have_text("1")
    button(page, "Sign in").click()  # The provider still knows this browser.
    settle(page)
    assert page.url == f"{site.url}/exposures"


def test_a_signed_out_tab_is_not_made_a_file(site, page):
    frames = []
    page.on("websocket", lambda socket: socket.on("framereceived", lambda frame: frames.append(frame)))
    sign_in(page, site.url, "ana")
    site.first.open(page, "evidence")
    page.request.get(f"{site.url}/auth/logout", max_redirects=0)
    button(page, "Download the pack").click()
    page.get_by_role("link", name="Where data went").click()
    expect(button(page, "Sign in")).to_be_visible()
    assert not any(ForwardMsg.FromString(each).HasField("backend_operation_response") for each in frames)


def test_signing_out_ends_a_tab_of_an_earlier_sign_in_of_the_same_browser(site, page):
    waiting = page.context.new_page()
    waiting.goto(site.url)
    expect(button(waiting, "Sign in")).to_be_visible()
    sign_in(page, site.url, "ana")
    button(waiting, "Sign in").click()
    button(waiting, "Sign out").click()
    button(waiting, "Yes, sign me out").click()
    expect(button(page, "Sign in")).to_be_visible()


def test_while_sign_ins_cannot_be_checked_nothing_is_shown_and_no_sign_out_is_claimed(site, page):
    sign_in(page, site.url, "ana")
    with sign_ins_unreadable(site.ledger):
        expect(page.get_by_text("Nothing is shown until your sign-in can be checked.")).to_be_visible()
        expect(figure(page, "requests")).to_have_count(0)
        site.first.open(leaving := page.context.new_page())
        press(leaving, "Sign out")
        expect(leaving.get_by_text("You are still signed in.")).to_be_visible()
        refused = page.request.get(f"{site.url}/auth/logout")
        assert refused.status == 503 and "still signed in" in refused.text()
        assert page.request.get(f"{site.url}/_stcore/health").text() == "ok"
    expect(figure(page, "requests")).to_have_text("1")


def test_a_sign_in_that_cannot_be_recorded_says_so_and_sets_no_cookie(site, page):
    page.goto(site.url)
    button(page, "Sign in").click()
    page.get_by_placeholder("Enter any login").fill("ana")
    page.get_by_placeholder("and password").fill("any")
    button(page, "Sign-in").click()
    with sign_ins_unreadable(site.ledger):
        button(page, "Continue").click()
        expect(page.get_by_text("You are not signed in")).to_be_visible()
    page.get_by_role("link", name="Try again").click()
    expect(button(page, "Sign in")).to_be_visible()
    assert "_streamlit_user" not in {each["name"] for each in page.context.cookies()}
