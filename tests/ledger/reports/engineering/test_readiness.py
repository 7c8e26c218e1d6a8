"""The readiness report's predictions, against the same traffic served in enforce mode."""

import json
from decimal import Decimal

import pytest
from msgspec.structs import replace

from cacheledger.core.context import Context
from cacheledger.core.errors import BadInput
from cacheledger.core.events import HitSegment, PrivateFields
from ledger.access import Viewer
from ledger.analytics.reader import LedgerReader
from ledger.reports.engineering.readiness.report import readiness, summarize_readiness
from ledger.reports.export import to_json
from ledger.services.public_prompts import approve_public_prompt
from tests.support.command import answer
from tests.support.controls import ANA
from tests.support.events import POLICY, T0, exposure, hit, labels, send, start
from tests.support.mixed_traffic import (
    HOUSE_RULES,
    ModelledServer,
    Team,
    hit_rates,
    mixed_traffic,
    predicted_hit_rates,
)
from tests.support.money import load_rates, rate

BOTH = ("user", "conversation")
TEAMS = (
    Team("alpha", "chat", "chat", BOTH),
    Team("alpha", "agent", "agent", ("user",)),
    Team("alpha", "search", "rag"),
    Team("beta", "chat", "chat"),
    Team("beta", "agent", "agent", BOTH),
    Team("beta", "search", "rag", ("user",)),
    Team("gamma", "chat", "chat", BOTH),
    Team("delta", "chat", "chat", BOTH),
    Team(None, None, "chat"),
)
CALLS = mixed_traffic(TEAMS, sessions=6)
NEAREST = POLICY + '[enforcement]\nmissing_id = "nearest"\n'
SHORT_LIVED = NEAREST + "[segments.system]\nttl_s = 10\n[segments.tool_output]\nttl_s = 0\n"
TWO_POINTS = 0.02


def observe(ledger, calls=CALLS, policy=POLICY, **server):
    ledger.apply_policy(policy, "policy", "ana")
    observing = ModelledServer(ledger.home, "observe", policy, **server)
    served = observing.serve_all(calls)
    send(ledger, observing.events)
    return served


def enforce(ledger, calls=CALLS, policy=POLICY, **server):
    return ModelledServer(ledger.home, "enforce", policy, **server).serve_all(calls)


def predict(ledger, viewer=None, **options):
    with LedgerReader(ledger, Viewer(viewer)) as reader:
        return readiness(reader, **options)


def by_project(report, table="projects"):
    return {(row["entity"], row["project"]): row for row in report.table(table).rows}


def cached_tokens(served):
    return sum(each[1] for each in served if each)


@pytest.mark.parametrize(
    "setup",
    [
        {},
        {"page_size": 16, "approved": [HOUSE_RULES]},
        {"policy": NEAREST, "page_size": 16},
        {"policy": NEAREST, "approved": [HOUSE_RULES]},
        {"policy": NEAREST, "capacity": 12_000},
    ],
    ids=["uncached", "paged-approved", "nearest-paged", "nearest-approved", "evicting"],
)
def test_each_projects_predicted_hit_rate_is_within_two_points_of_enforcing(ledger, setup):
    observed = hit_rates(CALLS, observe(ledger, **setup))
    enforced, report = hit_rates(CALLS, enforce(ledger, **setup)), predict(ledger)
    assert report.value("hit_rate_before") == observed["all"] > enforced["all"] + 2 * TWO_POINTS
    assert predicted_hit_rates(report) == pytest.approx(enforced, abs=TWO_POINTS)


@pytest.mark.parametrize(
    ("then", "now"), [(POLICY, NEAREST), (NEAREST, POLICY + '[segments.user]\nscope = "entity"\n')]
)
def test_the_policy_now_in_force_applies_whatever_labelled_the_traffic(ledger, then, now):
    observe(ledger, policy=then)
    ledger.apply_policy(now.replace("2026-01-01", "2026-04-01"), "policy", "ana")
    enforced = hit_rates(CALLS, enforce(ledger, policy=now))
    assert predicted_hit_rates(predict(ledger)) == pytest.approx(enforced, abs=TWO_POINTS)


def test_a_sample_of_the_newest_requests_does_not_start_cold(ledger):
    calls = mixed_traffic(TEAMS[:6], sessions=12)
    observe(ledger, calls, NEAREST)
    report = predict(ledger, requests=100)
    enforced = hit_rates(calls[-100:], enforce(ledger, calls, NEAREST)[-100:])
    assert report.value("hit_rate_after") == pytest.approx(enforced["all"], abs=TWO_POINTS)
    assert f"the newest 100 of the period's {len(calls)} requests" in report.notes[0]
    assert report.table("shared_prompts").rows[0]["entities"] == ["alpha", "beta"]
    with pytest.raises(BadInput, match="from 1 to 200,000"):
        predict(ledger, requests=0)


def test_lifetimes_are_predicted_on_average_since_the_engine_staggers_them(ledger):
    calls = mixed_traffic(TEAMS[:6], sessions=20)
    observed = hit_rates(calls, observe(ledger, calls, SHORT_LIVED))["all"]
    enforced = hit_rates(calls, enforce(ledger, calls, SHORT_LIVED))["all"]
    assert observed - 0.3 > enforced == pytest.approx(predict(ledger).value("hit_rate_after"), abs=TWO_POINTS)


def test_a_flush_empties_every_scopes_copy(ledger):
    calls = mixed_traffic(TEAMS[:6], sessions=1)
    ledger.apply_policy(NEAREST, "policy", "ana")
    servers = [ModelledServer(ledger.home, mode, NEAREST) for mode in ("observe", "enforce")]
    for server in servers:
        served = server.serve_all(calls)
        server.flush()
        served += server.serve_all(calls)
    send(ledger, servers[0].events)
    assert predicted_hit_rates(predict(ledger)) == pytest.approx(hit_rates(calls * 2, served), abs=TWO_POINTS)


def test_refusals_are_counted_by_reason_and_never_look_like_a_saving(ledger):
    policy = POLICY + '[enforcement]\nunlabelled = "refuse"\n'
    load_rates(ledger, rate(input="1000", cache_read="100", output="0"))
    observe(ledger, policy=policy)
    report = predict(ledger)
    assert report.value("refused") == enforce(ledger, policy=policy).count(None)
    rows = by_project(report)
    for project, reason, advice in (
        (("gamma", "chat"), "residency", "permit internal and confidential data from de to ae"),
        (("delta", "chat"), "unknown_entity", "List entity delta"),
        ((None, None), "unlabelled", "an API key"),
    ):
        row = rows[project]
        assert row["requests"] == row["refused"] == row[f"refused_{reason}"] == row["unrefused_requests"]
        assert advice in row["advice"] and row["hit_rate_after"] is None
        assert row["cost_before"] < row["cost_after"] == round(Decimal(row["prompt_tokens"]) / 1000, 2)
    assert rows["alpha", "chat"]["refused"] == 0
    assert summarize_readiness(report).endswith(f"refuse {report.value('refused')} of {len(CALLS)} requests.")


def test_each_change_wins_what_making_it_wins(ledger):
    load_rates(ledger, rate(input="1000", cache_read="100", output="0"))
    observe(ledger)
    report, as_it_is = predict(ledger), cached_tokens(enforce(ledger))
    changes = {row["change"]: row for row in report.table("changes").rows}
    assert changes.keys() == {"nearest_id", "send_ids", "api_key", "residency", "public_prompt"}

    def with_ids(call):
        if not call.context or call.context.conversation:
            return call
        session = call.reply.partition(":")[0].rpartition(" ")[2]
        return call._replace(
            context=replace(call.context, user=call.context.user or session, conversation=session)
        )

    moved = POLICY.replace('jurisdiction = "de" }', 'jurisdiction = "ae" }\ndelta = { jurisdiction = "ae" }')
    keyed = POLICY.replace("[entities]", '[entities]\nnew = { jurisdiction = "ae" }')
    newcomer = Context("new")
    made = {
        "nearest_id": enforce(ledger, policy=NEAREST),
        "residency": enforce(ledger, policy=moved),
        "public_prompt": enforce(ledger, approved=[HOUSE_RULES]),
        "api_key": enforce(
            ledger, [each._replace(context=each.context or newcomer) for each in CALLS], keyed
        ),
        "send_ids": enforce(ledger, list(map(with_ids, CALLS))),
    }
    for change, served in made.items():
        assert changes[change]["won_tokens"] == pytest.approx(cached_tokens(served) - as_it_is, rel=0.1), (
            change
        )
        assert changes[change]["saving"] == round(Decimal(changes[change]["won_tokens"]) * 9 / 10_000, 2)
    best = {project: row["change"] for project, row in by_project(report, "best_changes").items()}
    assert best["beta", "chat"] == best["alpha", "search"] == "nearest_id"
    assert (best["gamma", "chat"], best[None, None]) == ("residency", "api_key")
    assert changes["send_ids"]["advice"] == "Send a conversation id and a user id with each request."


def test_a_shared_opening_is_suggested_until_it_is_approved(ledger):
    calls = mixed_traffic(TEAMS[:6], sessions=2)
    ledger.apply_policy(NEAREST, "policy", "ana")
    server = ModelledServer(ledger.home, "observe", NEAREST)
    server.serve_all(calls)
    send(ledger, server.events)
    sent = len(server.events)
    [row] = answer(ledger.home, "report", "shared-prompts")["shared_prompts"]
    assert (row["types"], row["entities"], row["requests"]) == ("system", ["alpha", "beta"], len(calls))
    assert row["tokens"] == row["won_tokens"] == len(HOUSE_RULES + " ")
    assert row["request_id"] == f"call-{len(calls) - 1}"

    server.approve(HOUSE_RULES)
    server.serve_all(calls)
    send(ledger, server.events[sent:])
    assert not predict(ledger).table("shared_prompts").rows


def test_an_approval_after_the_traffic_is_warned_of_with_the_period_that_avoids_it(ledger):
    calls = mixed_traffic(TEAMS[:2], sessions=1)
    observe(ledger, calls)
    assert not predict(ledger).file_warnings
    approve_public_prompt(ledger, ANA, "rules", HOUSE_RULES)
    [warning] = predict(ledger).file_warnings
    assert warning.startswith(f"{len(calls)} of these requests came before a public prompt was approved")
    since = warning.rpartition(" ")[2].rstrip(".")
    assert answer(ledger.home, "report", "readiness", "--from", since)["requests"] == 0


def test_a_viewer_of_one_entity_learns_nothing_of_another(ledger):
    observe(ledger, policy=NEAREST, approved=[HOUSE_RULES])
    report = predict(ledger, frozenset({"alpha"}))
    assert not report.table("shared_prompts").rows
    shown = json.dumps(to_json(report))
    assert not [name for name in ("beta", "gamma", "delta") if name in shown]
    enforced = hit_rates(CALLS, enforce(ledger, policy=NEAREST, approved=[HOUSE_RULES]))
    predicted = predicted_hit_rates(report)
    del predicted["all"]
    own = {key: each for key, each in enforced.items() if key[0] == "alpha"}
    assert predicted == pytest.approx(own, abs=TWO_POINTS)


def system_hit(request, entity, text, at, cached=0):
    segments = (HitSegment(labels("system", sensitivity="internal", owner=entity), 100, cached),)
    return hit(
        request, entity, 100, cached, at, segments=segments, private=PrivateFields(fingerprints=(text,))
    )


def test_prompts_that_were_computed_at_once_on_two_replicas_are_one_candidate(ledger):
    ledger.apply_policy(POLICY, "policy", "ana")
    for boot, other in (("00000000000000a1", "beta"), ("00000000000000a2", "gamma")):
        first, second, third = (f"{boot}-{number}" for number in range(3))
        events = [
            start(),
            system_hit(first, "alpha", "alpha's", T0),
            system_hit(second, other, f"{other}'s", T0 + 1),
            system_hit(third, other, f"{other}'s", T0 + 2, cached=60),
            exposure(third, other, first, 60, T0 + 2, labels("system", sensitivity="internal")),
        ]
        send(ledger, events, boot=boot)
    [row] = predict(ledger).table("shared_prompts").rows
    assert (row["tokens"], row["entities"], row["requests"]) == (60, ["alpha", "beta", "gamma"], 6)


def test_traffic_that_was_enforced_is_left_out(ledger):
    send(ledger, [start(mode="enforce"), hit()])
    report = predict(ledger)
    assert report.value("requests") == 0 and report.value("hit_rate_after") is None
    assert summarize_readiness(report) == "No engine served a request in observe mode in this period."
