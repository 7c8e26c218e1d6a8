"""Enforce mode fails closed, and refuses in each route's own form."""

import json

import pytest

from cacheledger.clock import now_ms
from cacheledger.core.context import MAX_LABELS, Context, Label, sign_context
from cacheledger.core.events import DecisionEvent, Hit, Store
from cacheledger.core.keys import Key
from tests.conformance.rig import BERLIN, GULF, token_ids, words
from tests.conformance.routes import ask, body, labels, public_tokens, refusal, whole_and_streamed


@pytest.fixture
def rig(enforcing):
    return enforcing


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
        for route in rig.engine.routes:
            system = words(f"away{route}", 12)
            headers = rig.signed(BERLIN, labels=labels(route, system, sensitivity="personal"))
            _, second = (ask(rig, route, system, words("diagnosis", 16), headers) for _ in range(2))
            assert second.cached == public_tokens(rig, route, system)
            assert rig.decision(second.id).restrictions[0].cause == "residency"


@whole_and_streamed
def test_labels_past_the_limit_get_a_400_that_names_it(rig, route, stream):
    headers = rig.signed(GULF) | {"X-Cache-Labels": json.dumps([{}] * (MAX_LABELS + 1))}
    status, message = refusal(rig, route, body(route, "a", "b", stream), headers)
    assert status == 400 and f"the limit is {MAX_LABELS}" in message


def test_a_request_with_no_valid_context_neither_reuses_nor_stores(rig, route):
    system, question = words(f"open{route}", 12), "What is owed?"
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


def test_a_caller_who_widens_a_scope_shares_nothing(rig):
    prompt, headers = token_ids("widened", 20), rig.signed(GULF)
    rig.generate(prompt, headers, 1)
    for _ in range(2):
        widened = rig.generate(prompt, headers | {"X-Cache-Labels": '[{"scope": "public"}]'}, 1)
        assert widened["cached_tokens"] == 0
        assert rig.decision(widened["id"]).restrictions[0].cause == "widening"
    assert rig.generate(prompt, headers, 1)["cached_tokens"] == rig.whole(20)


def test_a_secret_label_written_for_the_other_kind_of_route_still_holds(rig):
    headers = rig.signed(GULF, labels=(Label(message=1, sensitivity="secret"),))
    assert [rig.generate(words("stray", 18), headers, 1)["cached_tokens"] for _ in range(2)] == [0, 0]
