"""The published traces' figures, from the tracker's events."""

from collections import Counter

import pytest

from cacheledger.core.events import Eviction, Exposure, Hit, Reuse, Store
from cacheledger.core.scopes import scope_allows
from ingest.importers.traces import agent, mooncake, ragpulse
from ingest.importers.traces.simulation import SimulationOptions, simulate
from tests.support.tracking import KEYS


def figures(trace, options):
    totals = Counter()

    def count(event):
        if isinstance(event, Hit):
            totals.update(requests=1, prompt=event.prompt_tokens, cached=event.cached_tokens)
        elif isinstance(event, Reuse):
            totals["reused"] += event.tokens
            if isinstance(event, Exposure) and not scope_allows(event.labels.scope, event.shared):
                totals["out_of_scope"] += event.tokens
        elif isinstance(event, Store | Eviction):
            totals["resident"] += event.tokens if isinstance(event, Store) else -event.tokens

    simulate(trace, options, KEYS, "0" * 16, 0, count)
    assert totals["reused"] == totals["cached"]
    assert totals["resident"] <= (options.capacity_tokens or totals["prompt"])
    return totals["requests"], totals["prompt"], totals["cached"], totals["out_of_scope"]


@pytest.fixture(scope="module")
def mooncake_trace(shared_data):
    return list(mooncake.read(shared_data / "mooncake"))


@pytest.fixture(scope="module")
def ragpulse_trace(shared_data):
    return list(ragpulse.read(shared_data / "ragpulse"))


def test_mooncake_in_an_unbounded_cache(mooncake_trace):
    assert figures(mooncake_trace, SimulationOptions("mooncake")) == (12_031, 144_793_823, 54_098_411, 0)


@pytest.mark.parametrize(("capacity", "cached"), [(3_000_000, 20.1e6), (51_000_000, 53.7e6)])
def test_mooncake_in_a_bounded_cache(mooncake_trace, capacity, cached):
    options = SimulationOptions("mooncake", capacity_tokens=capacity)
    assert figures(mooncake_trace, options)[2] == pytest.approx(cached, rel=0.01)


@pytest.mark.parametrize(
    ("sharing", "cached", "out_of_scope"),
    [
        ("global", 6_574_248, 1_109),
        ("segment", 6_573_139, 0),
        ("entity", 6_095_209, 0),
        ("conversation", 2_430_900, 0),
    ],
)
def test_ragpulse_under_each_sharing_mode(ragpulse_trace, sharing, cached, out_of_scope):
    options = SimulationOptions("ragpulse", sharing, 50)
    assert figures(ragpulse_trace, options) == (7_106, 20_917_099, cached, out_of_scope)


def test_agent_conversations_share_no_ids(shared_data, tmp_path):
    for file in (shared_data / "agent-traces").glob("*.json"):
        if file.name != "trace_0291.json":
            (tmp_path / file.name).symlink_to(file)
    assert figures(agent.read(tmp_path), SimulationOptions("agent")) == (355, 24_778_846, 22_235_008, 0)


def test_sub_agents_requests_count_and_match_the_files_own_totals(shared_data):
    trace = agent.read(shared_data / "agent-traces" / "trace_0291.json")
    assert figures(trace, SimulationOptions("agent"))[1] == 2_254_119
