"""An officer writes, tries, applies and approves a policy on its page."""

from datetime import date

import pytest

from cacheledger.core.policy.parser import parse_policy
from cacheledger.core.times import parse_instant
from ledger.access import Principal, Viewer, administrator
from ledger.reports.catalogue.runner import run_report
from ledger.services.policies import apply_policy, read_policy
from ledger.services.policy_drafts import read_draft, save_draft
from tests.support.controls import ANA, FakeReplica
from tests.support.events import POLICY, exposure, hit, send, start, store
from tests.support.pages import open_page, text_of

MOVED = POLICY.replace('{ jurisdiction = "ae" }', '{ jurisdiction = "de" }')


@pytest.fixture
def applied(ledger):
    apply_policy(ledger, ANA, POLICY, "p")
    return ledger


def add(page, id, name=None, place=None):
    page.fill("Id", id)
    if name:
        page.fill("Name", name)
    if place:
        page.choose("Place", place)
    page.press("Save to draft")


def test_forms_take_an_empty_ledger_to_a_policy_that_an_engine_confirms(ledger):
    page = open_page(ledger, "policy")
    page.press("Write the first policy")
    add(page, "de", "Germany")
    add(page, "sa", "Saudi Arabia")
    page.open("policy?tab=edit&part=entities")
    add(page, "bank", "The bank", "Germany")
    page.open_tab("Projects")
    add(page, "claims", "Claims")
    page.open_tab("Engines")
    add(page, "dubai", place="Saudi Arabia")
    page.open_tab("Transfers")
    page.fill("Reference", "scc")
    page.choose("From", "Germany")
    page.choose("To", "Saudi Arabia")
    page.press("Save to draft")
    assert "Choose at least one kind of data." in page.notices
    page.choose("Kinds of data", "Internal")
    page.fill("Last day", date(2030, 1, 31))
    page.press("Save to draft")
    page.press("Next: review the draft")
    page.fill("First day", date(2026, 1, 1))
    page.choose("From midnight in", "Asia/Riyadh")
    page.press("Review")
    assert "from 1 January 2026, 00:00 Asia/Riyadh, as version 1?" in page.text
    assert not ledger.policies().versions
    page.press("Put in force")
    assert read_policy(ledger, ANA).effective_ms == parse_instant("2025-12-31T21:00:00Z")
    assert "Internal data may go from Germany to Saudi Arabia, until 2030-01-31, under scc." in page.text
    assert "The project Claims belongs to The bank." in page.text and read_draft(ledger, ANA).saved_ms is None
    assert page.rows("On the engines") == [{"Engine": "dubai", "Has this version": "Not confirmed yet"}]
    FakeReplica(ledger).acknowledge()
    page.redraw()
    assert page.rows("On the engines")[0]["Has this version"].startswith("Yes")


def test_the_first_policy_is_put_in_force_from_the_day_that_the_form_suggests(ledger):
    page = open_page(ledger, "policy?tab=edit")
    add(page, "de", "Germany")
    page.open_tab("Review and put in force")
    page.choose("From midnight in", "Asia/Riyadh")
    page.press("Review")
    page.press("Put in force")
    assert read_policy(ledger, ANA).effective_ms == parse_instant("2019-12-31T21:00:00Z")


def test_an_item_is_changed_and_removed_unless_a_rule_still_names_it(applied):
    page = open_page(applied, "policy?tab=edit")
    page.choose("Add or change", "Germany")
    page.press("Remove from draft")
    assert "is still named by the entity Gamma" in page.text
    page.fill("Name", "Deutschland")
    page.press("Save to draft")
    page.choose("Add or change", "DIFC")
    page.press("Remove from draft")
    assert [row["Name"] for row in page.rows("Places")] == ["UAE (onshore)", "Deutschland"]
    assert len(open_page(applied, "policy?tab=edit", name="ben").rows("Places")) == 3
    page.press("Discard my draft")
    page.press("Yes, discard it")
    assert len(page.rows("Places")) == 3


def test_a_broken_text_is_kept_and_a_mended_one_shows_what_it_gains(applied):
    send(applied, [start(), store(), hit("r1"), exposure(), hit("r2", cached=64)])
    page = open_page(applied, "policy?tab=edit&part=text")
    page.fill("Draft, in TOML", "effective = ")
    page.open("policy?tab=edit")
    assert "The draft:" in page.text and page.widget("Draft, in TOML").value == "effective = "
    page.fill("Draft, in TOML", MOVED)
    page.open_tab("Review and put in force")
    assert "Served in the wrong jurisdiction" in text_of(page.table("Findings gained and lost"))
    assert "The engine dubai runs in Germany." in text_of(page.table("What would change"))
    assert page.figures["lost"] == "0" and page.download("Download PDF").startswith(b"%PDF")
    about = page.downloads()[-1]
    assert all(each in about for each in ("An edit of version 1", '"Drafted by": "ana"', '"Version 1"'))
    page.tick("From a date")
    page.fill("First day", date(2026, 2, 1))
    page.press("Review")
    assert "the version is backdated" in page.text


def test_a_dry_run_tells_the_drafts_own_findings_from_those_of_an_earlier_change(applied):
    def counts():
        rows = run_report(applied, ANA, "policy-dry-run", draft=parse_policy(MOVED)[0]).table("changes").rows
        return [(row["findings"], row["due_to_draft"]) for row in rows if row["code"] == "residency_stored"]

    send(applied, [start(), store(), hit("r1")])
    assert counts() == [(1, 1)]
    apply_policy(applied, ANA, MOVED, "p", at_once=True)
    assert counts() == [(1, 0)]


def test_a_draft_that_a_later_version_overtook_is_not_put_in_force_unawares(applied):
    save_draft(applied, ANA, MOVED, 1)
    page = open_page(applied, "policy?tab=review")
    page.press("Review")
    apply_policy(applied, administrator("ben"), POLICY.replace("Beta", "Beta SA"), "p")
    page.press("Put in force")
    assert applied.policies().newest.version == 2 and "Review" not in page.buttons
    assert "Beta SA" in text_of(page.table("What version 2 changed"))
    page.press("Keep my draft")
    assert {
        "Change": "Removed",
        "About": "Entities",
        "Rule": "The entity Beta SA is in UAE (onshore). Its id is beta.",
    } in (page.rows("What would change"))


def test_once_approval_is_on_a_change_waits_for_a_second_person(applied):
    page = open_page(applied, "policy?tab=edit&part=settings")
    page.tick("second person's approval")
    page.press("Save to draft")
    page.open_tab("Review and put in force")
    page.press("Review")
    page.press("Put in force")
    page.open("policy?tab=edit")
    add(page, "fr", "France")
    page.open_tab("Review and put in force")
    page.fill("Reason", "A new office")
    page.press("Review")
    page.press("Propose")
    assert applied.policies().newest.version == 2
    assert page.widget("Action").options == ["Withdraw", "Copy to my draft"]
    second = open_page(applied, "policy", name="ben")
    second.follow("Open the approvals")
    assert "France" in text_of(second.table("What it changes"))
    second.press("Review")
    second.press("Confirm")
    assert "Written by ana. Approved by ben." in second.text
    second.open_tab("History")
    assert [row["Approved by"] for row in second.rows("Versions")] == ["ben", "–", "–"]  # noqa: RUF001


def test_a_rejected_proposal_can_be_copied_back_to_a_draft(applied):
    apply_policy(applied, ANA, f"require_approval = true\n{POLICY}", "p")
    save_draft(applied, ANA, MOVED, 2)
    page = open_page(applied, "policy?tab=review")
    page.fill("Reason", "It moved")
    page.press("Review")
    page.press("Propose")
    second = open_page(applied, page.url, name="ben")
    second.tick("Reject")
    second.fill("Reason", "It also turns approval off")
    second.press("Review")
    second.press("Confirm")
    assert run_report(applied, ANA, "policy-proposals").tables[0].rows[0]["status"] == "rejected"
    page.open(page.url)
    page.press("Review")
    page.press("Confirm")
    assert read_draft(applied, ANA).text == MOVED


def test_an_officer_of_one_entity_reads_their_rules_and_can_only_try_a_draft(applied):
    limited = Principal("cy", {"compliance": Viewer(frozenset({"alpha"}))})
    page = open_page(applied, "policy?tab=edit", limited)
    assert "Alpha is in UAE (onshore)." in page.text and "Gamma" not in page.source
    page.open_tab("Try a draft")
    page.fill("Draft, in TOML", "effective = 2026-01-01")
    page.press("Try it")
    assert "Alpha" in text_of(page.table("What would change")) and "Gamma" not in page.source
