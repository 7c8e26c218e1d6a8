import threading

from ingest.consumer.service import run_consumer
from ledger.services.alerts.model import AlertsResent
from ledger.services.alerts.sender import AlertSender
from tests.support.command import answer, run
from tests.support.events import POLICY, hit, send, start
from tests.support.money import load_rates, rate
from tests.support.pages import open_page
from tests.support.webhook import WebhookReceiver


def test_the_pages_show_alerts_with_their_delivery_and_the_cost_of_pausing_reuse(ledger, home, tmp_path):
    ledger.apply_policy(POLICY, "policy", "ana")
    load_rates(ledger, rate(input=1, cache_read="0.1"))
    (sheet := tmp_path / "b.csv").write_text("entity,amount,currency,kill switch\nalpha,2.50,USD,yes\n")
    run(home, "budgets", "load", sheet)
    send(ledger, [start(), hit(prompt=11_000_000, cached=10_000_000, at=ledger.clock.now_ms())])
    with WebhookReceiver() as receiver:
        receiver.configure(home, finance={"kind": "chat"}, team={"kind": "chat"})
        receiver.answers = [(200, {}), (503, {})]
        run_consumer(ledger, threading.Event(), until_idle=True)
    page = open_page(ledger, "budgets")
    [kill_switch_notice] = [each for each in page.notices if "Alpha pauses reuse when overspent" in each]
    assert "9.00 USD more" in kill_switch_notice
    shown = [(row["To"], row["Spent then"], row["Delivery"]) for row in page.rows("Alerts")]
    printed = answer(home, "budgets", "alerts")["alerts"]
    assert shown == [(row["destination"], row["spent"], row["status"]) for row in printed]
    assert shown == [("finance", "2.00", "Delivered"), ("team", "2.00", "Waiting")]

    page.open("controls")
    page.tick("Everything, on every engine")
    page.fill("Reason", "drill")
    page.press("Review")
    [estimate] = [each for each in page.notices if "Estimate: with reuse paused" in each]
    assert "9.00 USD more" in estimate
    assert "Confirm" in page.buttons


def test_failed_alerts_are_sent_again_after_a_preview_of_them_all_and_under_a_name(ledger, home, tmp_path):
    ledger.apply_policy(POLICY, "policy", "ana")
    load_rates(ledger, rate(input=1))
    (sheet := tmp_path / "b.csv").write_text("entity,amount,currency\nalpha,1.20,USD\nbeta,1.20,USD\n")
    run(home, "budgets", "load", sheet)
    now = ledger.clock.now_ms()
    send(ledger, [start(), *(hit(each, each, 1_000_000, at=now) for each in ("alpha", "beta"))])
    with WebhookReceiver() as receiver:
        receiver.configure(home, finance={"kind": "chat"})
        receiver.answers = [(410, {})] * 2
        run_consumer(ledger, threading.Event(), until_idle=True)
        AlertSender(ledger).step()  # A step leaves a destination after its first failure.
    page = open_page(ledger, "budgets?entity=alpha", name="")
    page.press("Send the failed alerts again")
    assert "Name the author" in page.text
    page.fill("Your name", "bo")
    page.press("Send the failed alerts again")
    assert "(2)?" in page.text and "Beta reached 80% of its budget, to finance." in page.text
    assert [row["Delivery"] for row in page.rows("Alerts")] == ["Failed"]
    page.press("Send them again")
    assert [row["Delivery"] for row in page.rows("Alerts")] == ["Waiting"] and "2, by bo." in page.text
    assert [(each.author, each.act.deliveries) for each in ledger.admin_actions(AlertsResent)] == [("bo", 2)]
