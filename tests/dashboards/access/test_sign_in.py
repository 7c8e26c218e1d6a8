"""Signing in at a real OpenID Connect provider, and what each user then gets."""

import re
import shutil
from contextlib import closing, contextmanager
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from cacheledger.home import Home
from dashboards.access.screens import FAILED_COOKIE
from ledger.ledger import Ledger
from ledger.services.controls.actions import ReusePaused
from tests.support import browser as browsers
from tests.support.dashboard import DashboardServer, choose, fill, press, settle
from tests.support.oidc import sign_in
from tests.support.others import Others

OWN = "falkenried"
ACCOUNTS = {
    "own": {"email": "own@example.com", "email_verified": True, "groups": ["staff", "falkenried"]},
    "all": {"email": "All@example.com", "email_verified": True},
    "finance": {"email": "finance@example.com", "email_verified": True},
    "unverified": {"email": "all@example.com", "email_verified": False, "groups": ["staff"]},
}
GRANTS = f"""
[[grants]]
groups = ["falkenried"]
rights = ["compliance", "finance", "engineering", "operate"]
entities = ["{OWN}"]

[[grants]]
users = ["all@example.com"]
rights = ["compliance", "finance", "engineering"]
entities = "all"

[[grants]]
users = ["finance@example.com"]
rights = ["finance"]
entities = "all"
"""


@pytest.fixture(scope="module")
def site(oidc, demo_ledger, tmp_path_factory):
    folder = tmp_path_factory.mktemp("access")
    home = Home(shutil.copytree(demo_ledger.home.folder, folder / "home"))
    dashboard, file = DashboardServer(home), home.folder / "access.toml"
    with oidc(folder, ACCOUNTS, [dashboard.url]) as provider:
        file.write_text(provider.login_table(dashboard.url) + GRANTS)
        with dashboard:
            yield SimpleNamespace(
                url=dashboard.url, open=dashboard.open, home=home, file=file, others=Others(demo_ledger, OWN)
            )
    assert "Traceback" not in dashboard.log.read_text()


@pytest.fixture(scope="module")
def signed_in(site, browser):
    """Opens a page as the named user, who signs in the first time."""
    contexts = {}

    @contextmanager
    def opened(name):
        if first := name not in contexts:
            contexts[name] = browser.new_context(viewport=browsers.VIEWPORT)
        with closing(contexts[name].new_page()) as page:
            if first:
                sign_in(page, f"{site.url}/statements", name)
            yield page

    return opened


def received(page):
    """Fills with all that the server sends over the WebSocket, whether or not it is drawn."""
    frames = []
    page.on("websocket", lambda socket: socket.on("framereceived", lambda frame: frames.append(frame)))
    return frames


def as_text(frames):
    return "\n".join(frame.decode(errors="replace") for frame in frames)


def downloads(page):
    """The URL and the text of each download on the page that is text."""
    for button in (
        page.get_by_test_id("stDownloadButton").get_by_role("button", name=re.compile("CSV|JSON")).all()
    ):
        with page.expect_download() as started:
            button.dispatch_event("click")
        yield started.value.url, started.value.path().read_text()


def test_a_link_survives_the_sign_in_and_signing_out_closes_it_again(site, page):
    frames, link = received(page), f"{site.url}/budgets?entity=qanat"
    page.goto(link)
    expect(page.get_by_role("button", name="Sign in")).to_be_visible()
    assert frames and "Qanat" not in as_text(frames)
    assert page.request.get(f"{site.url}/_stcore/health").text() == "ok"
    sign_in(page, link, "finance")
    settle(page)
    assert page.url == link and "Qanat" in as_text(frames)
    page.get_by_role("button", name="Sign out").click()
    page.get_by_role("button", name="Yes, sign me out").click()
    expect(page.get_by_role("button", name="Sign in")).to_be_visible()
    page.goto(link)
    expect(page.get_by_role("button", name="Sign in")).to_be_visible()


def test_a_cancelled_sign_in_says_so_and_the_next_try_still_reaches_the_link(site, page):
    link = f"{site.url}/budgets?entity=qanat"
    page.goto(link)
    page.get_by_role("button", name="Sign in").click()
    page.get_by_role("link", name="Cancel").click()
    expect(page.get_by_text("That sign-in did not finish.")).to_be_visible()
    assert page.url == link
    sign_in(page, link, "finance")
    assert page.url == link and FAILED_COOKIE not in {each["name"] for each in page.context.cookies()}


def test_a_provider_that_does_not_answer_leads_back_to_the_sign_in(oidc, home, tmp_path, page):
    dashboard = DashboardServer(home)
    home.folder.mkdir(exist_ok=True)
    with oidc(tmp_path, ACCOUNTS, [dashboard.url]) as stopped:
        (home.folder / "access.toml").write_text(stopped.login_table(dashboard.url) + GRANTS)
    with dashboard:
        page.goto(f"{dashboard.url}/budgets")
        page.get_by_role("button", name="Sign in").click()
        expect(page.get_by_text("That sign-in did not finish.")).to_be_visible()
        expect(page.get_by_role("button", name="Sign in")).to_be_visible()
        assert page.url == f"{dashboard.url}/budgets"


def test_someone_with_no_grant_sees_nothing_even_with_anothers_unverified_address(site, page):
    frames = received(page)
    sign_in(page, f"{site.url}/exposures", "unverified")
    expect(page.get_by_text("You are signed in as unverified, who has no access.")).to_be_visible()
    assert site.others.found_in(as_text(frames)) == {} and "Coverage" not in as_text(frames)
    expect(page.get_by_test_id("stPageLink")).to_have_count(0)


def test_a_page_outside_the_role_is_closed_by_url_and_a_withdrawn_grant_holds_at_once(site, signed_in):
    with signed_in("finance") as page:
        for path in ("exposures", "controls"):
            page.goto(f"{site.url}/{path}")
            expect(page.get_by_text("This page is not open to you.")).to_be_visible()
        expect(page.get_by_role("link", name="Spend and budgets")).to_be_visible()
        expect(page.get_by_role("link", name="Where data went")).to_have_count(0)
        site.open(page, "budgets")
        url, _ = next(downloads(page))
        assert page.request.get(url).ok
        written = site.file.read_text()
        try:
            site.file.write_text(written.replace("finance@", "someone@"))
            assert page.request.get(url).status == 404
            page.reload()
            expect(page.get_by_text("who has no access.")).to_be_visible()
        finally:
            site.file.write_text(written)


def test_a_link_or_a_download_that_shows_others_to_one_user_gives_nothing_to_another(site, signed_in, page):
    links = {"lineage?request=guessing-1": "guessing-1", "exposures?entity=qanat": "qanat"}
    kinds = set()
    with signed_in("all") as unlimited, signed_in("own") as limited:
        for link, typed in links.items():
            site.open(unlimited, link)
            files = dict(downloads(unlimited))
            kinds |= site.others.found_in("\n".join([unlimited.content(), *files.values()])).keys()
            site.open(limited, link)
            shown = "\n".join([limited.content(), *dict(downloads(limited)).values()])
            assert site.others.found_in(shown.replace(typed, "")) == {}
        url = next(url for url, text in downloads(unlimited) if site.others.found_in(text))
        assert [each.request.get(url).status for each in (limited, page, unlimited)] == [404, 404, 200]
        assert "no-store" in unlimited.request.get(url).headers["cache-control"]
    assert kinds >= {"entity", "engine", "request", "request id"}


def test_only_an_operator_gets_the_controls_and_the_action_records_who_signed_in(site, signed_in):
    with signed_in("all") as page:
        site.open(page, "controls")
        expect(page.get_by_role("button", name="Review")).to_have_count(0)
    with signed_in("own") as page:
        site.open(page, "controls")
        expect(page.get_by_role("textbox", name="Your name")).to_have_count(0)
        choose(page, "Entity", "Falkenried")
        fill(page, "Reason", "A drill")
        press(page, "Review")
        press(page, "Confirm")
    with Ledger(site.home) as ledger:
        last = ledger.admin_actions(ReusePaused)[-1]
    assert (last.author, last.act.aim.entity, last.act.reason) == ("own@example.com", OWN, "A drill")
