"""Each cause of a miss, provoked on a real server. The prompts have 33 tokens, so no page is rounded off."""

import time

import pytest

from cacheledger.clock import now_ms
from cacheledger.core.context import Label
from cacheledger.core.controls import ControlTarget
from cacheledger.core.events import DecisionEvent, Miss
from tests.conformance.rig import GULF, token_ids


@pytest.fixture
def why(enforcing, request):
    """Asks for 33 tokens of the test's own, or the prompt given, and returns the causes."""

    def ask(prompt=None, user="u-1", labels=()):
        prompt = prompt or token_ids(request.node.name, 33)
        answer = enforcing.generate(prompt, enforcing.signed(GULF, user, labels=labels), 1)
        found = enforcing.hit(answer["id"]).misses
        assert sum(each.tokens for each in found) == answer["prompt_tokens"] - answer["cached_tokens"]
        return found

    return ask


def test_first_seen_then_the_last_token(why):
    assert why() == (Miss(0, 33, "first_seen"),)
    assert why() == (Miss(0, 1, "last_token"),)


def test_a_changed_prefix_names_its_segment(why):
    labels, stable = (Label(start=4, type="document"),), token_ids("stable", 29)
    why(token_ids("monday", 4) + stable, labels=labels)
    assert why(token_ids("tuesday", 4) + stable, labels=labels) == (
        Miss(0, 4, "first_seen"),
        Miss(1, 29, "changed_prefix", changed=0),
    )


def test_a_colleagues_text_is_out_of_scope_and_a_secret_is_never_stored(why):
    why()
    assert why(user="u-2") == (Miss(0, 33, "out_of_scope"),)
    assert why(labels=(Label(sensitivity="secret"),)) == (Miss(0, 33, "never_stored", "secret"),)


def test_a_new_safety_version_is_a_changed_reuse_key(why, enforcing):
    why()
    with enforcing.under_policy('[enforcement]\nsafety_version = "misses"\n'):
        assert why() == (Miss(0, 33, "reuse_key_changed", "safety"),)


def test_a_kill_switch_is_named(why, enforcing):
    why()
    switch = enforcing.admin_action("switch_off", ControlTarget(entity=GULF))
    try:
        assert why() == (Miss(0, 33, "kill_switch", "kill_switch"),)
    finally:
        enforcing.admin_action("switch_on", switch)


def test_expiry_says_when(why, enforcing):
    why(labels=(Label(ttl_s=1),))
    ends = enforcing.read(DecisionEvent)[-1].forks[0].expires_at
    time.sleep(max(ends - now_ms() + 5, 0) / 1000)
    assert why(labels=(Label(ttl_s=1),)) == (Miss(0, 33, "expired", at=ends),)


def test_a_flush_says_when(why, enforcing):
    why()
    before = now_ms()
    enforcing.server.flush_cache()
    flushed, _ = why()
    assert (flushed.cause, flushed.tokens) == ("flushed", 32) and before <= flushed.at <= now_ms()
