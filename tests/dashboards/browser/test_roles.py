"""Each role signs in to an empty ledger, and reaches a finished, filed result by clicks alone."""

import json
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect

from cacheledger.core.events import Miss, PrivateFields
from cacheledger.core.keys import pseudonym
from ledger.services.closing.close import closed_months
from tests.support.controls import FakeReplica, active_controls
from tests.support.dashboard import (
    DashboardServer,
    catch_up,
    choose,
    download,
    fill,
    follow,
    open_task,
    pick,
    press,
    rows,
    search,
    upload,
)
from tests.support.events import exposure, hit, labels, store
from tests.support.files import pdf_words, sheets
from tests.support.oidc import sign_in
from tests.support.plain_words import jargon_in
from tests.support.usage import anthropic_body


@pytest.fixture
def signed_in(oidc, ledger, tmp_path, page):
    """Opens the first page as sam@example.com, who has these rights."""

    @contextmanager
    def opened(*rights):
        dashboard = DashboardServer(ledger.home)
        accounts = {"sam": {"email": "sam@example.com", "email_verified": True}}
        grant = f'[[grants]]\nusers = "sam@example.com"\nrights = {json.dumps(rights)}\nentities = "all"\n'
        with oidc(tmp_path, accounts, [dashboard.url]) as provider:
            (ledger.home.folder / "access.toml").write_text(provider.login_table(dashboard.url) + grant)
            with dashboard:
                sign_in(page, dashboard.url, "sam")
                dashboard.open(page)
                assert not any(ledger.sizes().values())
                expect(page.get_by_text("These steps get you started.")).to_be_visible()
                yield
        assert "Traceback" not in dashboard.log.read_text()

    return opened


def filed(page, right=None):
    """The words of the page's PDF. Its closing definitions stand for hovers, so they may be technical."""
    words = pdf_words(download(page, "Download PDF"))
    assert right is None or jargon_in(words.partition("Definitions")[0], right) == []
    return words


def add_to_draft(page, id, name, place=None):
    fill(page, "Id", id)
    fill(page, "Name", name)
    if place:
        choose(page, "Place", place)
    press(page, "Save to draft")


def test_an_officer_writes_a_policy_resolves_its_first_case_and_files_an_extract(signed_in, page, ledger):
    with signed_in("compliance"):
        follow(page, "Put a policy in force")
        press(page, "Write the first policy")
        add_to_draft(page, "de", "Germany")
        pick(page, "Entities")
        add_to_draft(page, "alpha", "Alpha Bank", "Germany")
        add_to_draft(page, "beta", "Beta Insurance", "Germany")
        pick(page, "Engines")
        add_to_draft(page, "dubai", "Main engine", "Germany")
        press(page, "Next: review the draft")
        press(page, "Review")
        press(page, "Put in force")
        expect(page.get_by_text("Alpha Bank is in Germany.")).to_be_visible()

        now, anna = (
            ledger.clock.now_ms(),
            pseudonym(ledger.home.key("pseudonym"), "person", "alpha", "anna-7"),
        )
        hers = labels(scope="user", sensitivity="personal", person=anna)
        FakeReplica(ledger, mode="observe").say(
            store(at=now, of=hers),
            hit(at=now, person=anna, private=PrivateFields("her-question")),
            exposure(at=now, of=hers, consumer="beta", written_at=now),
            hit("r2", "beta", cached=64, at=now),
        )
        open_task(page, "Overview")
        expect(page.get_by_text("Critical: personal data of Alpha Bank")).to_contain_text("Beta Insurance")
        follow(page, "Work the cases")
        follow(page, page.get_by_role("table", name="Cases").get_by_role("link").first)
        pick(page, "Resolve")
        fill(page, "Note", "The engine now enforces")
        press(page, "Record")
        case = filed(page, "compliance")
        assert all(each in case for each in ("Resolved", "sam@example.com", "The engine now enforces"))

        search(page, "anna-7")
        press(page, "Search for a person")
        press(page, "Their data, and erasure")
        press(page, "Make the extract")
        extract = filed(page, "compliance")
        assert all(each in extract for each in ("Alpha Bank", "her-question", "Beta Insurance"))
        assert "anna-7" not in page.url

        open_task(page, "Audit and evidence", "Verify the ledger")
        press(page, "Verify the whole ledger")
        press(page, "Start")
        assert "Intact" in filed(page, "compliance")


def test_finance_enters_prices_imports_usage_and_files_a_closed_month(signed_in, page, ledger):
    usage = anthropic_body(1_000_000, 100_000, id="msg_1", entity="alpha")
    with signed_in("finance"):
        for step, sheet in {
            "Enter your prices": f"Model;Currency;Input;Output\n{usage['model']};EUR;2,00;10,00\n",
            "Say which cost centre pays": "Entity,Cost centre\nalpha,Retail 0042\n",
        }.items():
            follow(page, step)
            assert sheets(download(page, "Download a template"))
            upload(page, "sheet.csv", sheet.encode())
            press(page, "Preview")
            press(page, "Record the changes")
            open_task(page, "Overview")
        expect(page.locator("[data-step=owners]")).to_contain_text("Done")

        follow(page, "Bring in usage")
        upload(page, "june.jsonl", json.dumps(usage).encode())
        choose(page, "Format", "Anthropic")
        press(page, "Preview")
        press(page, "Import")
        open_task(page, "Overview", "Set-up")
        follow(page, "Close your first month")
        choose(page, "Time zone", "Europe/Berlin")
        press(page, "Preview the statement")
        press(page, "Close the month for good")
        statement = filed(page, "finance")
        assert all(each in statement for each in ("June 2025", "Closed", "Retail 0042", "3.00"))
        assert [each.month for each in closed_months(ledger)] == ["2025-06"]
        open_task(page, "Overview", "Set-up")
        expect(page.get_by_text("Every necessary step is done.")).to_be_visible()


def test_an_engineer_finds_a_projects_misses_pauses_and_resumes_it_and_files_the_record(
    signed_in, page, ledger
):
    with signed_in("engineering", "operate"):
        expect(page.locator("[data-step=engine]")).to_contain_text("To do")
        replica, now = FakeReplica(ledger), ledger.clock.now_ms()
        causes = (Miss(0, 60, "out_of_scope"), Miss(0, 15, "last_token"))
        replica.say(hit(cached=25, project="support", at=now, misses=causes), hit("r2", cached=99, at=now))
        catch_up(page)
        search(page, "Support")
        follow(page, page.get_by_test_id("stMain").get_by_role("link", name="Hit rate"))
        assert "25.0%" in filed(page)
        follow(page, page.get_by_role("link", name="See those requests").first)
        follow(page, page.get_by_role("table", name="Requests that missed").get_by_role("link").first)
        follow(page, "Pause reuse for this project")
        fill(page, "Reason", "A drill")
        press(page, "Review")
        press(page, "Confirm")
        assert [each.target.project for each in active_controls(ledger).switches] == ["support"]
        replica.acknowledge()
        catch_up(page)
        expect(page.get_by_text("Acknowledged. Servers done: 1 of 1.")).to_be_visible()

        pick(page, "Resume reuse")
        choose(page, "Pause", "support")
        fill(page, "Reason", "The drill is over")
        press(page, "Review")
        press(page, "Confirm")
        assert len(rows(page, "Paused earlier, and resumed")) == 1
        assert all(each in filed(page) for each in ("sam@example.com", "A drill", "The drill is over"))
