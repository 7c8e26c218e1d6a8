"""Purges and expiry really evict, on an idle server and on a busy one."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from cacheledger.core.context import Label
from cacheledger.core.events import DecisionEvent, Eviction, PurgeProgress, Store
from tests.conformance.purging import (
    DOCUMENT,
    PUBLIC,
    QUESTION,
    SHARED,
    WHOLE,
    ask,
    cached_tokens,
    check_purge,
    completed,
    evicted,
    start_purge,
)
from tests.conformance.rig import BERLIN, GULF
from tests.support.servers import wait_until


@pytest.fixture
def rig(enforcing):
    enforcing.server.flush_cache()
    return enforcing


def start_long_request(rig, pool, *args):
    """Returns once it is running and has stored its prompt."""
    rig.settle()
    before = len(rig.read(Store))
    answer = pool.submit(ask, rig, *args, new_tokens=64)
    wait_until(lambda: len(rig.read(Store)) > before, "the prompt to be stored", 30)
    return answer


def test_purging_a_person_evicts_their_words_and_leaves_a_colleague_their_hits(rig):
    check_purge(rig)


def test_purging_a_document_evicts_all_that_follows_it_and_no_other_document(rig):
    first, second = ask(rig, "leaked", "ana"), ask(rig, "leaked", "bo")
    ask(rig, "harmless", "ana")

    report = completed(rig, start_purge(rig, entity=GULF, document="leaked"))

    assert evicted(rig, first, "purge") > DOCUMENT and evicted(rig, second, "purge") >= QUESTION - 1
    assert report.evicted == {"device": evicted(rig, first, "purge") + evicted(rig, second, "purge")}
    assert (cached_tokens(rig, "leaked", "bo"), cached_tokens(rig, "harmless", "ana")) == (PUBLIC, WHOLE)


def test_what_followed_a_purged_document_does_not_return_once_the_document_is_computed_again(rig):
    ask(rig, "recomputed", "ana")
    completed(rig, start_purge(rig, entity=GULF, document="recomputed"))

    assert cached_tokens(rig, "recomputed", "ana", question="second") == PUBLIC
    assert cached_tokens(rig, "recomputed", "ana") == SHARED


def test_a_document_with_no_token_of_its_own_is_purged_with_the_token_that_holds_it(rig):
    headers = rig.signed(GULF, labels=(Label(start=1, end=2, document="tiny"),))
    answer = rig.generate(
        "The river runs to the sea, and the sea is never full, for all that the rivers bring", headers, 1
    )
    assert [each.tokens for each in rig.hit(answer["id"]).segments if each.labels.document] == [0]

    report = completed(rig, start_purge(rig, entity=GULF, document="tiny"))

    assert (
        report.evicted["device"] == evicted(rig, answer, "purge") >= rig.rounded(answer["prompt_tokens"]) > 0
    )


def test_purging_an_entity_leaves_the_public_prefix_that_it_computed_and_other_tenants(rig):
    ask(rig, "both", "ana")
    assert cached_tokens(rig, "both", "cem", BERLIN) == PUBLIC

    completed(rig, start_purge(rig, entity=GULF))

    assert (cached_tokens(rig, "both", "cem", BERLIN), cached_tokens(rig, "both", "ana")) == (WHOLE, PUBLIC)


def test_a_purge_holds_at_once_and_waits_for_what_a_request_in_flight_stores(rig):
    with ThreadPoolExecutor() as pool:
        answer = start_long_request(rig, pool, "in-flight", "dana")
        purge = start_purge(rig, entity=GULF, person="dana")
        pending = wait_until(lambda: rig.read(PurgeProgress, purge=purge), "a first report", 30)[0]
        assert pending.in_flight == 1 and pending.remaining["device"] >= QUESTION - 1
        assert cached_tokens(rig, "in-flight", "dana") == SHARED
        answer = answer.result()

    report = completed(rig, purge)

    writer = rig.hit(answer["id"]).request
    stored = sum(each.tokens for each in rig.read(Store, writer=writer))
    assert report.evicted == {"device": stored - SHARED} and stored - SHARED >= QUESTION + 48
    assert evicted(rig, answer, "purge") == stored - SHARED
    assert cached_tokens(rig, "in-flight", "dana") == SHARED


def test_an_idle_server_evicts_what_has_expired_and_keeps_the_rest(rig):
    ask(rig, "lasting", "ana")
    answer = ask(rig, "fleeting", "ana", ttl_s=3)
    writer = rig.hit(answer["id"]).request
    (decision,) = rig.read(DecisionEvent, request=writer)
    expires_at = max(fork.expires_at or 0 for fork in decision.forks)

    wait_until(lambda: evicted(rig, answer, "expiry") >= WHOLE - PUBLIC, "the expiry", 30)

    assert all(each.at >= expires_at and each.segment for each in rig.read(Eviction, writer=writer))
    assert (cached_tokens(rig, "lasting", "ana"), cached_tokens(rig, "fleeting", "ana", ttl_s=3)) == (
        WHOLE,
        PUBLIC,
    )


def test_a_flush_waits_until_the_engine_is_idle_and_then_empties_the_cache(rig):
    ask(rig, "flushed", "cem", BERLIN)
    with ThreadPoolExecutor() as pool:
        answer = start_long_request(rig, pool, "busy", "ana")
        purge = rig.admin_action("flush", None)
        assert wait_until(lambda: rig.read(PurgeProgress, purge=purge), "a first report", 30)[0].remaining
        later = ask(rig, "later", "bo")
        answer = answer.result()

    completed(rig, purge)

    assert evicted(rig, later, "flush") >= WHOLE
    assert evicted(rig, answer, "flush") + evicted(rig, answer, "purge") >= WHOLE + 48
    assert (cached_tokens(rig, "flushed", "cem", BERLIN), cached_tokens(rig, "busy", "ana")) == (0, 0)
