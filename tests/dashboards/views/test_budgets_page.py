import threading

from ingest.consumer.service import run_consumer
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
