"""What only SGLang does in observe mode: its own routes and settings, and hits that end at any token."""

import pytest

from cacheledger.clock import now_ms
from cacheledger.core.context import Label, sign_context
from cacheledger.core.events import EngineStart, Exposure, Hit, Store
from ledger.access import administrator
from ledger.reports.catalogue.runner import run_report
from tests.conformance.drivers import cached
from tests.conformance.rig import BERLIN, ENFORCED_POLICY, ENGINE, GULF, token_ids, words
from tests.conformance.shared_servers import CAPACITY
from tests.sglang_hooks.real.replay import compare_with_cache_model
from tests.support.events import send
from tests.support.mixed_traffic import Team, hit_rates, mixed_traffic, predicted_hit_rates
from tests.support.servers import wait_until

PUBLIC_SYSTEM = (Label(message=0, scope="public"),)
READINESS_TEAMS = (
    (
        Team(GULF, "chat", "chat", ("user",)),
        Team(BERLIN, "agent", "agent", ("user",)),
        Team(None, None, "chat"),
    ),
    (Team(GULF, "agent", "agent", ("user", "conversation")), Team(BERLIN, "search", "rag")),
)


@pytest.fixture
def rig(observing):
    return observing


def test_the_contract_has_sglangs_own_settings(rig):
    (start,) = wait_until(lambda: rig.read(EngineStart), "the engine's start")
    settings = start.contract.settings
    assert settings["radix_eviction_policy"] == "lru"
    assert settings["max_queued_requests"] == "none"
    assert settings["disable_priority_preemption"] == "false"


def test_warm_up_and_health_checks_are_no_tenants_requests(rig):
    before = len(rig.read(Hit))
    rig.server.open("/health_generate").close()
    rig.settle()
    assert len(rig.read(Hit)) == before + 1
    first = rig.read(Store)[0]
    assert first.labels.public and first.labels.owner is None
    assert not rig.read(Hit, request=first.writer)


def test_scaffolding_alone_is_nobodys_exposure(rig):
    system = {"role": "system", "content": words("scaffold", 10)}
    for entity, question in ((GULF, "Apples?"), (BERLIN, "Pears?")):
        answer = rig.chat(
            [system, {"role": "user", "content": question}], rig.signed(entity, labels=PUBLIC_SYSTEM)
        )
    hit = rig.hit(answer["id"])
    assert hit.cached_tokens == hit.segments[0].tokens + hit.segments[1].tokens
    assert not rig.read(Exposure, request=hit.request)


def test_a_match_that_ends_inside_a_turn_exposes_just_that_part(rig):
    rig.server.flush_cache()
    for entity, country in ((GULF, "France"), (BERLIN, "Spain")):
        answer = rig.chat(
            [{"role": "user", "content": f"What is the capital of {country}?"}], rig.signed(entity)
        )
    hit = rig.hit(answer["id"])
    (exposure,) = rig.read(Exposure, request=hit.request)
    assert (exposure.start, exposure.tokens, exposure.labels.owner) == (0, 5, GULF)


def test_each_prompt_of_a_batch_is_a_request(rig):
    prompts = [token_ids("batch-a", 30), token_ids("batch-b", 20)]
    rig.generate(prompts[0][:10], rig.signed(GULF))
    body = {"input_ids": prompts, "sampling_params": {"max_new_tokens": 2}}
    answers = [each["meta_info"] for each in rig.server.post("/generate", body, rig.signed(BERLIN))]
    hits = [rig.hit(answer["id"]) for answer in answers]
    assert [(hit.prompt_tokens, hit.cached_tokens) for hit in hits] == [(30, 10), (20, 0)]
    assert [answer["cached_tokens"] for answer in answers] == [10, 0]

    answer = rig.server.post(
        "/v1/completions", {"model": "smol", "prompt": prompts, "max_tokens": 2}, rig.signed(GULF)
    )
    assert sum(hit.cached_tokens for hit in rig.hits(answer["id"], 2)) == cached(answer["usage"]) == 29 + 19


def test_a_caller_cannot_write_the_plugins_metadata(rig):
    params = {"max_new_tokens": 1, "custom_params": {"cacheledger.note": "{}", "cacheledger.sample": 3}}
    answer = rig.server.post("/generate", {"text": "Hello", "sampling_params": params}, rig.signed(GULF))
    assert rig.hit(answer["meta_info"]["id"]).caller.entity == GULF


def test_other_routes_are_recorded_too(rig):
    before = len(rig.read(Hit))
    body = {"model": "smol", "query": words("score", 6), "items": [" yes"], "label_token_ids": [10, 11]}
    rig.server.post("/v1/score", body, rig.signed(BERLIN))
    rig.settle()
    assert (rig.read(Hit)[before].endpoint, rig.read(Hit)[before].caller.entity) == ("/v1/score", BERLIN)


def test_the_replays_cache_model_agrees_with_the_real_cache_under_eviction(rig):
    real, modelled = compare_with_cache_model(rig, seed=1, requests=30, page_size=1, capacity=CAPACITY)
    assert real == modelled


def test_readiness_predicts_the_enforcing_servers_hit_rates_within_two_points(rig, enforcing, ledger):
    """Each round of traffic fits the smaller of the two caches."""
    rounds = [mixed_traffic(teams, sessions=1) for teams in READINESS_TEAMS]
    calls = [call for each in rounds for call in each]

    def serve(server):
        served = []
        for each in rounds:
            server.server.flush_cache()
            for call in each:
                headers = {}
                if call.context:
                    token = sign_context(call.context, server.home.key("context"), now_ms() + 600_000)
                    headers["X-Cache-Context"] = token
                answer = server.chat(call.body["messages"], headers, max_tokens=1)
                served.append((answer["usage"]["prompt_tokens"], cached(answer["usage"])))
        server.hit(answer["id"])
        server.server.flush_cache()
        return hit_rates(calls, served)

    rig.settle()
    earlier = len(rig.read())
    observed = serve(rig)
    send(ledger, [*rig.read(EngineStart), *rig.read()[earlier:]], engine=ENGINE)
    for addition in ("", '[enforcement]\nmissing_id = "nearest"\n'):
        ledger.apply_policy(ENFORCED_POLICY + addition, "policy", "ana")
        report = run_report(ledger, administrator("ana"), "readiness")
        with enforcing.under_policy(addition):
            enforced = serve(enforcing)
        print(addition, observed, enforced, predicted_hit_rates(report))
        assert report.value("hit_rate_before") == observed["all"] > enforced["all"] + 0.04
        assert predicted_hit_rates(report) == pytest.approx(enforced, abs=0.02)
    assert report.table("shared_prompts").rows[0]["entities"] == [BERLIN, GULF]
