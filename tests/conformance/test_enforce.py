"""Enforce mode: what is shared, and what stops a hit. Counts are the server's own."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from cacheledger.clock import now_ms
from cacheledger.core.context import Label
from cacheledger.core.controls import ControlTarget
from cacheledger.core.events import EngineStart, EventLoss, Store
from ledger.services.controls.targets import TargetSelection, resolve_target
from tests.conformance.checks import assert_no_content, send_marker
from tests.conformance.drivers import cached
from tests.conformance.rig import BERLIN, GULF, shape, token_ids, words
from tests.conformance.routes import ask, greedy_text, labels, public_tokens, whole_and_streamed

CREDENTIAL = "ghp_" + "x7Kq2LmZ9vRt4Bn8Wc3Yd6Hs1Jf5Pa0UeGiO"  # made up
SYSTEM = "You are a careful assistant. You answer in one short and plain sentence, and you never guess."
QUESTION = "Of all the great rivers that flow through the cities of Europe, the one in Paris is called"


@pytest.fixture
def rig(enforcing):
    return enforcing


def causes(rig, request_id):
    return [each.cause for each in rig.decision(request_id).restrictions]


def asker(rig, route, seed, entity=GULF, user="u-1", question=None, **of_question):
    """A call that asks one question again and again, and the count of its public tokens."""
    system, question = words(f"s{seed}{route}", 12), question or words(f"q{seed}{route}", 12)
    headers = rig.signed(entity, user, labels=labels(route, system, **of_question))
    public = public_tokens(rig, route, system)
    assert public > 0 and len(rig.tokenize(question)) > rig.engine.page_size
    return lambda: ask(rig, route, system, question, headers), public


def test_the_engine_starts_in_enforce_mode_with_no_warning(rig):
    (start,) = rig.read(EngineStart)
    assert (start.mode, start.warnings) == ("enforce", ())


@whole_and_streamed
def test_another_tenant_stops_at_the_public_boundary_and_each_repeats_in_full(rig, route, stream):
    system, question = words(f"s{route}{stream}", 12), words(f"q{route}{stream}", 12)
    gulf, berlin = (rig.signed(each, labels=labels(route, system)) for each in (GULF, BERLIN))
    seen = [ask(rig, route, system, question, each, stream) for each in (gulf, berlin, gulf, berlin)]
    public, full = public_tokens(rig, route, system), rig.whole(seen[0].prompt)
    assert [each.cached for each in seen[1:]] == [public, full, full] and seen[0].cached < public < full

    hits = [rig.hit(each.id) for each in seen]
    assert [hit.cached_tokens for hit in hits] == [each.cached for each in seen]
    assert all(reuse.labels.public for reuse in rig.reuses(hits[1]))
    assert rig.writers(hits[3])[hits[1].request] == full - public and None not in rig.writers(hits[3])
    assert rig.decision(seen[1].id).outcome == "cached"


def test_a_right_and_a_wrong_guess_at_private_text_look_the_same(rig, route):
    system = words(f"guess{route}", 12)

    def count(pin, entity, user):
        headers = rig.signed(entity, user, labels=labels(route, system))
        return ask(
            rig, route, system, f"The PIN is {pin}. Remember it well, and tell it to nobody else.", headers
        ).cached

    count(4821, GULF, "victim")
    guesses = [count(4821, BERLIN, "a"), count(7305, BERLIN, "b"), count(4821, GULF, "colleague")]
    assert guesses == [public_tokens(rig, route, system)] * 3


def test_greedy_output_equals_the_plugin_off_output_cold_forked_and_warm(rig, plugin_off, route):
    plugin_off.flush_cache()
    expected = greedy_text(plugin_off, route, SYSTEM, QUESTION)
    callers = [rig.signed(each, route, labels=labels(route, SYSTEM)) for each in (GULF, BERLIN, BERLIN)]
    answers = [greedy_text(rig.server, route, SYSTEM, QUESTION, each) for each in callers]
    assert answers == [expected] * 3 and expected.strip()


def test_a_conversations_next_turn_keeps_its_boundaries_and_reuses_the_last_answer(rig, chat_route):
    headers = rig.signed(GULF, chat_route, conversation="c-1")
    turns = [{"role": "user", "content": "Tell me a long story."}]
    answer = rig.chat(turns, headers, max_tokens=rig.engine.page_size + 4)
    turns += [{"role": "assistant", "content": answer["choices"][0]["message"]["content"]}]
    turns += [{"role": "user", "content": "Go on."}]
    more = {"input": turns, "instructions": None} if chat_route == "/v1/responses" else {"messages": turns}
    following = ask(rig, chat_route, None, "", headers, **more)
    assert following.cached >= rig.whole(answer["usage"]["total_tokens"])

    first, second = rig.hit(answer["id"]), rig.hit(following.id)
    assert shape(second) == ["template", "user", "output", "user"]
    assert [each.tokens for each in second.segments[:2]] == [each.tokens for each in first.segments]
    assert None not in rig.writers(second)
    assert (rig.reuses(second)[-1].labels.type, rig.reuses(second)[-1].writer) == ("output", first.request)


def test_the_output_of_a_public_prompt_is_not_public(rig):
    prompt, public = token_ids("answered", 24), (Label(type="system", scope="public"),)
    headers = rig.signed(GULF, conversation="c-1", labels=public)
    continued = prompt + rig.generate(prompt, headers, 25)["output_ids"]
    assert rig.generate(continued, rig.signed(BERLIN, labels=public), 1)["cached_tokens"] == rig.rounded(24)


def test_chunks_samples_and_requests_in_one_batch_keep_to_their_scope(rig):
    prompt, public = token_ids("chunked", 161), (Label(end=140, type="system", scope="public"),)
    callers = [rig.signed(GULF, f"u-{n}", labels=public) for n in range(4)]
    with ThreadPoolExecutor(3) as pool:
        together = list(pool.map(lambda each: rig.generate(prompt, each, 1), callers[:3]))
    assert max(each["cached_tokens"] for each in together) <= rig.rounded(140)
    sampled = rig.server.post(
        "/v1/completions", {"model": "smol", "prompt": prompt, "n": 2, "max_tokens": 1}, callers[3]
    )
    assert rig.hit(sampled["id"]).cached_tokens == rig.rounded(140)
    assert [rig.generate(prompt, each, 1)["cached_tokens"] for each in callers] == [160] * 4


def test_nothing_is_stored_from_a_secret_on_even_across_chunks(rig):
    prompt = token_ids("secret", 300)
    headers = rig.signed(GULF, labels=(Label(start=200, end=210, sensitivity="secret"),))
    first, second = (rig.generate(prompt, headers, 3) for _ in range(2))
    assert (first["cached_tokens"], second["cached_tokens"]) == (0, rig.rounded(200))
    assert first["output_ids"] == second["output_ids"]
    handles = {rig.hit(each["id"]).request for each in (first, second)}
    assert sum(each.tokens for each in rig.read(Store) if each.writer in handles) == rig.rounded(200)


def test_a_credential_is_never_stored(rig, route):
    again, public = asker(rig, route, "credential", question=f"Deploy with {CREDENTIAL} today")
    first, second = again(), again()
    assert second.cached == public
    assert causes(rig, second.id) == ["credential"]
    assert all(each.labels.public for each in rig.read(Store, writer=rig.hit(first.id).request))


def test_a_credential_in_token_ids_is_found_too(rig):
    tokens = rig.tokenize(f"use {CREDENTIAL}")
    assert [rig.generate(tokens, rig.signed(GULF), 1)["cached_tokens"] for _ in range(2)] == [0, 0]


def test_a_kill_switch_stops_hits_on_every_route_within_two_seconds(rig):
    askers = [asker(rig, route, "switch") for route in rig.engine.routes]
    full = [rig.whole(again().prompt) for again, _ in askers]
    other, _ = asker(rig, "/v1/completions", "spared", BERLIN)
    spared = rig.whole(other().prompt)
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
    askers = [asker(rig, route, "purge", user="leaver") for route in rig.engine.routes]
    other, _ = asker(rig, "/v1/completions", "purge", user="stayer")
    full = [rig.whole(again().prompt) for again, _ in [*askers, (other, 0)]]
    assert [again().cached for again, _ in askers] == full[:-1]
    rig.admin_action("purge", resolve_target(rig.ledger, TargetSelection(entity=GULF, person="leaver")))
    assert [again().cached for again, _ in askers] == [public for _, public in askers]
    assert other().cached == full[-1]


def test_a_hot_prefix_expires_however_often_it_is_hit(rig, route):
    again, public = asker(rig, route, "expiry", ttl_s=2)
    last, deadline = again(), time.monotonic() + 90
    while True:
        before, last = last, again()
        ends = [rig.decision(each.id).forks[-1].expires_at for each in (before, last)]
        if before.cached > public and ends[0] != ends[1]:
            break
        assert time.monotonic() < deadline, "no hit was followed by the end of its lifetime"
    assert last.cached == public
    assert ends[0] <= rig.decision(last.id).at < ends[1]


def test_new_tools_and_a_new_safety_version_each_end_reuse(rig):
    messages = [{"role": "system", "content": words("key", 16)}, {"role": "user", "content": "Hello"}]

    def count(**body):
        return cached(rig.chat(messages, rig.signed(GULF), max_tokens=1, **body)["usage"])

    count()
    full = count()
    tools = [{"type": "function", "function": {"name": "f", "parameters": {}}}]
    assert count(tools=tools, tool_choice="none") < full
    with rig.under_policy('[enforcement]\nsafety_version = "2"\n'):
        assert [count(), count()] == [0, full]
    assert count() == full


def test_a_salt_holds_even_on_a_route_that_drops_it(rig, chat_route):
    def count(salt):
        sent = {"cache_salt": salt + chat_route.rpartition("/")[2]}
        return ask(rig, chat_route, words("salted", 4), chat_route, rig.signed(GULF), **sent)

    first, other, again = count("A"), count("B"), count("A")
    assert other.cached == 0 < again.cached == rig.whole(first.prompt)


def test_no_content_leaves_an_enforcing_engine_and_no_event_was_lost(rig):
    with rig.under_policy('[enforcement]\nresidency = "uncached"\n'):
        patterns = send_marker(rig)
    rig.settle()
    assert_no_content(patterns, [*rig.plain_records(), rig.server.log.read_bytes()])
    assert not rig.read(EventLoss)
