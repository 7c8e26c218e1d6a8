"""The Pauses and purges page: an engineer pauses and resumes reuse, and purges a person."""

import pytest

from cacheledger.core.events import Miss
from ledger.access import EVERYONE, Principal, Viewer, administrator
from ledger.analytics.retirements import EngineRetired
from ledger.services.controls.actions import RuleTrigger
from ledger.services.controls.changes import add_switch
from ledger.services.controls.targets import TargetSelection, resolve_target
from ledger.services.transaction import admin_transaction
from tests.support.controls import FakeReplica, active_controls, add_control
from tests.support.events import POLICY, hit
from tests.support.pages import open_page, text_of


@pytest.fixture
def replica(ledger):
    ledger.apply_policy(POLICY, "p", "ana")
    replica, now = FakeReplica(ledger), ledger.clock.now_ms()
    causes = (Miss(0, 60, "out_of_scope"), Miss(0, 15, "last_token"))
    replica.say(hit(cached=25, project="chat", at=now, misses=causes), hit("r2", "beta", at=now))
    return replica


def test_an_engineer_goes_from_a_miss_to_its_lineage_and_to_a_switch_that_each_engine_acknowledges(
    ledger, replica
):
    page = open_page(ledger, "misses")
    page.follow("See those requests")
    page.follow(page.links(page.table("Requests that missed"))[0])
    [legend] = page.by_class("cl-legend")
    assert [text_of(each) for each in legend] == [
        "Reused from cache: 25 tokens",
        "Computed: 15 tokens",
        "Blocked: 60 tokens",
    ]
    page.follow("Pause reuse for this project")
    page.press("Review")
    assert "Give a reason" in page.text
    page.fill("Reason", "<b>leak</b> *drill*")
    replica.acknowledge()
    page.redraw()
    assert page.figures["pending_replicas"] == "0"
    page.press("Review")
    assert "Pause reuse: entity Alpha, project chat?" in page.text
    assert active_controls(ledger).switches == ()
    page.press("Confirm")
    [switch] = active_controls(ledger).switches
    assert (switch.target.entity, switch.target.project) == ("alpha", "chat")
    assert "Pending" in text_of(page.table(f"Pause {switch.id}"))
    assert "<b>leak</b> *drill*" in text_of(page.table("Reuse paused now"))
    replica.acknowledge()
    page.redraw()
    assert "Acknowledged. Servers done: 1 of 1." in page.text

    page.press("Review")  # The form was emptied.
    assert "Choose what this applies to" in page.text


def test_reuse_resumes_on_confirm_and_not_on_cancel(ledger, replica):
    add_control(ledger, "switch_off", entity="alpha")
    page = open_page(ledger, "controls")
    page.tick("Resume reuse")
    page.choose("Pause", "Alpha")
    page.fill("Reason", "fixed")
    for choice in ("Cancel", "Confirm"):
        assert active_controls(ledger).switches
        page.press("Review")
        page.press(choice)
        assert "Confirm" not in page.buttons
    assert page.figures["switches_off"] == "0"
    [ended] = page.rows("Paused earlier, and resumed")
    assert (ended["Target"], ended["Resumed by"], ended["Why resumed"]) == ("Alpha", "ana", "fixed")
    assert "switch" not in page.text.lower()
    page.follow(ended["Id"], page.table("Paused earlier, and resumed"))
    assert "This pause has ended." in page.text and "ana resumed reuse" in page.text


def test_a_persons_purge_shows_its_progress_and_never_their_id(ledger, replica):
    ledger.home.key("pseudonym")
    page = open_page(ledger, "controls")
    page.tick("Purge")
    page.fill("Person id", "noor-7")
    page.choose("Entity", "Alpha")
    page.fill("Reason", "asked")
    page.press("Review")
    page.press("Confirm")
    assert page.figures["open_purges"] == "1"
    [purge] = active_controls(ledger).purges
    replica.purged(purge.id, {"device": 7}, {"device": 5})
    page.redraw()
    assert "Unreachable, eviction pending" in text_of(page.table(f"Purge {purge.id}"))
    replica.purged(purge.id, {"device": 12})
    page.redraw()
    assert "Evicted" in text_of(page.table("Purges"))
    assert purge.target.people
    assert "noor-7" not in " ".join([*page.history, page.source])


def test_a_right_that_is_withdrawn_after_the_review_records_nothing(ledger, replica):
    page = open_page(ledger, "controls", Principal("ana", {"operate": Viewer(frozenset({"alpha"}))}))
    assert "Flush" not in page.widget("Action").options
    page.fill("Reason", "drill")
    page.press("Review")
    page.principal = Principal("ana", {"engineering": EVERYONE})
    page.press("Confirm")
    assert active_controls(ledger).switches == ()
    assert "Review" not in page.buttons


def test_a_review_shows_what_is_touched_and_is_withdrawn_when_the_form_changes(ledger, replica):
    page = open_page(ledger, "controls")
    assert not any(page.widget(each).proto.accept_new_options for each in ("Entity", "Engine", "Model"))
    page.choose("Entity", "Alpha")
    page.fill("Reason", "drill")
    page.press("Review")
    assert "Requests: 1. Tokens: 100. Last seen:" in page.text and "Legal holds: none." in page.text
    page.choose("Entity", "Beta")
    assert "Confirm" not in page.buttons
    page.press("Review")
    page.widget("Project").set_value("chat")  # Typed, and sent only with the click.
    page.press("Confirm")
    assert active_controls(ledger).switches == ()


def test_a_new_id_is_typed_on_purpose_and_never_gets_a_green_tick(ledger, replica):
    page = open_page(ledger, "controls")
    page.choose("Entity", "Another id")
    page.fill("Reason", "drill")
    page.press("Review")
    assert "The entity must be" in page.text
    page.fill("Entity id", "Alph")
    page.press("Review")
    assert "but it knows 'alpha'" in page.text and "Confirm" not in page.buttons
    page.press("It is meant as typed")
    assert "Nothing matches yet" in page.text
    page.press("Confirm")
    replica.acknowledge()
    page.redraw()
    [switch] = active_controls(ledger).switches
    assert switch.target.entity == "Alph"
    assert page.rows("Reuse paused now")[0]["Status"] == "Nothing matches yet"
    for shown in (page.table("Reuse paused now"), page.table(f"Pause {switch.id}")):
        assert not [each for each in shown.iter() if "cl-good" in each.get("class", "")]
    assert not [each for each in page.texts("cl-good") if "Servers done" in each]


def test_with_no_login_nobody_is_the_author_until_a_name_is_typed(ledger, replica):
    page = open_page(ledger, "controls?for_entity=alpha", name="")
    assert page.widget("Your name").value == ""
    page.fill("Reason", "drill")
    page.press("Review")
    assert "Name the author" in page.text
    page.fill("Your name", "Lee")
    page.press("Review")
    page.press("Confirm")
    assert (page.rows("Reuse paused now")[0]["By"], page.widget("Your name").value) == ("Lee", "Lee")


def confirm(page, reason="drill"):
    page.fill("Reason", reason)
    page.press("Review")
    page.press("Confirm")


def test_someone_who_may_only_operate_pauses_and_resumes_reuse_on_an_empty_ledger(ledger):
    page = open_page(ledger, "controls", Principal("omar", {"operate": EVERYONE}))
    page.tick("Everything, on every engine")
    confirm(page)
    assert page.rows("Reuse paused now")[0]["By"] == "omar"
    page.tick("Resume reuse")
    page.choose("Pause", "everything")
    confirm(page, "over")
    assert active_controls(ledger).switches == ()
    assert page.rows("Paused earlier, and resumed")[0]["Why resumed"] == "over"


def test_an_engine_is_retired_only_if_silent_and_only_on_confirm(ledger):
    ledger.apply_policy(POLICY, "p", "ana")
    page = open_page(ledger, "controls")
    page.tick("Retire an engine")
    page.fill("Reason", "scrapped")
    page.press("Review")
    assert "Choose the engine to retire" in page.text
    page.choose("Engine to retire", page.widget("Engine to retire").options[0])
    page.press("Review")
    assert "silent server 0?" in page.text and not ledger.admin_actions(EngineRetired)
    page.press("Confirm")
    [retired] = ledger.admin_actions(EngineRetired)
    assert (retired.author, retired.act.reason) == ("ana", "scrapped")
    assert "Retired server 0 of " in page.text
    page.choose("Engine to retire", page.widget("Engine to retire").options[0])
    page.fill("Reason", "again")
    page.press("Review")
    assert "nothing to retire" in page.text


def test_an_open_purge_is_abandoned(ledger, replica):
    add_control(ledger, "purge", entity="alpha")
    page = open_page(ledger, "controls")
    page.tick("Abandon a purge")
    page.choose("Open purge", "Alpha")
    confirm(page)
    assert active_controls(ledger).purges == () and "ana abandoned this purge" in page.text


def test_revalidating_a_person_resumes_reuse_only_with_the_consent_that_the_limit_asks_for(ledger, replica):
    ledger.home.key("pseudonym")
    target = resolve_target(ledger, TargetSelection(entity="alpha", person="noor-7"))
    with admin_transaction(ledger, administrator("rule")) as transaction:
        pause = add_switch(transaction, target, "limit", RuleTrigger("exposure_limit", "few", "consent"))
    page = open_page(ledger, "controls")
    page.tick("Revalidate data")
    for consent in (False, True):
        assert active_controls(ledger).switches
        page.choose("Entity", "Alpha")
        page.fill("Person id", "noor-7")
        if consent:
            page.tick("consented again")
        confirm(page)
        assert (f"Reuse resumed: pause {pause} has ended." in page.text) == consent
        assert (f"pause {pause} needs consent" in page.text) != consent
    assert active_controls(ledger).switches == () and "noor-7" not in " ".join(page.history)
