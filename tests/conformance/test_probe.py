"""`cacheledger probe` and the cold slice against an enforcing and an observing server."""

from cacheledger_app.probes.canaries import check_contamination, check_isolation
from cacheledger_app.probes.engine_client import EngineClient, ProbeLimits
from tests.conformance.rig import BERLIN, ENGINE, GULF, token_ids
from tests.support.command import answer


def probe(rig, name, *more):
    common = ("--route", ENGINE, "--tenant", GULF, "--words", 32)
    return answer(rig.home, "probe", name, rig.server.url, *common, *more)


def passed(report):
    return [each["name"] for each in report["checks"] if each["result"] == "passed"]


def test_the_canary_passes_in_enforce_mode_and_is_the_routes_evidence(enforcing):
    report = probe(enforcing, "isolation", "--other-tenant", BERLIN)
    assert passed(report) == [
        "same_tenant_hit",
        "other_tenant",
        "no_context",
        "other_tenant_reversed",
        "other_user",
    ]
    shown = answer(enforcing.home, "contract", "show", ENGINE)["probes"]
    assert ("isolation", "passed") in [(row["probe"], row["result"]) for row in shown]


def test_a_planted_document_ends_with_its_turn(enforcing):
    engine = EngineClient(enforcing.server.url, enforcing.home.key("context"), ProbeLimits(seconds=300))
    turn, conversation, later = (check.result for check in check_contamination(engine, GULF, 32))
    assert (turn, conversation) == ("passed", "passed")
    assert later != "failed"  # So small a model may not repeat a random number at all.


def test_warm_answers_equal_cold_ones_and_survive_chaos(enforcing):
    few = ("--count", 1, "--output-tokens", 10)
    cold, warm = probe(enforcing, "ab", *few)["arms"]
    assert (cold["cached_tokens"], warm["cached_tokens"]) == (0, enforcing.whole(warm["prompt_tokens"]))
    assert len(passed(probe(enforcing, "chaos", *few))) == 4


def test_a_request_in_the_cold_slice_reuses_nothing_and_says_why(enforcing):
    prompt, headers = token_ids("cold slice", 20), enforcing.signed(GULF)
    enforcing.generate(prompt, headers)
    with enforcing.under_policy("[enforcement]\ncold_share = 1\n"):
        cold = enforcing.generate(prompt, headers)
    assert cold["cached_tokens"] == 0
    assert enforcing.generate(prompt, headers)["cached_tokens"] == enforcing.whole(20)
    assert [each.cause for each in enforcing.decision(cold["id"]).restrictions] == ["cold_slice"]


def test_the_isolation_canary_fails_in_observe_mode(observing):
    engine = EngineClient(observing.server.url, observing.home.key("context"), ProbeLimits(seconds=300))
    found = {check.name: check.result for check in check_isolation(engine, GULF, BERLIN, 32)}
    assert (found.pop("same_tenant_hit"), list(found.values())) == ("passed", ["failed"] * 4)


def test_a_planted_document_outlives_its_turn_and_conversation_in_observe_mode(observing):
    checks = check_contamination(
        EngineClient(observing.server.url, observing.home.key("context"), ProbeLimits(seconds=300)), GULF, 32
    )
    assert [next(checks).result for _ in range(2)] == ["failed", "failed"]
