"""Enforce mode on a server of three ranks, and on ones that it must refuse."""

import subprocess
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from cacheledger.core.context import Label
from cacheledger.core.controls import ControlTarget
from cacheledger.core.events import Acknowledgement, DecisionEvent, EngineStart, EventLoss, Hit, Store
from tests.conformance.drivers import SGLANG
from tests.conformance.purging import check_purge
from tests.conformance.rig import BERLIN, GULF, enforcing_server, token_ids
from tests.conformance.routes import ask, each_sglang_route, greedy_text, labels, public_tokens
from tests.support import sglang, tiers

pytestmark = pytest.mark.sglang

PAGE = 16
SYSTEM = "You are a careful assistant. You answer in one short and plain sentence, and you never guess."
QUESTION = "Of all the great rivers that flow through the cities of Europe, the one in Paris is called"


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    flags = ("--tp-size", "3", "--page-size", str(PAGE), "--chunked-prefill-size", "64")
    flags += ("--scheduler-recv-interval", "30", *SGLANG.three_layers)
    variables = {"SGLANG_CPU_OMP_THREADS_BIND": "0|1|0", "SGLANG_TEST_RETRACT": 1}
    with enforcing_server(tmp_path_factory.mktemp("ranks"), flags, **variables) as rig:
        yield rig


@each_sglang_route
def test_three_ranks_stop_at_the_public_boundary_and_repeat_in_full(ranks, route):
    gulf, berlin = (ranks.signed(each, route, labels=labels(route, SYSTEM)) for each in (GULF, BERLIN))
    first, other, again = (ask(ranks, route, SYSTEM, QUESTION, each) for each in (gulf, berlin, gulf))
    public, full = public_tokens(ranks, route, SYSTEM) // PAGE * PAGE, (first.prompt - 1) // PAGE * PAGE
    assert (other.cached, again.cached) == (public, full) and 0 < public < full


@each_sglang_route
def test_three_ranks_count_the_same_for_a_right_and_a_wrong_guess(ranks, route):
    def count(pin, entity, user):
        headers = ranks.signed(entity, f"{user}{route}", labels=labels(route, SYSTEM))
        return ask(ranks, route, SYSTEM, f"The PIN is {pin}. {QUESTION}", headers).cached

    count(4821, GULF, "victim")
    public = public_tokens(ranks, route, SYSTEM) // PAGE * PAGE
    assert [count(4821, BERLIN, "right"), count(7305, BERLIN, "wrong")] == [public, public]


@each_sglang_route
def test_three_ranks_write_what_one_rank_writes_with_no_fork(observing, ranks, route):
    headers = ranks.signed(BERLIN, "writer", labels=labels(route, SYSTEM))
    expected = greedy_text(observing.server, route, SYSTEM, QUESTION)
    assert greedy_text(ranks.server, route, SYSTEM, QUESTION, headers) == expected


def test_three_ranks_give_the_same_probabilities_cold_forked_and_warm(observing, ranks):
    """These show a wrong page of the cache where the text of so small a model might not."""
    prompt, public = token_ids("probabilities", 49), (Label(end=PAGE, type="system", scope="public"),)

    def score(rig, entity):
        answer = rig.generate(prompt, rig.signed(entity, labels=public), 4, return_logprob=True)
        return answer["cached_tokens"], [each[0] for each in answer["output_token_logprobs"]]

    expected = pytest.approx(score(observing, GULF)[1], abs=1e-3)
    assert [score(ranks, each) for each in (GULF, BERLIN, BERLIN)] == [(n, expected) for n in (0, PAGE, 48)]


def test_a_retracted_request_keeps_its_scope_and_stores_no_secret(ranks):
    prompt = token_ids("retracted", 60)
    signed = (Label(end=16, type="system", scope="public"), Label(start=40, sensitivity="secret"))
    callers = [ranks.signed(GULF, f"r-{n}", labels=signed) for n in range(3)]
    with ThreadPoolExecutor(3) as pool:
        answers = list(pool.map(lambda each: ranks.generate(prompt, each, 40), callers))
    assert sum(each["num_retractions"] for each in answers) > 0
    assert max(each["cached_tokens"] for each in answers) <= 16
    assert len({tuple(each["output_ids"]) for each in answers}) == 1
    handles = {ranks.hit(each["id"]).request for each in answers}
    assert sum(each.tokens for each in ranks.read(Store) if each.writer in handles) == 16 + 3 * 16


def test_three_ranks_obey_a_switch_a_lifetime_and_a_purge(ranks):
    prompt, headers = token_ids("ranks", 20), ranks.signed(GULF)
    assert [ranks.generate(prompt, headers, 1)["cached_tokens"] for _ in range(2)] == [0, 16]
    switch = ranks.admin_action("switch_off", ControlTarget())
    assert ranks.generate(prompt, headers, 1)["cached_tokens"] == 0
    ranks.admin_action("switch_on", switch)
    brief = ranks.signed(GULF, labels=(Label(ttl_s=3),))
    counts = [ranks.generate(prompt, brief, 1)["cached_tokens"] for _ in range(2)]
    while counts[-2:] != [16, 0]:
        assert len(counts) < 200, counts
        counts.append(ranks.generate(prompt, brief, 1)["cached_tokens"])
    check_purge(ranks)


def test_three_ranks_report_no_event_twice(ranks):
    ranks.settle()
    log = ranks.server.log.read_text()
    assert log.count("cacheledger: enforcing on this rank") == 3 and "cacheledger: fault" not in log
    assert len(ranks.read(EngineStart)) == 1 and not ranks.read(EventLoss)
    hits = ranks.read(Hit)
    assert max(Counter(hit.private.request_id for hit in hits).values()) == 1
    assert sorted(each.request for each in ranks.read(DecisionEvent)) == sorted(hit.request for hit in hits)
    assert max(Counter(each.version for each in ranks.read(Acknowledgement)).values()) == 1
    assert len(set(map(repr, ranks.read(Store)))) == len(ranks.read(Store))


def refused_start(folder, *arguments):
    tiers.require("sglang", sglang.installed(), sglang.HOW_TO_GET)
    settings = {"CACHELEDGER_HOME": folder, "CACHELEDGER_ENGINE": "test", "CACHELEDGER_MODE": "enforce"}
    done = subprocess.run(
        [sglang.PYTHON, *arguments],
        env=sglang.environment(**settings),
        capture_output=True,
        text=True,
        timeout=240,
    )
    assert done.returncode == 2, done.stderr[-3000:]
    return done.stderr.split("!" * 78)[1]


def test_unsupported_flags_stop_the_start_by_name(tmp_path):
    flags = ("--enable-streaming-session", "--enable-mm-global-cache")
    message = refused_start(tmp_path, "-m", "sglang.launch_server", *sglang.FLAGS, *flags)
    assert "--enable-streaming-session keeps" in message and "--enable-mm-global-cache shares" in message


def test_ray_whose_schedulers_load_no_plugin_stops_the_start(tmp_path):
    code = """
from sglang.srt.plugins import load_plugins
from sglang.srt.server_args import ServerArgs
load_plugins()
ServerArgs(model_path="dummy", use_ray=True).check_server_args()"""
    assert "--use-ray runs its schedulers" in refused_start(tmp_path, "-c", code)


def test_a_hook_that_was_not_applied_and_the_rust_front_end_stop_the_start_by_name(tmp_path):
    code = """
import os
from sglang.srt.environ import envs
from sglang.srt.mem_cache.radix_cache import RadixKey
from sglang.srt.plugins import load_plugins
del RadixKey.from_req
os.environ["SGLANG_RUST_SERVER"] = "On"
assert envs.SGLANG_RUST_SERVER.get()
load_plugins()"""
    message = refused_start(tmp_path, "-c", code)
    assert "RadixKey.from_req was not applied" in message and "SGLANG_RUST_SERVER bypasses" in message
