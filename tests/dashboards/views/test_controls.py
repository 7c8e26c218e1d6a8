"""The Kill switches page: an engineer pauses and resumes reuse, and purges a person."""

import pytest

from cacheledger.core.events import Miss
from ledger.access import EVERYONE, Principal, Viewer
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
    assert "Pending" in text_of(page.table(f"Switch {switch.id}"))
    assert "<b>leak</b> *drill*" in text_of(page.table("Active switches"))
    replica.acknowledge()
    page.redraw()
    assert "Acknowledged. Replicas done: 1 of 1." in page.text

    page.press("Review")  # The form was emptied.
    assert "Choose what this applies to" in page.text


def test_reuse_resumes_on_confirm_and_not_on_cancel(ledger, replica):
    add_control(ledger, "switch_off", entity="alpha")
    page = open_page(ledger, "controls")
    page.tick("Resume reuse")
    page.choose("Switch", "Alpha")
    page.fill("Reason", "fixed")
    for choice in ("Cancel", "Confirm"):
        assert active_controls(ledger).switches
        page.press("Review")
        page.press(choice)
        assert "Confirm" not in page.buttons
    assert page.figures["switches_off"] == "0"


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
    assert page.rows("Active switches")[0]["Status"] == "Nothing matches yet"
    for shown in (page.table("Active switches"), page.table(f"Switch {switch.id}")):
        assert not [each for each in shown.iter() if "cl-good" in each.get("class", "")]
    assert not [each for each in page.texts("cl-good") if "Replicas done" in each]


def test_with_no_login_nobody_is_the_author_until_a_name_is_typed(ledger, replica):
    page = open_page(ledger, "controls?for_entity=alpha", name="")
    assert page.widget("Your name").value == ""
    page.fill("Reason", "drill")
    page.press("Review")
    assert "Name the author" in page.text
    page.fill("Your name", "Lee")
    page.press("Review")
    page.press("Confirm")
    assert (page.rows("Active switches")[0]["By"], page.widget("Your name").value) == ("Lee", "Lee")
