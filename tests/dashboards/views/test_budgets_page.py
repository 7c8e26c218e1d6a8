import threading

from playwright.sync_api import expect

from cacheledger.clock import now_ms
from ingest.consumer.service import run_consumer
from tests.support.command import answer, run
from tests.support.dashboard import DashboardServer, fill, press, rows, tick
from tests.support.events import POLICY, hit, send, start
from tests.support.money import load_rates, rate
from tests.support.webhook import WebhookReceiver


def test_the_pages_show_alerts_with_their_delivery_and_what_reuse_off_costs(ledger, home, page, tmp_path):
    ledger.apply_policy(POLICY, "policy", "ana")
    load_rates(ledger, rate(input=1, cache_read="0.1"))
    (sheet := tmp_path / "b.csv").write_text("entity,amount,currency,kill switch\nalpha,2.50,USD,yes\n")
    run(home, "budgets", "load", sheet)
    send(ledger, [start(), hit(prompt=11_000_000, cached=10_000_000, at=now_ms())])
    with WebhookReceiver() as receiver:
        receiver.configure(home, finance={"kind": "chat"}, team={"kind": "chat"})
        receiver.answers = [(200, {}), (503, {})]
        run_consumer(ledger, threading.Event(), until_idle=True)
    with DashboardServer(home) as dashboard:
        dashboard.open(page, "budgets")
        expect(page.get_by_text("Alpha has a kill switch")).to_contain_text("9.00 USD more")
        shown = [(row["To"], row["Spent then"], row["Delivery"]) for row in rows(page, "Alerts")]
        told = answer(home, "budgets", "alerts")["alerts"]
        assert shown == [(row["destination"], row["spent"], row["status"]) for row in told]
        assert shown == [("finance", "2.00", "Delivered"), ("team", "2.00", "Waiting")]

        dashboard.open(page, "controls")
        tick(page, "Everything, on every engine")
        fill(page, "Reason", "drill")
        press(page, "Review")
        expect(page.get_by_text("Estimate: with reuse off")).to_contain_text("9.00 USD more")
        expect(page.get_by_role("button", name="Confirm")).to_be_visible()
