import base64
import threading
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from itertools import pairwise

import pytest
from standardwebhooks import Webhook, WebhookVerificationError

from cacheledger.core.money.budgets import Budget, BudgetsLoaded, BudgetTarget
from cacheledger.core.money.rates import Rate, RatesLoaded
from cacheledger.core.times import DAY_MS, parse_instant
from ingest.consumer.service import run_consumer
from ledger.access import Viewer
from ledger.analytics.reader import LedgerReader
from ledger.reports.finance.alerts import alerts_report
from ledger.services.alerts import http_post, outbox
from ledger.services.alerts.evaluator import AlertEvaluator
from ledger.services.alerts.model import ThresholdReached
from ledger.services.alerts.sender import AlertSender
from tests.support.clock import FakeClock
from tests.support.command import answer, run
from tests.support.events import POLICY, T0, deliver, hit, leaves, record, send, spool, start
from tests.support.servers import wait_until
from tests.support.webhook import SECRET, WebhookReceiver


@pytest.fixture
def receiver():
    with WebhookReceiver() as listening:
        yield listening


@pytest.fixture
def clock(ledger):
    ledger.clock = FakeClock()
    return ledger.clock


def limit(ledger, amount=100, unit="tokens", zone="UTC", **levels):
    budget = Budget(
        target=BudgetTarget(**(levels or {"entity": "alpha"})), amount=Decimal(amount), unit=unit, zone=zone
    )
    ledger.record(BudgetsLoaded((budget,), "budgets.csv"), "ana")


def fire(ledger, project=None):
    """One alert, at 80%."""
    ledger.apply_policy(POLICY, "policy", "ana")
    limit(ledger, entity="alpha", project=project)
    send(ledger, [start(), hit(prompt=85, project=project)])
    assert AlertEvaluator(ledger).step() == 1


def fired(ledger):
    return [(str(each.act.first_day), each.act.threshold) for each in ledger.admin_actions(ThresholdReached)]


def deliveries(ledger):
    with ledger.database.reading() as connection:
        return outbox.read(connection)


def together(step, count=4):
    with ThreadPoolExecutor(count) as pool:
        return sum(pool.map(lambda _: step(), range(count)))


def test_an_alert_fires_and_is_sent_once_whatever_is_replayed_rebuilt_or_run_at_once(each_ledger, receiver):
    ledger = each_ledger
    receiver.configure(ledger.home)
    limit(ledger)
    send(ledger, [start(), hit(prompt=79)])
    assert AlertEvaluator(ledger).step() == 0
    deliver(ledger, [batch := record(ledger.home, [hit("r2", prompt=1)], first=2)])
    assert together(lambda: AlertEvaluator(ledger).step()) == 1
    assert together(lambda: AlertSender(ledger).step()) == 1
    deliver(ledger, [batch])
    run(ledger.home, "rebuild")
    limit(ledger, "100.0")
    assert (AlertEvaluator(ledger).step(), AlertSender(ledger).step(), len(receiver.posts)) == (0, 0, 1)
    send(ledger, [hit("r3", prompt=20)])
    assert (AlertEvaluator(ledger).step(), fired(ledger)) == (1, [("2026-03-01", 80), ("2026-03-01", 100)])
    run(ledger.home, "verify")


def test_a_new_period_in_the_budgets_zone_or_a_new_amount_alerts_again(ledger):
    limit(ledger, zone="Asia/Tokyo")
    alerter, august = AlertEvaluator(ledger), parse_instant("2026-07-31T15:00:00Z")
    send(ledger, [start(), hit(prompt=80, at=august - 1), hit("r2", prompt=80, at=august)])
    alerter.step()
    assert fired(ledger) == [("2026-07-01", 80), ("2026-08-01", 80)]
    limit(ledger, 200, zone="Asia/Tokyo")
    send(ledger, [hit("r3", prompt=80, at=august)])
    assert (alerter.step(), alerter.step()) == (1, 0)


def test_loading_a_budget_alerts_on_its_present_period_and_not_on_history(ledger, clock):
    send(ledger, [start(origin="generated"), hit(prompt=500, at=T0), hit("r2", prompt=80, at=clock.now_ms())])
    clock.advance(60)
    limit(ledger)
    AlertEvaluator(ledger).step()
    [alert] = ledger.admin_actions(ThresholdReached)
    assert (alert.act.spent, alert.act.simulated) == (80, True)


def test_a_webhook_verifies_with_the_standards_library_under_either_secret(ledger, home, receiver):
    newer = "whsec_" + base64.b64encode(bytes(24)).decode()
    receiver.configure(home, finance={"kind": "webhook", "secret": [newer, SECRET]})
    ledger.record(RatesLoaded((Rate(model="m", currency="USD", input=Decimal(1)),), "rates"), "ana")
    limit(ledger, 10, "USD")
    send(ledger, [start(), hit(prompt=8_125_000), hit("r2", model="unknown")])
    run_consumer(ledger, threading.Event(), until_idle=True)
    [post] = receiver.posts
    message = Webhook(SECRET).verify(post.body, post.headers)
    assert message == Webhook(newer).verify(post.body, post.headers)
    assert message["type"] == "budget.threshold_reached"
    assert "at least 8.13 of 10.00 USD" in message["data"]["text"]
    [row] = answer(home, "budgets", "alerts")["alerts"]
    assert (row["state"], row["spent"], row["alert"]) == ("delivered", "8.13", post.headers["webhook-id"])
    with pytest.raises(WebhookVerificationError):
        Webhook(SECRET).verify(post.body.replace(b"8.13", b"1.13"), post.headers)


def test_a_name_is_only_text_in_a_chat(ledger, home, receiver):
    receiver.configure(home, room={"kind": "chat"})
    fire(ledger, "<!channel> @here & [a](b)")
    AlertSender(ledger).step()
    [post] = receiver.posts
    assert "&lt;!channel&gt; @\u200bhere &amp; [a]\u200b(b) has reached 80%" in post.json["text"]
    assert post.json["mrkdwn"] is False


def test_retries_back_off_with_one_message_id_and_stop_until_resent(ledger, home, receiver, clock, caplog):
    receiver.configure(home)
    receiver.answers = [(500, {})] * outbox.MAX_ATTEMPTS
    fire(ledger)
    waits = []
    while (AlertSender(ledger).step(), delivery := deliveries(ledger)[0])[1].state == "pending":
        waits.append(delivery.due_at - clock.now_ms())
        clock.set(delivery.due_at - 1)
        AlertSender(ledger).step()
        assert len(receiver.posts) == len(waits)
        clock.set(delivery.due_at)
    assert (delivery.state, delivery.outcome, len(receiver.posts)) == ("failed", "HTTP 500", 10)
    assert all(earlier < later for earlier, later in pairwise(waits)) and sum(waits) > 2 * DAY_MS
    assert "again: 1." in run(home, "budgets", "resend").stdout
    assert AlertSender(ledger).step() == 1
    assert len({(post.headers["webhook-id"], post.body) for post in receiver.posts}) == 1
    everything = [caplog.text, run(home, "budgets", "alerts", "--json").output, str(leaves(ledger, "admin"))]
    everything += [
        str(receiver.posts[0].body),
        *(str(each.read_bytes()) for each in home.folder.glob("*.db*")),
    ]
    assert not any(hidden in each for each in everything for hidden in ("hidden-token", SECRET[6:]))
    assert "finance" not in str(leaves(ledger, "admin"))


@pytest.mark.parametrize(
    ("status", "headers", "state", "least_wait_s"),
    [
        (302, {"location": "/elsewhere"}, "pending", 5),
        (429, {"retry-after": "900"}, "pending", 900),
        (410, {}, "failed", 0),
        (204, {}, "delivered", 0),
    ],
)
def test_each_response_status_is_handled_and_no_redirect_is_followed(
    ledger, home, receiver, clock, status, headers, state, least_wait_s
):
    receiver.configure(home)
    receiver.answers = [(status, headers)]
    fire(ledger)
    AlertSender(ledger).step()
    [delivery] = deliveries(ledger)
    assert (delivery.state, len(receiver.posts)) == (state, 1)
    assert delivery.due_at - clock.now_ms() >= least_wait_s * 1000


def test_a_destinations_outage_is_logged_when_it_starts_and_ends(ledger, home, receiver, clock, caplog):
    receiver.configure(home)
    receiver.answers = [(500, {})] * 3
    fire(ledger)
    sender = AlertSender(ledger)
    caplog.clear()
    with caplog.at_level("INFO", "ledger.services.alerts"):
        for _ in range(4):
            clock.set(deliveries(ledger)[0].due_at)
            sender.step()
    assert caplog.messages == [
        "alerts are not reaching finance: HTTP 500",
        "alerts are reaching finance again",
    ]


def test_an_attempt_whose_consumer_died_is_made_again(ledger, home, receiver, clock):
    receiver.configure(home)
    fire(ledger)
    [waiting] = deliveries(ledger)
    with ledger.database.writing() as connection:
        outbox.claim(connection, waiting, clock.now_ms())
    assert AlertSender(ledger).step() == 0
    clock.advance(outbox.LEASE_MS / 1000)
    assert AlertSender(ledger).step() == 1


def test_a_destination_that_hangs_does_not_block_ingestion(ledger, home, receiver):
    receiver.configure(home)
    receiver.answering.clear()
    limit(ledger)
    send(ledger, [start(), hit(prompt=80)])
    stop = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        consuming = pool.submit(run_consumer, ledger, stop)
        try:
            assert receiver.heard.wait(30)
            spool(home, [record(home, [hit("r2")], first=2)])
            wait_until(
                lambda: ledger.sizes()["local"] >= 3 or deliveries(ledger)[0].outcome != "no answer yet",
                "the new batch to be recorded",
            )
            assert (ledger.sizes()["local"], deliveries(ledger)[0].outcome) == (3, "no answer yet")
        finally:
            receiver.answering.set()
            stop.set()
        consuming.result()
    assert deliveries(ledger)[0].state == "delivered"


def test_a_ping_says_whether_a_destination_accepts_it_in_time(home, receiver, monkeypatch):
    receiver.configure(home)
    run(home, "budgets", "ping", "finance")
    assert Webhook(SECRET).verify(receiver.posts[0].body, receiver.posts[0].headers)["type"] == "ping"
    monkeypatch.setattr(http_post, "TIMEOUT_S", 0.1)
    receiver.answering.clear()
    assert "timed out" in run(home, "budgets", "ping", "finance", status=1).stderr


def test_an_entitys_alerts_reach_only_its_destinations_and_viewers_even_when_added_late(
    ledger, home, receiver
):
    fire(ledger)
    assert [row["state"] for row in answer(home, "budgets", "alerts")["alerts"]] == ["no_destination"]
    receiver.configure(home, **{name: {"kind": "chat", "entities": [name]} for name in ("alpha", "beta")})
    AlertSender(ledger).step()
    assert [post.path for post in receiver.posts] == ["/alpha/hidden-token"]
    for entity, count in (("alpha", 1), ("beta", 0)):
        with LedgerReader(ledger, Viewer(frozenset({entity}))) as reader:
            assert len(alerts_report(reader).table("alerts").rows) == count


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda url: {"url": url.replace("http", "ftp")}, "must begin with https://"),
        (lambda url: {"url": url + " x"}, "no space"),
        (lambda url: {"url": url.replace("//", "//ana:hidden-token@")}, "password"),
        (lambda url: {"secret": "whsec_hidden-token"}, "24 to 64 random bytes"),
        (lambda url: {"secret": []}, "24 to 64 random bytes"),
        (lambda url: {"entity": "alpha"}, "unknown field `entity`"),
    ],
)
def test_a_bad_destination_is_refused_without_quoting_its_secrets(home, receiver, change, cause):
    settings = {"kind": "webhook", "secret": SECRET} | change(f"{receiver.url}/hidden-token")
    receiver.configure(home, finance=settings)
    said = run(home, "budgets", "ping", "finance", status=2).stderr
    assert cause in said and "hidden-token" not in said and receiver.posts == []
