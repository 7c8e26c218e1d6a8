"""A real SGLang in enforce mode fails closed, and refuses in each route's own form."""

import json

import pytest

from cacheledger.clock import now_ms
from cacheledger.core.context import MAX_LABELS, Context, Label, sign_context
from cacheledger.core.events import DecisionEvent, Hit, Store
from cacheledger.core.keys import Key
from cacheledger.engine.request_metadata import FORKS_PARAM, STORE_UNTIL_PARAM
from tests.sglang_hooks.real.rig import BERLIN, GULF, token_ids, words
from tests.sglang_hooks.real.routes import (
    RAW,
    ROUTES,
    ask,
    body,
    each_route,
    labels,
    public_tokens,
    refusal,
    whole_and_streamed,
)
from tests.support.sglang import AS_ADMIN

pytestmark = pytest.mark.sglang


@pytest.fixture
def rig(enforcing):
    return enforcing


@each_route
@whole_and_streamed
def test_data_that_may_not_be_here_gets_a_403_and_never_reaches_the_model(rig, route, stream):
    rig.settle()
    hits, refused = len(rig.read(Hit)), len(rig.read(DecisionEvent, outcome="refused"))
    headers = rig.signed(BERLIN, labels=labels(route, "Be brief.", sensitivity="personal"))
    status, message = refusal(rig, route, body(route, "Be brief.", "My diagnosis", stream), headers)
    assert status == 403 and "personal data of berlin-insurer" in message
    rig.settle()
    assert len(rig.read(Hit)) == hits + 1
    (decision,) = rig.read(DecisionEvent, outcome="refused")[refused:]
    assert (decision.entity, decision.restrictions[0].cause) == (BERLIN, "residency")


def test_where_policy_says_so_such_data_is_served_uncached(rig):
    with rig.under_policy('[enforcement]\nresidency = "uncached"\n'):
        for route in ROUTES:
            system = words(f"away{route}", 4)
            headers = rig.signed(BERLIN, labels=labels(route, system, sensitivity="personal"))
            _, second = (ask(rig, route, system, "My diagnosis is this", headers) for _ in range(2))
            assert second.cached == public_tokens(rig, route, system)
            assert rig.decision(second.id).restrictions[0].cause == "residency"


@each_route
@whole_and_streamed
def test_labels_past_the_limit_get_a_400_that_names_it(rig, route, stream):
    headers = rig.signed(GULF) | {"X-Cache-Labels": json.dumps([{}] * (MAX_LABELS + 1))}
    status, message = refusal(rig, route, body(route, "a", "b", stream), headers)
    assert status == 400 and f"the limit is {MAX_LABELS}" in message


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


@each_route
def test_a_request_with_no_valid_context_neither_reuses_nor_stores(rig, route):
    system, question = words(f"open{route}", 4), "What is owed?"
    context = Context(GULF, "claims", "u-1", labels=labels(route, system))
    key = rig.home.key("context")
    good, expired, unknown = (
        {"X-Cache-Context": sign_context(context, signer, now_ms() + lasts_ms)}
        for signer, lasts_ms in ((key, 600_000), (key, -600_000), (Key(key.name, bytes(32)), 600_000))
    )
    ask(rig, route, system, question, good)
    for headers in (None, expired, unknown):
        seen = ask(rig, route, system, question, headers)
        assert seen.cached == 0 and not rig.read(Store, writer=rig.hit(seen.id).request)
        assert rig.decision(seen.id).restrictions[0].cause == "no_context"


def test_a_caller_who_widens_a_scope_or_sets_our_parameters_shares_nothing(rig):
    prompt, headers = token_ids("tampered", 20), rig.signed(GULF)
    rig.generate(prompt, headers, 1)
    ours = {"max_new_tokens": 1, "custom_params": {FORKS_PARAM: [0, 1], STORE_UNTIL_PARAM: None}}
    for _ in range(2):
        widened = rig.generate(prompt, headers | {"X-Cache-Labels": '[{"scope": "public"}]'}, 1)
        tampered = rig.generate(prompt, headers, sampling_params=ours)
        for each in (widened, tampered):
            assert each["cached_tokens"] == 0
            assert rig.decision(each["id"]).restrictions[0].cause == "widening"
    assert rig.generate(prompt, headers, 1)["cached_tokens"] == 19


def test_a_secret_label_written_for_the_other_kind_of_route_still_holds(rig):
    headers = rig.signed(GULF, labels=(Label(message=1, sensitivity="secret"),))
    assert [rig.generate(words("stray", 9), headers, 1)["cached_tokens"] for _ in range(2)] == [0, 0]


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
