"""A real SGLang in enforce mode: what is shared, and what stops a hit. Counts are the server's own."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from cacheledger.clock import now_ms
from cacheledger.core.context import Label
from cacheledger.core.controls import ControlTarget
from cacheledger.core.events import EngineStart, EventLoss, Hit, Store
from ledger.services.controls.targets import TargetSelection, resolve_target
from tests.sglang_hooks.real.checks import assert_no_content, send_marker
from tests.sglang_hooks.real.rig import BERLIN, GULF, cached, token_ids, words
from tests.sglang_hooks.real.routes import ROUTES, ask, each_route, labels, public_tokens, whole_and_streamed
from tests.support.sglang import AS_ADMIN, MODEL

pytestmark = pytest.mark.sglang

CREDENTIAL = "ghp_" + "x7Kq2LmZ9vRt4Bn8Wc3Yd6Hs1Jf5Pa0UeGiO"  # made up


@pytest.fixture
def rig(enforcing):
    yield enforcing
    assert "cacheledger: fault" not in enforcing.server.log.read_text()


def causes(rig, request_id):
    return [each.cause for each in rig.decision(request_id).restrictions]


def asker(rig, route, seed, entity=GULF, user="u-1", question=None, **of_question):
    """A call that asks one question again and again, and the count of its public tokens."""
    system, question = words(f"s{seed}{route}", 6), question or words(f"q{seed}{route}", 6)
    headers = rig.signed(entity, user, labels=labels(route, system, **of_question))
    return lambda: ask(rig, route, system, question, headers), public_tokens(rig, route, system)


def test_the_engine_starts_in_enforce_mode_with_no_warning(rig):
    (start,) = rig.read(EngineStart)
    assert (start.mode, start.warnings) == ("enforce", ())


@each_route
@whole_and_streamed
def test_another_tenant_stops_at_the_public_boundary_and_each_repeats_in_full(rig, route, stream):
    system, question = words(f"s{route}{stream}", 8), words(f"q{route}{stream}", 8)
    gulf, berlin = (rig.signed(each, labels=labels(route, system)) for each in (GULF, BERLIN))
    seen = [ask(rig, route, system, question, each, stream) for each in (gulf, berlin, gulf, berlin)]
    public, full = public_tokens(rig, route, system), seen[0].prompt - 1
    assert [each.cached for each in seen[1:]] == [public, full, full] and seen[0].cached < public < full

    hits = [rig.hit(each.id) for each in seen]
    assert [hit.cached_tokens for hit in hits] == [each.cached for each in seen]
    assert all(reuse.labels.public for reuse in rig.reuses(hits[1]))
    assert rig.writers(hits[3])[hits[1].request] == full - public and None not in rig.writers(hits[3])
    assert rig.decision(seen[1].id).outcome == "cached"


@each_route
def test_a_right_and_a_wrong_guess_at_private_text_look_the_same(rig, route):
    system = words(f"guess{route}", 6)

    def count(pin, entity, user):
        headers = rig.signed(entity, user, labels=labels(route, system))
        return ask(rig, route, system, f"The PIN is {pin}. Remember it.", headers).cached

    count(4821, GULF, "victim")
    guesses = [count(4821, BERLIN, "a"), count(7305, BERLIN, "b"), count(4821, GULF, "colleague")]
    assert guesses == [public_tokens(rig, route, system)] * 3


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


@pytest.mark.parametrize("route", ROUTES[2:])
def test_a_conversations_next_turn_reuses_the_last_answer_too(rig, route):
    headers = rig.signed(GULF, conversation=route)
    turns = [{"role": "user", "content": f"Who wrote Hamlet? ({route})"}]
    first = rig.chat(turns, headers, max_tokens=5)
    turns += [{"role": "assistant", "content": first["choices"][0]["message"]["content"]}]
    turns += [{"role": "user", "content": "When?"}]
    more = {"input": turns, "instructions": None} if route == "/v1/responses" else {"messages": turns}
    second = ask(rig, route, None, "", headers, **more)
    assert second.cached >= first["usage"]["total_tokens"] - 1
    assert None not in rig.writers(rig.hit(second.id))


def test_chunks_samples_and_requests_in_one_batch_keep_to_their_scope(rig):
    prompt, public = token_ids("chunked", 160), (Label(end=140, type="system", scope="public"),)
    callers = [rig.signed(GULF, f"u-{n}", labels=public) for n in range(4)]
    with ThreadPoolExecutor(3) as pool:
        together = list(pool.map(lambda each: rig.generate(prompt, each, 1), callers[:3]))
    assert max(each["cached_tokens"] for each in together) <= 140
    sampled = rig.server.post(
        "/v1/completions", {"model": "smol", "prompt": prompt, "n": 2, "max_tokens": 1}, callers[3]
    )
    assert rig.hit(sampled["id"]).cached_tokens == 140
    assert [rig.generate(prompt, each, 1)["cached_tokens"] for each in callers] == [159] * 4


def test_nothing_is_stored_from_a_secret_on_even_across_chunks(rig):
    prompt = token_ids("secret", 300)
    headers = rig.signed(GULF, labels=(Label(start=200, end=210, sensitivity="secret"),))
    first, second = (rig.generate(prompt, headers, 3) for _ in range(2))
    assert (first["cached_tokens"], second["cached_tokens"]) == (0, 200)
    assert first["output_ids"] == second["output_ids"]
    handles = {rig.hit(each["id"]).request for each in (first, second)}
    assert sum(each.tokens for each in rig.read(Store) if each.writer in handles) == 200


@each_route
def test_a_credential_is_never_stored(rig, route):
    again, public = asker(rig, route, "credential", question=f"Deploy with {CREDENTIAL} today")
    first, second = again(), again()
    assert second.cached == public
    assert causes(rig, second.id) == ["credential"]
    assert all(each.labels.public for each in rig.read(Store, writer=rig.hit(first.id).request))


def test_a_credential_in_token_ids_is_found_too(rig):
    tokens = rig.server.post("/tokenize", {"model": "smol", "prompt": f"use {CREDENTIAL}"})["tokens"]
    assert [rig.generate(tokens, rig.signed(GULF), 1)["cached_tokens"] for _ in range(2)] == [0, 0]


def test_a_kill_switch_stops_hits_on_every_route_within_two_seconds(rig):
    askers = [asker(rig, route, "switch") for route in ROUTES]
    full = [again().prompt - 1 for again, _ in askers]
    other, _ = asker(rig, ROUTES[0], "spared", BERLIN)
    spared = other().prompt - 1
    ordered = now_ms()
    switch = rig.admin_action("switch_off", ControlTarget(entity=GULF, type="user"))
    try:
        assert rig.acknowledged_at(switch) - ordered < 2000
        seen = [again() for again, _ in askers]
        assert [each.cached for each in seen] == [public for _, public in askers]
        assert {rig.decision(each.id).restrictions[0].control for each in seen} == {switch}
        assert other().cached == spared
    finally:
        rig.admin_action("switch_on", switch)
    assert [again().cached for again, _ in askers] == full


def test_a_purge_stops_hits_on_every_route_and_spares_other_people(rig):
    askers = [asker(rig, route, "purge", user="leaver") for route in ROUTES]
    other, _ = asker(rig, ROUTES[0], "purge", user="stayer")
    full = [again().prompt - 1 for again, _ in [*askers, (other, 0)]]
    assert [again().cached for again, _ in askers] == full[:-1]
    rig.admin_action("purge", resolve_target(rig.ledger, TargetSelection(entity=GULF, person="leaver")))
    assert [again().cached for again, _ in askers] == [public for _, public in askers]
    assert other().cached == full[-1]


@each_route
def test_a_hot_prefix_expires_however_often_it_is_hit(rig, route):
    again, public = asker(rig, route, "expiry", ttl_s=4)
    last, deadline = again(), time.monotonic() + 90
    while True:
        before, last = last, again()
        ends = [rig.decision(each.id).forks[-1].expires_at for each in (before, last)]
        if before.cached > public and ends[0] != ends[1]:
            break
        assert time.monotonic() < deadline, "no hit was followed by the end of its lifetime"
    assert last.cached == public
    assert ends[0] <= rig.decision(last.id).at < ends[1]


def test_new_tools_a_new_safety_version_and_new_weights_each_end_reuse(rig):
    messages = [{"role": "system", "content": words("key", 8)}, {"role": "user", "content": "Hello"}]

    def count(**body):
        return cached(rig.chat(messages, rig.signed(GULF), max_tokens=1, **body)["usage"])

    count()
    full = count()
    assert 0 < count(tools=[{"type": "function", "function": {"name": "f", "parameters": {}}}]) < full
    with rig.under_policy('[enforcement]\nsafety_version = "2"\n'):
        assert [count(), count()] == [0, full]
    assert count() == full
    rig.server.post("/update_weight_version", {"new_version": "v2", "abort_all_requests": False}, AS_ADMIN)
    assert [count(rid="new-weights"), count()] == [0, full]
    assert rig.hit("new-weights").reuse_key["weights"] == "update 1, version v2"
    (rig.server.working_directory / "smol").symlink_to(
        MODEL
    )  # SGLang renames the model after the path it loads
    rig.server.post("/update_weights_from_disk", {"model_path": "smol", "flush_cache": False}, AS_ADMIN)
    assert [count(), count()] == [0, full]


@pytest.mark.parametrize("route", ROUTES[2:])
def test_a_salt_holds_even_on_a_route_that_drops_it(rig, route):
    def count(salt):
        return ask(rig, route, words("salted", 4), route, rig.signed(GULF), cache_salt=salt + route)

    first, other, again = count("A"), count("B"), count("A")
    assert (other.cached, again.cached) == (0, first.prompt - 1)


def test_salts_and_keys_that_join_alike_are_different_scopes(rig):
    prompt, pairs = (
        token_ids("joined", 20),
        [("ab", "c"), ("a", "bc"), ("abc", None), (None, "abc"), ("ab", "c")],
    )
    counts = [
        rig.generate(prompt, rig.signed(GULF), 1, cache_salt=salt, extra_key=key) for salt, key in pairs
    ]
    assert [each["cached_tokens"] for each in counts] == [0, 0, 0, 0, 19]


def test_no_content_leaves_an_enforcing_engine_and_no_event_was_lost(rig):
    with rig.under_policy('[enforcement]\nresidency = "uncached"\n'):
        patterns = send_marker(rig)
    rig.settle()
    assert_no_content(patterns, [*rig.plain_records(), rig.server.log.read_bytes()])
    assert not rig.read(EventLoss)
