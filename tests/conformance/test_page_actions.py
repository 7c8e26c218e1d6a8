"""What is done on a page reaches every kind of engine, through one PostgreSQL, consumer and Kafka."""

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
from tests.conformance.drivers import ENGINES
from tests.conformance.purging import QUESTION, SHARED, WHOLE, ask, cached_tokens, evicted
from tests.conformance.rig import BERLIN, ENGINE, GULF, POLICY, serving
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

pytestmark = [getattr(pytest.mark, each.name) for each in ENGINES]
FLEET = {f"dubai-{number}": each for number, each in enumerate(ENGINES, 1)}


def joining(home, folder, name):
    """An enforcing server with a spool of its own, which shares only the keys and Kafka with the ledger."""
    (folder / "home").mkdir(parents=True)
    (folder / "home" / "keys").symlink_to(home.folder / "keys")
    engine, settings = FLEET[name], {"CACHELEDGER_MODE": "enforce", "CACHELEDGER_ENGINE": name}
    return serving(folder, engine.three_layers, home.kafka_url, engine=engine, **settings)


@pytest.fixture(scope="module")
def site(tmp_path_factory, kafka, postgres):
    """The policy has no permission for Berlin's data to be in Dubai, where the engines are."""
    folder = tmp_path_factory.mktemp("page-actions")
    home = Home(folder / "home", postgres.create_database(), kafka.topic_url())
    consumer = Server(folder / "consumer.log")
    with ExitStack() as running:
        ledger = running.enter_context(Ledger(home))
        others = (f'[engines.{name}]\njurisdiction = "AE"\n' for name in FLEET if name != ENGINE)
        ledger.apply_policy(POLICY + "".join(others), "policy", "ana")
        for name in FLEET:
            home.engine_keys(name)
        command = [sys.executable, "-m", "cacheledger", "consume"]
        consumer.launch(command, lambda: True, env=os.environ | variables_of(home))
        running.callback(consumer.end, signal.SIGTERM)
        rigs = [running.enter_context(joining(home, folder / name, name)) for name in FLEET]
        for rig in rigs:
            rig.wait_for_ack(0)
        yield SimpleNamespace(
            rigs=rigs, ledger=ledger, open=running.enter_context(DashboardServer(home)).open
        )


def on_each(site, *asked):
    """The cached tokens of one request to each engine."""
    return {cached_tokens(rig, *asked) for rig in site.rigs}


def confirm(site, page, label):
    """Reviews and confirms the form, and waits until every engine has adopted the result."""
    press(page, "Review")
    before = site.ledger.sizes()[ADMIN_LOG]
    press(page, label)
    assert site.ledger.sizes()[ADMIN_LOG] > before
    for rig in site.rigs:
        rig.wait_for_ack(active_controls(site.ledger).version - 1)


def reload_until(page, site, condition, what):
    def shown():
        site.open(page, page.url.split("/", 3)[3])
        return condition()

    wait_until(shown, what)


def test_a_permission_that_is_put_in_force_lets_the_engines_serve_and_cache_what_they_had_refused(site, page):
    for rig in site.rigs:
        with pytest.raises(AssertionError, match="answered 403"):
            ask(rig, "policy", "ana", BERLIN)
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

    assert [on_each(site, "policy", "ana", BERLIN) for _ in range(2)] == [{0}, {WHOLE}]

    def adopted():
        return [row["Has this version"][:3] for row in rows(page, "On the engines")] == ["Yes"] * len(FLEET)

    reload_until(page, site, adopted, "the page")


def test_one_pause_stops_reuse_on_every_engine_until_it_is_resumed(site, page):
    assert [on_each(site, "pause", "ana") for _ in range(2)] == [{0}, {WHOLE}]
    site.open(page, "controls")
    fill(page, "Your name", "ana")
    choose(page, "Entity", GULF)
    fill(page, "Reason", "A drill")
    confirm(site, page, "Confirm")
    assert on_each(site, "pause", "ana") == {0}
    done = f"Acknowledged. Servers done: {len(FLEET)} of {len(FLEET)}."
    reload_until(page, site, page.get_by_text(done).count, "the page")

    pick(page, "Resume reuse")
    choose(page, "Pause", GULF)
    fill(page, "Reason", "It is over")
    confirm(site, page, "Confirm")
    assert on_each(site, "pause", "ana") == {WHOLE}


def test_one_erasure_evicts_the_persons_state_from_every_engine_and_its_receipt_says_so(site, page):
    hers = {rig: ask(rig, "erasure", "erin") for rig in site.rigs}
    assert [on_each(site, "erasure", user) for user in ("bo", "erin")] == [{SHARED}, {WHOLE}]
    for rig in site.rigs:
        rig.settle()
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
    assert all(evicted(rig, answer, "purge") >= QUESTION - 1 for rig, answer in hers.items())
    assert [on_each(site, "erasure", user) for user in ("bo", "erin")] == [{WHOLE}, {SHARED}]
