"""What only SGLang has in enforce mode: its own routes, parameters and weight updates."""

import subprocess
from pathlib import Path

import pytest

from cacheledger.core.events import Hit, Miss
from cacheledger.engine.request_metadata import FORKS_PARAM, STORE_UNTIL_PARAM
from tests.conformance.drivers import SGLANG, cached
from tests.conformance.rig import BERLIN, GULF, require, token_ids, words
from tests.conformance.routes import RAW, refusal, whole_and_streamed
from tests.support import sglang
from tests.support.sglang import AS_ADMIN, MODEL


@pytest.fixture
def rig(enforcing):
    return enforcing


@pytest.mark.parametrize("route", ["/api/chat", "/api/generate", "/invocations", "/vertex_generate"])
def test_the_routes_of_other_platforms_keep_tenants_apart_and_repeat_in_full(rig, route):
    text = words(f"platform{route}", 8)
    chat = {"model": "smol", "messages": [{"role": "user", "content": text}]}
    ollama = {"stream": False, "options": {"num_predict": 1}}
    sent = {
        "/api/chat": chat | ollama,
        "/api/generate": {"model": "smol", "prompt": text} | ollama,
        "/invocations": chat | {"max_tokens": 1},
        "/vertex_generate": {
            "instances": [{"text": text}],
            "parameters": {"sampling_params": {"max_new_tokens": 1}},
        },
    }[route]
    for entity in (GULF, BERLIN, GULF):
        rig.server.post(route, sent, rig.signed(entity, route))
    rig.settle()
    first, other, again = rig.read(Hit)[-4:-1]
    assert [hit.caller.entity for hit in (first, other, again)] == [GULF, BERLIN, GULF]
    assert all(reuse.labels.type == "template" for reuse in rig.reuses(other))
    assert again.cached_tokens == again.prompt_tokens - 1 >= other.cached_tokens + 8


def test_salts_and_keys_that_join_alike_are_different_scopes(rig):
    prompt, pairs = (
        token_ids("joined", 20),
        [("ab", "c"), ("a", "bc"), ("abc", None), (None, "abc"), ("ab", "c")],
    )
    counts = [
        rig.generate(prompt, rig.signed(GULF), 1, cache_salt=salt, extra_key=key) for salt, key in pairs
    ]
    assert [each["cached_tokens"] for each in counts] == [0, 0, 0, 0, 19]


def test_new_tools_spare_the_template_and_new_weights_end_all_reuse(rig):
    messages = [{"role": "system", "content": words("weights", 8)}, {"role": "user", "content": "Hello"}]

    def count(**body):
        return cached(rig.chat(messages, rig.signed(GULF), max_tokens=1, **body)["usage"])

    count()
    full = count()
    assert 0 < count(tools=[{"type": "function", "function": {"name": "f", "parameters": {}}}]) < full
    rig.server.post("/update_weight_version", {"new_version": "v2", "abort_all_requests": False}, AS_ADMIN)
    assert [count(rid="new-weights"), count()] == [0, full]
    assert rig.hit("new-weights").reuse_key["weights"] == "update 1, version v2"
    (rig.server.working_directory / "smol").symlink_to(
        MODEL
    )  # SGLang renames the model after the path it loads
    rig.server.post("/update_weights_from_disk", {"model_path": "smol", "flush_cache": False}, AS_ADMIN)
    assert [count(), count()] == [0, full]


@pytest.mark.parametrize("route", RAW)
@pytest.mark.parametrize("token", [49152, 2**62 + 5, -1])
@whole_and_streamed
def test_an_id_outside_the_vocabulary_gets_a_400(rig, route, token, stream):
    for ids in ([5, token], [[5, 6], [token, 6]]):
        sent = {"model": "smol", "stream": stream, "input_ids" if route == "/generate" else "prompt": ids}
        status, message = refusal(rig, route, sent, rig.signed(GULF))
        assert status == 400 and f"token id {token} is outside the vocabulary" in message


def test_a_session_is_refused_since_its_prompt_is_joined_in_the_scheduler(rig):
    sent = {"text": "a", "session_params": {"id": "s"}}
    status, message = refusal(rig, "/generate", sent, rig.signed(GULF))
    assert status == 400 and "session_params" in message


def test_a_storage_tier_cannot_be_attached_later(rig):
    sent = {"hicache_storage_backend": "file"}
    status, message = refusal(rig, "/hicache/storage-backend", sent, AS_ADMIN, "PUT")
    assert status == 400 and "does not support a storage tier" in message


def test_other_routes_are_scoped_like_the_rest(rig):
    text = words("elsewhere", 12)
    rig.hit(rig.generate(text, rig.signed(GULF), 1)["id"])
    before = len(rig.read(Hit))
    for headers in (None, None, rig.signed(BERLIN)):
        score = {"model": "smol", "query": text, "items": [" yes"], "label_token_ids": [5]}
        rig.server.post("/v1/score", score, headers)
    ollama = {"model": "smol", "prompt": text, "stream": False, "options": {"num_predict": 1}}
    rig.server.post("/api/generate", ollama)
    rig.settle()
    assert [hit.cached_tokens for hit in rig.read(Hit)[before:-1]] == [0] * 4


def test_a_caller_who_sets_our_parameters_shares_nothing(rig):
    prompt, headers = token_ids("tampered", 20), rig.signed(GULF)
    rig.generate(prompt, headers, 1)
    ours = {"max_new_tokens": 1, "custom_params": {FORKS_PARAM: [0, 1], STORE_UNTIL_PARAM: None}}
    for _ in range(2):
        tampered = rig.generate(prompt, headers, sampling_params=ours)
        assert tampered["cached_tokens"] == 0
        assert rig.decision(tampered["id"]).restrictions[0].cause == "widening"
    assert rig.generate(prompt, headers, 1)["cached_tokens"] == 19


def test_log_probabilities_are_named_as_the_cause_of_a_miss(rig):
    prompt, headers = token_ids("scored", 20), rig.signed(GULF)
    rig.generate(prompt, headers, 1)
    scored = rig.hit(rig.generate(prompt, headers, 1, return_logprob=True, logprob_start_len=5)["id"])
    assert scored.misses == (Miss(0, 14, "log_probabilities"), Miss(0, 1, "last_token"))


def test_the_real_tree_loses_a_chosen_prefix_and_its_dependents_but_nothing_held_or_else():
    require(SGLANG)
    script = Path(__file__).with_name("tree_eviction.py")
    done = subprocess.run([sglang.PYTHON, script], env=sglang.environment(), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    tree, pages = done.stdout.split()[-2:]
    assert tree == "RustUnifiedTreeCore" and int(pages) > 500
