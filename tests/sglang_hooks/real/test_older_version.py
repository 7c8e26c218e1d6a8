"""SGLang 0.5, on one observing server and one enforcing server."""

import json

import pytest

from cacheledger.core.context import Label
from cacheledger.core.controls import ControlTarget
from cacheledger.core.events import EngineStart, EventLoss, Eviction, Exposure, Store
from tests.conformance.purging import PUBLIC, SHARED, WHOLE, ask, check_purge
from tests.conformance.rig import BERLIN, GULF, enforcing_server, serving, token_ids
from tests.conformance.routes import ask as ask_route
from tests.conformance.routes import each_sglang_route, greedy_text, labels, public_tokens
from tests.support import sglang
from tests.support.servers import wait_until

pytestmark = pytest.mark.sglang

FLAGS = ("--max-total-tokens", "512", "--chunked-prefill-size", "64", "--schedule-policy", "lpm")
SYSTEM = "You are a careful assistant. You answer in one short and plain sentence."


def check_start(rig, mode):
    (start,) = wait_until(lambda: rig.read(EngineStart), "the engine's start")
    settings = start.contract.settings
    assert (start.mode, start.warnings) == (mode, ())
    assert (settings["engine"], settings["self_check"]) == ("sglang 0.5.23", "passed")
    assert start.contract.kv_bytes_per_token == 2 * 30 * 3 * 64 * 4


def check_eviction(rig):
    """All that a request stored is reported evicted, once later requests have filled the cache."""
    prompt, headers = token_ids("evicted", 100), rig.signed(GULF)
    writer = rig.hit(rig.generate(prompt, headers)["id"]).request
    for number in range(2):
        rig.generate(token_ids(f"filler-{number}", 300), rig.signed(BERLIN))
    assert rig.generate(prompt, headers)["cached_tokens"] == 0
    rig.settle()
    stored = sum(each.tokens for each in rig.read(Store, writer=writer))
    assert stored == sum(each.tokens for each in rig.read(Eviction, writer=writer, cause="pressure")) == 101


def check_no_fault(rig):
    rig.settle()
    assert not rig.read(EventLoss) and "cacheledger: fault" not in rig.server.log.read_text()


class TestObserve:
    @pytest.fixture(scope="class")
    def rig(self, tmp_path_factory):
        with serving(tmp_path_factory.mktemp("older"), FLAGS, **sglang.ON_OLDER) as rig:
            yield rig

    def test_the_start_is_recorded_with_the_version_and_the_self_check(self, rig):
        check_start(rig, "observe")

    def test_a_hit_names_its_writer_and_another_entity_is_exposed(self, rig):
        prompt = token_ids("observed", 150)
        first, second = (rig.generate(prompt, rig.signed(each)) for each in (GULF, BERLIN))
        writer, reader = rig.hit(first["id"]), rig.hit(second["id"])
        assert (writer.cached_tokens, reader.cached_tokens, second["cached_tokens"]) == (0, 149, 149)
        assert rig.writers(reader) == {writer.request: 149} and reader.output_tokens == 2
        exposures = rig.read(Exposure, request=reader.request)
        assert {(each.labels.owner, each.consumer) for each in exposures} == {(GULF, BERLIN)}

    def test_an_eviction_is_recorded(self, rig):
        check_eviction(rig)

    def test_an_aborted_request_has_its_hit(self, rig):
        sampling = {"max_new_tokens": 400, "ignore_eos": True}
        body = {"input_ids": token_ids("aborted", 9), "sampling_params": sampling, "stream": True}
        with rig.server.open("/generate", body, rig.signed(GULF)) as stream:
            request_id = json.loads(stream.readline()[6:])["meta_info"]["id"]
            rig.server.open("/abort_request", {"rid": request_id}).close()
        assert rig.hit(request_id).status == "aborted"

    def test_a_caller_cannot_pass_for_a_health_check(self, rig):
        rig.generate(token_ids("health", 9), rig.signed(GULF), rid="HEALTH_CHECK_mine")
        assert rig.hit("HEALTH_CHECK_mine").caller.entity == GULF

    def test_nothing_was_lost(self, rig):
        check_no_fault(rig)


class TestEnforce:
    @pytest.fixture(scope="class")
    def rig(self, tmp_path_factory):
        variables = sglang.ON_OLDER | sglang.SPAWNING
        with enforcing_server(tmp_path_factory.mktemp("older"), FLAGS, **variables) as rig:
            yield rig

    def test_the_start_is_recorded_with_the_version_and_the_self_check(self, rig):
        check_start(rig, "enforce")
        assert "SGLang 0.5.23 passed the self-check: hooks, fork" in rig.server.log.read_text()

    def test_each_caller_finds_only_its_own_scope_and_the_hit_names_the_writer(self, rig):
        callers = (("ana", GULF), ("ana", BERLIN), ("bo", GULF), ("ana", GULF))
        answers = [ask(rig, "forked", user, entity) for user, entity in callers]
        assert [each["cached_tokens"] for each in answers] == [0, PUBLIC, SHARED, WHOLE]
        writer, *readers = (rig.hit(each["id"]) for each in answers)
        assert [rig.writers(each) for each in readers] == [
            {writer.request: n} for n in (PUBLIC, SHARED, WHOLE)
        ]

    @each_sglang_route
    def test_every_route_stops_at_the_public_boundary(self, rig, route):
        gulf, berlin = (rig.signed(each, route, labels=labels(route, SYSTEM)) for each in (GULF, BERLIN))
        first, other, again = (
            ask_route(rig, route, SYSTEM, "My PIN?", each) for each in (gulf, berlin, gulf)
        )
        assert (other.cached, again.cached) == (public_tokens(rig, route, SYSTEM), first.prompt - 1)

    def test_the_output_is_the_same_uncached_cold_and_warm(self, rig):
        callers = (None, rig.signed(GULF), rig.signed(GULF))
        (text,) = {greedy_text(rig.server, "/generate", SYSTEM, "Paris is in", each) for each in callers}
        assert text.strip()

    def test_a_secret_is_never_stored(self, rig):
        headers = rig.signed(GULF, labels=(Label(start=70, sensitivity="secret"),))
        assert [rig.generate(token_ids("secret", 90), headers)["cached_tokens"] for _ in range(2)] == [0, 70]

    def test_an_eviction_is_recorded(self, rig):
        check_eviction(rig)

    def test_a_purge_evicts_and_a_switch_holds(self, rig):
        check_purge(rig)
        switch = rig.admin_action("switch_off", ControlTarget())
        assert ask(rig, "purged-person", "bo")["cached_tokens"] == 0
        rig.admin_action("switch_on", switch)

    def test_nothing_was_lost(self, rig):
        check_no_fault(rig)
