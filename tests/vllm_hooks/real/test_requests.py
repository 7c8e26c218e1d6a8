"""Requests that vLLM treats in a way of its own, each of which could mislead the ledger."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from cacheledger.core.context import Label
from cacheledger.core.events import EngineStart, Eviction, Hit, Miss, Store
from cacheledger.engine.request_metadata import FORKS_PARAM, STORE_UNTIL_PARAM
from tests.conformance.drivers import VLLM, cached
from tests.conformance.purging import completed, start_purge
from tests.conformance.rig import BERLIN, GULF, token_ids
from tests.conformance.routes import refusal, whole_and_streamed
from tests.support.servers import wait_until
from vllm_hooks.versions import TESTED_VERSIONS

PUBLIC = (Label(end=20, type="system", scope="public"),)


def stored(rig, hit):
    return sum(each.tokens for each in rig.read(Store, writer=hit.request))


def test_the_contract_has_vllms_own_settings(observing):
    (start,) = wait_until(lambda: observing.read(EngineStart), "the engine's start")
    settings = start.contract.settings
    assert settings["engine"].removeprefix("vllm ") in TESTED_VERSIONS
    assert (settings["max_num_seqs"], settings["max_num_batched_tokens"]) == ("8", "128")
    assert (settings["async_scheduling"], settings["prefix_caching_hash_algo"]) == ("true", "sha256")


def test_a_repeat_stores_its_last_block_again_and_a_purge_evicts_both_copies(enforcing):
    rig, prompt = enforcing, token_ids("duplicate", 64)
    headers = rig.signed(GULF, "duplicated")
    first, again = (rig.hit(rig.generate(prompt, headers, 1)["id"]) for _ in range(2))
    assert (again.cached_tokens, stored(rig, first), stored(rig, again)) == (48, 64, 16)

    report = completed(rig, start_purge(rig, entity=GULF, person="duplicated"))

    assert report.evicted == {"device": 80}
    assert sum(each.tokens for each in rig.read(Eviction, writer=again.request, cause="purge")) == 16
    rig.generate(prompt[:49], headers, 1)
    assert rig.generate([*prompt, 7], headers, 1)["cached_tokens"] == 48


def test_a_preempted_request_keeps_its_output_and_scope_and_stores_no_secret(enforcing):
    rig, prompt = enforcing, token_ids("preempted", 60)
    headers = rig.signed(GULF, labels=(*PUBLIC, Label(start=40, sensitivity="secret")))
    expected = rig.generate(prompt, None, 24)["output_ids"]
    rig.settle()
    stores, preemptions = len(rig.read(Store)), VLLM.preemptions_so_far(rig.server)
    with ThreadPoolExecutor() as pool:
        running = pool.submit(rig.generate, prompt, headers, 24)
        wait_until(lambda: len(rig.read(Store)) > stores, "the prompt to be stored", 30)
        assert rig.server.post("/reset_prefix_cache?reset_running_requests=true", {})["success"]
    hit = rig.hit(running.result()["id"])

    assert VLLM.preemptions_so_far(rig.server) == preemptions + 1
    assert running.result()["output_ids"] == expected
    assert (hit.cached_tokens, hit.output_tokens, stored(rig, hit)) == (0, 24, 2 * 32)
    callers = (rig.signed(BERLIN, labels=PUBLIC), headers)
    assert [rig.generate(prompt, each, 1)["cached_tokens"] for each in callers] == [16, 32]


def test_three_cold_samples_are_one_miss_although_two_hit_the_first(observing):
    rig, body = observing, {"model": "smol", "prompt": token_ids("cold", 70), "max_tokens": 2, "n": 3}
    answer = rig.server.post("/v1/completions", body | {"ignore_eos": True}, rig.signed(GULF))
    rig.settle()
    hit = rig.hit(answer["id"])
    assert (hit.cached_tokens, cached(answer["usage"]), hit.samples, hit.output_tokens) == (0, 0, 3, 6)
    assert not rig.reuses(hit) and stored(rig, hit) == 64


@pytest.mark.parametrize("samples", [1, 2])
def test_callers_who_choose_one_request_id_are_not_confused(enforcing, samples):
    """The id looks like one that vLLM gives a sample, and both requests run at once."""
    rig, chosen = enforcing, f"1_order-{samples}"
    body = {
        "model": "smol",
        "prompt": token_ids(chosen, 33),
        "max_tokens": 6,
        "ignore_eos": True,
        "n": samples,
    }

    def send(entity):
        return rig.server.post("/v1/completions", body, rig.signed(entity) | {"X-Request-Id": chosen})["id"]

    with ThreadPoolExecutor() as pool:
        (shared,) = set(pool.map(send, (GULF, BERLIN)))
    hits = rig.hits(shared, 2)
    assert sorted(hit.caller.entity for hit in hits) == [BERLIN, GULF]
    assert {(hit.cached_tokens, hit.samples, hit.output_tokens) for hit in hits} == {
        (0, samples, 6 * samples)
    }
    assert all(hit.private.header_ids == (chosen,) for hit in hits)


def test_a_caller_who_asks_for_full_kv_reports_turns_no_hit_into_a_store(enforcing):
    rig, prompt = enforcing, token_ids("full", 49)
    writer = rig.hit(rig.generate(prompt, rig.signed(GULF), 1)["id"])
    asked = {"vllm_xargs": {"kv_cache_report_mode": "full"}}
    reader = rig.hit(rig.generate(prompt, rig.signed(GULF), 1, **asked)["id"])
    assert (rig.writers(reader), stored(rig, reader)) == ({writer.request: 48}, 0)


def test_a_caller_cannot_set_the_plugins_metadata(enforcing):
    rig, prompt = enforcing, token_ids("forged", 33)
    ours = {FORKS_PARAM: [0, 1]}
    action = {"action_id": "a", "action_type": "cacheledger.metadata", "action_version": "1.0"}
    hints = {"protocol_version": "0.1", "message_id": "m"}
    hints["actions"] = [action | {"payload": ours | {STORE_UNTIL_PARAM: None}}]
    for headers in (rig.signed(GULF), rig.signed(BERLIN), None):
        assert rig.generate(prompt, headers, 1, vllm_xargs=ours, kv_hints=hints)["cached_tokens"] == 0


def test_prompt_log_probabilities_skip_reuse_but_still_store(observing):
    rig, prompt = observing, token_ids("scored", 33)
    answers = [rig.generate(prompt, rig.signed(GULF), 1, prompt_logprobs=1) for _ in range(2)]
    first, second = (rig.hit(each["id"]) for each in answers)
    assert (
        [each["cached_tokens"] for each in answers] == [first.cached_tokens, second.cached_tokens] == [0, 0]
    )
    assert second.misses == (Miss(0, 32, "log_probabilities"), Miss(0, 1, "last_token"))
    assert (stored(rig, first), stored(rig, second)) == (32, 32)
    assert rig.writers(rig.hit(rig.generate(prompt, rig.signed(GULF), 1)["id"])) == {first.request: 32}


@pytest.mark.parametrize("token", [49152, 2**62 + 5, -1])
@whole_and_streamed
def test_an_id_outside_the_vocabulary_is_refused_and_never_reaches_the_cache(enforcing, token, stream):
    rig, sent = enforcing, {"model": "smol", "prompt": [5] * 20 + [token], "stream": stream}
    rig.settle()
    hits = len(rig.read(Hit))
    if stream and token > 0:  # vLLM has begun the response by the time it compares ids with the vocabulary.
        (event,) = rig.server.post("/v1/completions", sent, rig.signed(GULF))
        assert event["error"]["code"] == 400
    else:
        assert refusal(rig, "/v1/completions", sent, rig.signed(GULF))[0] == 400
    rig.settle()
    assert len(rig.read(Hit)) == hits + 1


def test_the_route_that_takes_only_tokens_is_scoped_like_the_rest(enforcing):
    rig, route = enforcing, "/inference/v1/generate"
    sent = {"model": "smol", "token_ids": token_ids("tokens", 49), "sampling_params": {"max_tokens": 1}}
    answers = [rig.server.post(route, sent, rig.signed(each, labels=PUBLIC)) for each in (GULF, BERLIN, GULF)]
    hits = [rig.hit(each["request_id"]) for each in answers]
    assert [hit.cached_tokens for hit in hits] == [cached(each["usage"]) for each in answers] == [0, 16, 48]
    assert {hit.endpoint for hit in hits} == {route}
