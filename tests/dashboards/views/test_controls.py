"""An engineer finds a miss, switches reuse off and on, and purges a person, in a real browser."""

from playwright.sync_api import expect

from cacheledger.clock import now_ms
from cacheledger.core.events import Miss
from tests.support.controls import FakeReplica, active_controls
from tests.support.dashboard import (
    DashboardServer,
    catch_up,
    choose,
    figure,
    fill,
    follow,
    press,
    table,
    tick,
)
from tests.support.events import POLICY, hit


def test_an_engineer_goes_from_a_miss_to_its_lineage_and_to_a_switch_that_each_engine_answers(
    ledger, home, page
):
    ledger.apply_policy(POLICY, "p", "ana")
    replica = FakeReplica(ledger)
    why = (Miss(0, 60, "out_of_scope"), Miss(0, 15, "last_token"))
    replica.say(hit(cached=25, project="chat", at=now_ms(), misses=why), hit("r2", "beta", at=now_ms()))
    with DashboardServer(home) as dashboard:
        dashboard.open(page, "misses")
        follow(page, "See those requests")
        follow(page, table(page, "Requests that missed").get_by_role("link").first)
        expect(page.locator(".cl-legend > span")).to_have_text(
            ["Reused from cache: 25 tokens", "Computed: 15 tokens", "Blocked: 60 tokens"]
        )
        follow(page, "Switch reuse off for this project")
        press(page, "Review")
        expect(page.get_by_text("Give a reason")).to_be_visible()
        fill(page, "Reason", "<b>leak</b> *drill*")
        replica.acknowledge()  # An event redraws the page, which must keep what was typed.
        catch_up(page)
        expect(figure(page, "pending_replicas")).to_have_text("0")
        press(page, "Review")
        expect(page.get_by_text("Switch reuse off: entity Alpha, project chat?")).to_be_visible()
        assert active_controls(ledger).switches == ()
        press(page, "Confirm")
        expect(table(page, "Switch off")).to_contain_text("Pending")
        expect(table(page, "Reuse switched off")).to_contain_text("<b>leak</b> *drill*")
        [switch] = active_controls(ledger).switches
        assert (switch.target.entity, switch.target.project) == ("alpha", "chat")
        replica.acknowledge()
        catch_up(page)
        expect(page.get_by_text("Acknowledged. Replicas done: 1 of 1.")).to_be_visible()

        press(page, "Review")
        expect(page.get_by_text("Choose what this applies to")).to_be_visible()
        switch_back_on(ledger, page)
        purge_a_person(ledger, page, replica)


def switch_back_on(ledger, page):
    tick(page, "Switch reuse back on")
    choose(page, "Switch", "Alpha")
    fill(page, "Reason", "mended")
    for choice in ("Cancel", "Confirm"):
        assert active_controls(ledger).switches
        press(page, "Review")
        press(page, choice)
        expect(page.get_by_role("button", name="Confirm")).to_have_count(0)
    expect(figure(page, "switches_off")).to_have_text("0")


def purge_a_person(ledger, page, replica):
    tick(page, "Purge")
    fill(page, "Person id", "noor-7")
    choose(page, "Entity", "Alpha")
    fill(page, "Reason", "asked")
    press(page, "Review")
    press(page, "Confirm")
    expect(figure(page, "open_purges")).to_have_text("1")
    [purge] = active_controls(ledger).purges
    replica.purged(purge.id, {"device": 7}, {"device": 5})
    catch_up(page)
    expect(table(page, f"Purge {purge.id}")).to_contain_text("Unreachable, eviction pending")
    replica.purged(purge.id, {"device": 12})
    catch_up(page)
    expect(table(page, "Purges")).to_contain_text("Evicted")
    assert purge.target.people
    assert "noor-7" not in page.url + page.content()
