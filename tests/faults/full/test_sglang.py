"""A real SGLang in enforce mode, whose own answers are the model: Kafka goes, then its tracker, then it."""

import os
import signal
import statistics
import time

import pytest

from cacheledger.core.events import EventLoss
from ledger.access import EVERYONE
from ledger.analytics.reader import LedgerReader
from tests.conformance.rig import ENFORCED_POLICY, GULF, serving, token_ids
from tests.support import command

pytestmark = pytest.mark.sglang

REQUESTS = 20
POLICY = f"{ENFORCED_POLICY}\n[enforcement]\nstale_after_s = 600\n"


def test_sglang_serves_through_each_fault_and_the_ledger_agrees_with_its_answers(served, kafka):
    fleet, answers = served, {}
    fleet.ledger.apply_policy(POLICY, "policy", "ana")
    fleet.home.keys("control")  # Without it, the consumer publishes no controls.
    fleet.consumer()
    urls = f"{kafka.url}/{fleet.url.topic}", fleet.home.database_url
    with serving(fleet.folder, (), *urls, CACHELEDGER_MODE="enforce") as rig:
        stem, headers = token_ids("stem", 64), rig.signed(GULF)

        def ask():
            started = time.perf_counter()
            answer = rig.generate(stem + token_ids(len(answers), 8), headers, 1)
            answers[answer["id"]] = answer["prompt_tokens"], answer["cached_tokens"]
            return answer["cached_tokens"], time.perf_counter() - started

        def median_s():
            cached, seconds = zip(*(ask() for _ in range(REQUESTS)), strict=True)
            assert min(cached) >= len(stem)
            return statistics.median(seconds)

        fleet.wait(lambda: ask()[0] >= len(stem), "the controls to allow reuse")
        before = median_s()
        kafka.kill()
        try:
            down = median_s()
            fleet.wait(lambda: "events wait in" in rig.server.log.read_text(), "the forwarder to give up")
            still_down = median_s()
        finally:
            kafka.start()
        fleet.wait(lambda: answers.keys() <= recorded(fleet).keys(), "the outage's events")
        after = median_s()
        assert "Connection failed" not in rig.server.log.read_text(), "a line for every attempt"
        shown = [f"{each * 1000:.0f} ms" for each in (before, down, still_down, after)]
        print("median latency before, twice during, and after Kafka's outage:", ", ".join(shown))
        assert max(down, still_down) < 2 * max(before, after)
        fleet.wait(lambda: answers.keys() <= recorded(fleet).keys(), "every event")
        assert command.answer(fleet.home, "report", "coverage")["missing_events"] == 0

        safe = set(answers)
        os.kill(rig.server.tracker_pids()[-1], signal.SIGKILL)
        fleet.wait(lambda: ask() and rig.read(EventLoss), "a new tracker")
        in_doubt = answers.keys() - safe
        for _ in range(5):
            ask()
        rig.server.kill()
        fleet.wait(lambda: fleet.ledger.boots()[-1].stopped, "the tracker to report the engine's end")

    fleet.finish()
    found = recorded(fleet)
    assert answers.keys() - found.keys() <= in_doubt
    assert all(found[name] == [answers[name]] for name in answers.keys() & found.keys())
    holes = command.answer(fleet.home, "report", "coverage")["holes"]
    assert {gap["kind"] for gap in holes if gap["boot"]} == {"unknown_tail", "dropped"}
    command.run(fleet.home, "verify")
    print(f"{len(answers)} requests; {len(answers.keys() - found.keys())} lost with the tracker")


def recorded(fleet):
    found = {}
    with LedgerReader(fleet.ledger, EVERYONE) as reader:
        query = "SELECT request_id, prompt_tokens, cached_tokens FROM hits JOIN private USING (request)"
        for row in reader.rows(query):
            found.setdefault(row["request_id"], []).append((row["prompt_tokens"], row["cached_tokens"]))
    return found
