"""`cacheledger what-if` on a trace."""

import json
from random import Random

import pytest

from tests.support.command import answer, run
from tests.support.money import load_rates, rate


@pytest.fixture
def trace(tmp_path):
    """Generated: a public block, then paths through a small tree of blocks."""
    random, lines = Random(1), []
    for number in range(40):
        ids = [1]
        for _ in range(random.randint(1, 4)):
            ids.append(ids[-1] * 3 + random.randrange(3))
        line = {"timestamp": number, "input_length": 512 * len(ids), "output_length": 5, "hash_ids": ids}
        lines.append(json.dumps(line))
    (tmp_path / "trace.jsonl").write_text("\n".join(lines))
    return [tmp_path / "trace.jsonl", "--format", "mooncake", "--entities", 3]


@pytest.mark.parametrize("sharing", ["global", "conversation"])
def test_a_scenario_agrees_with_replay_and_records_nothing(ledger, trace, sharing):
    load_rates(ledger, rate("mooncake", input="1000", cache_write="1250", cache_read="100", output="4000"))
    before, options = ledger.sizes(), [*trace, "--sharing", sharing, "--capacity-tokens", 4096]
    bounded, unbounded = answer(ledger.home, "what-if", *options)["scenarios"]
    assert ledger.sizes() == before
    assert 0 < bounded["cached_tokens"] < unbounded["cached_tokens"]
    run(ledger.home, "replay", *options)
    reported = answer(ledger.home, "report", "summary")
    keys = ("cached_tokens", "out_of_scope_tokens", "currency", "unpriced_tokens")
    assert [bounded[key] for key in keys] == [reported[key] for key in keys]
    assert float(bounded["cost"]) == pytest.approx(float(reported["cost"]), abs=0.005)


def test_the_history_of_an_unbounded_replay_gives_the_traces_own_figures(ledger, trace):
    run(ledger.home, "replay", *trace)
    traced, recorded = (
        {
            row["sharing"]: (row["cached_tokens"], row["out_of_scope_tokens"])
            for row in answer(ledger.home, "what-if", *source, "--capacity-tokens", 512)["scenarios"]
            if row["capacity"] == "unbounded"
        }
        for source in (trace, [])
    )
    assert recorded == traced
    assert len(set(traced.values())) > 1


def test_a_trace_is_unpriced_until_it_names_a_model_with_rates(ledger, trace):
    load_rates(ledger, rate(input="1000", cache_read="100", output="4000"))
    options = ["what-if", *trace, "--sharing", "global"]
    reported = answer(ledger.home, *options)
    assert {(row["cost"], row["unpriced_tokens"]) for row in reported["scenarios"]} == {
        (None, reported["prompt_tokens"] + 200)
    }
    costs = [float(row["cost"]) for row in answer(ledger.home, *options, "--model", "m")["scenarios"]]
    assert len(costs) == 4
    assert costs[0] > costs[-1] > 0


def test_ragpulse_gives_the_reference_figures(home, shared_data):
    options = ["--format", "ragpulse", "--entities", 50, "--sharing", "global", "--capacity-tokens", 10**9]
    rows = answer(home, "what-if", shared_data / "ragpulse", *options)["scenarios"]
    assert {(row["cached_tokens"], row["out_of_scope_tokens"]) for row in rows} == {(6_574_248, 1_109)}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["trace.jsonl"], "--format"),
        (["--format", "agent"], "needs the PATH"),
        (["trace.jsonl", "--format", "mooncake", "--month", "2026-07"], "not for a trace"),
        (["absent.jsonl", "--format", "mooncake"], "no such file"),
        (["--capacity-tokens", 0], "a capacity is"),
        (["--requests", 0], "number of requests"),
    ],
)
def test_bad_input_gets_one_line(home, arguments, cause):
    [line] = run(home, "what-if", *arguments, status=2).stderr.splitlines()
    assert cause in line


def test_a_traces_scenarios_are_drawn_to_scale_and_cost_only_when_priced(ledger, trace):
    options = [*trace, "--sharing", "global", "--capacity-tokens", 4096]

    def charts():
        blocks = (each.splitlines() for each in run(ledger.home, "what-if", *options).stdout.split("\n\n"))
        return {title: [bar.count("#") for bar in bars] for title, *bars in blocks if bars and "|" in bars[0]}

    bounded, unbounded = (row["hit_rate"] for row in answer(ledger.home, "what-if", *options)["scenarios"])
    assert charts()["Hit rate"] == [round(40 * bounded / unbounded), 40]
    assert "Cost" not in charts()
    load_rates(ledger, rate("mooncake", input="1000", cache_read="100", output="4000"))
    assert charts()["Cost"][0] == 40 > charts()["Cost"][1]
