"""An operator switches reuse off and purges a person, in a real browser."""

from playwright.sync_api import expect

from tests.support.controls import Replica, in_force
from tests.support.dashboard import Dashboard, figure, table
from tests.support.events import POLICY


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def test_nothing_happens_until_confirmed_and_then_each_engine_is_seen_to_answer(ledger, home, page):
    ledger.apply_policy(POLICY, "p", "ana")
    replica = Replica(ledger)
    with Dashboard(home) as dashboard:
        dashboard.open(page, "controls")
        press(page, "Review")
        expect(page.get_by_text("Choose what this applies to")).to_be_visible()
        page.get_by_role("combobox", name="Entity").click()
        page.get_by_role("option", name="Alpha").click()
        press(page, "Review")
        expect(page.get_by_text("Give a reason")).to_be_visible()
        page.get_by_label("Reason", exact=True).fill("<b>leak</b> *drill*")
        replica.acknowledge()  # An event redraws the page, which must keep what was typed.
        expect(figure(page, "pending_replicas")).to_have_text("0")
        press(page, "Review")
        expect(page.get_by_text("Switch reuse off: entity Alpha?")).to_be_visible()
        assert in_force(ledger).switches == ()
        press(page, "Confirm")
        expect(table(page, "Switch off")).to_contain_text("Pending")
        expect(table(page, "Reuse switched off")).to_contain_text("<b>leak</b> *drill*")
        assert [each.target.entity for each in in_force(ledger).switches] == ["alpha"]
        replica.acknowledge()
        expect(table(page, "Switch off")).to_contain_text("Acknowledged")

        page.get_by_text("Switch reuse back on").click()
        page.get_by_role("combobox", name="Switch").click()
        page.get_by_role("option", name="Alpha").click()
        page.get_by_label("Reason", exact=True).fill("mended")
        for choice in ("Cancel", "Confirm"):
            assert in_force(ledger).switches
            press(page, "Review")
            press(page, choice)
            expect(page.get_by_role("button", name="Confirm")).to_have_count(0)
        expect(figure(page, "switches_off")).to_have_text("0")

        page.get_by_test_id("stRadio").get_by_text("Purge").click()
        page.get_by_label("Person id").fill("noor-7")
        page.get_by_role("combobox", name="Entity").click()
        page.get_by_role("option", name="Alpha").click()
        page.get_by_label("Reason", exact=True).fill("asked")
        press(page, "Review")
        press(page, "Confirm")
        expect(figure(page, "open_purges")).to_have_text("1")
        [purge] = in_force(ledger).purges
        replica.purged(purge.id, {"device": 7}, {"device": 5})
        expect(table(page, f"Purge {purge.id}")).to_contain_text("Unreachable, eviction pending")
        replica.purged(purge.id, {"device": 12})
        expect(table(page, "Purges")).to_contain_text("Evicted")
        assert purge.target.people
        assert "noor-7" not in page.url + page.content()
