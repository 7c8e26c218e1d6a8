"""What is done on a page reaches a live engine, through PostgreSQL, the consumer and Kafka."""

import os
import re
import signal
import sys
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from cacheledger.core.entries import ADMIN_LOG
from cacheledger.home import Home
from ledger.ledger import Ledger
from tests.sglang_hooks.real.purging import QUESTION, SHARED, WHOLE, ask, cached_tokens, evicted
from tests.sglang_hooks.real.rig import BERLIN, GULF, POLICY, serving
from tests.support.controls import active_controls
from tests.support.dashboard import (
    DashboardServer,
    choose,
    download,
    figure,
    fill,
    pick,
    press,
    rows,
    variables_of,
)
from tests.support.files import pdf_words
from tests.support.servers import Server, wait_until

pytestmark = [pytest.mark.sglang, pytest.mark.kafka, pytest.mark.postgres]


@pytest.fixture(scope="module")
def site(tmp_path_factory, kafka, postgres):
    """The policy has no permission for Berlin's data to be in Dubai, where the engine is."""
    folder = tmp_path_factory.mktemp("page-actions")
    home = Home(folder / "home", postgres.create_database(), kafka.topic_url())
    consumer = Server(folder / "consumer.log")
    with ExitStack() as running:
        ledger = running.enter_context(Ledger(home))
        ledger.apply_policy(POLICY, "policy", "ana")
        home.engine_keys("dubai-1")
        command = [sys.executable, "-m", "cacheledger", "consume"]
        consumer.launch(command, lambda: True, env=os.environ | variables_of(home))
        running.callback(consumer.end, signal.SIGTERM)
        urls = home.kafka_url, home.database_url
        rig = running.enter_context(serving(folder, (), *urls, CACHELEDGER_MODE="enforce"))
        rig.wait_for_ack(0)
        yield SimpleNamespace(rig=rig, ledger=ledger, open=running.enter_context(DashboardServer(home)).open)


def confirm(site, page, label):
    """Reviews and confirms the form, and waits until the engine has adopted the result."""
    press(page, "Review")
    before = site.ledger.sizes()[ADMIN_LOG]
    press(page, label)
    assert site.ledger.sizes()[ADMIN_LOG] > before
    site.rig.wait_for_ack(active_controls(site.ledger).version - 1)


def reload_until(page, site, condition, what):
    def shown():
        site.open(page, page.url.split("/", 3)[3])
        return condition()

    wait_until(shown, what)


def test_a_permission_that_is_put_in_force_lets_the_engine_serve_and_cache_what_it_had_refused(site, page):
    with pytest.raises(AssertionError, match="answered 403"):
        ask(site.rig, "policy", "ana", BERLIN)
    site.open(page, "policy?tab=edit&part=transfers")
    fill(page, "Your name", "ana")
    fill(page, "Reference", "de-to-ae")
    choose(page, "From", "DE")
    choose(page, "To", "AE")
    for kind in ("Internal", "Confidential"):
        choose(page, "Kinds of data", kind)
    press(page, "Save to draft")
    press(page, "Next: review the draft")
    confirm(site, page, "Put in force")

    ask(site.rig, "policy", "ana", BERLIN)
    assert cached_tokens(site.rig, "policy", "ana", BERLIN) == WHOLE
    reload_until(
        page, site, lambda: rows(page, "On the engines")[0]["Has this version"].startswith("Yes"), "the page"
    )


def test_a_pause_stops_reuse_until_it_is_resumed(site, page):
    ask(site.rig, "pause", "ana")
    assert cached_tokens(site.rig, "pause", "ana") == WHOLE
    site.open(page, "controls")
    fill(page, "Your name", "ana")
    choose(page, "Entity", GULF)
    fill(page, "Reason", "A drill")
    confirm(site, page, "Confirm")
    assert cached_tokens(site.rig, "pause", "ana") == 0
    reload_until(page, site, page.get_by_text("Acknowledged. Servers done: 1 of 1.").count, "the page")

    pick(page, "Resume reuse")
    choose(page, "Pause", GULF)
    fill(page, "Reason", "It is over")
    confirm(site, page, "Confirm")
    assert cached_tokens(site.rig, "pause", "ana") == WHOLE


def test_an_erasure_evicts_the_persons_state_and_its_receipt_says_so(site, page):
    hers = ask(site.rig, "erasure", "erin")
    ask(site.rig, "erasure", "bo")
    assert cached_tokens(site.rig, "erasure", "erin") == WHOLE
    site.rig.settle()
    site.open(page, "erasure")
    pick(page, "Erase")
    fill(page, "Your name", "ana")
    choose(page, "Their entity", GULF)
    fill(page, "Person id", "erin")
    fill(page, "Reason", "She asked")
    confirm(site, page, "Erase permanently")
    expect(page).to_have_url(re.compile("erasure="))
    reload_until(page, site, lambda: figure(page, "step").inner_text() == "Receipt issued", "the receipt")

    expect(figure(page, "engines")).to_have_text("Evicted")
    assert "Evicted" in pdf_words(download(page, "Download PDF"))
    assert evicted(site.rig, hers, "purge") >= QUESTION - 1
    assert (cached_tokens(site.rig, "erasure", "bo"), cached_tokens(site.rig, "erasure", "erin")) == (
        WHOLE,
        SHARED,
    )
