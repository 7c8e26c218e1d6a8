"""What no CPU server can show: slower tiers, disaggregation, and another version of SGLang."""

import json
import subprocess
from collections import Counter
from pathlib import Path

import msgspec
import pytest

from cacheledger.core.events import Event, EventLoss, Eviction, Exposure, Hit, Store
from tests.support import sglang, tiers

pytestmark = pytest.mark.sglang


class Results:
    def __init__(self, scenarios, log):
        self.scenarios, self.log = scenarios, log

    def __call__(self, scenario, kind):
        return [
            each for each in msgspec.convert(self.scenarios[scenario], list[Event]) if isinstance(each, kind)
        ]


@pytest.fixture(scope="module")
def events(tmp_path_factory):
    tiers.require("sglang", sglang.installed(), sglang.HOW_TO_GET)
    folder = tmp_path_factory.mktemp("no-gpu")
    done = subprocess.run(
        [sglang.PYTHON, Path(__file__).with_name("without_gpu.py"), folder / "events.json"],
        env=sglang.environment(CACHELEDGER_HOME=folder, CACHELEDGER_ENGINE="test"),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return Results(json.loads((folder / "events.json").read_text()), done.stderr)


def test_a_chunked_hit_split_over_device_and_host_sums_to_its_total_once(events):
    writer, reader = events("split_over_tiers", Hit)
    assert (reader.cached_tokens, reader.cached_host) == (64, 32)
    served = [(each.tier, each.tokens, each.writer) for each in events("split_over_tiers", Exposure)]
    assert served == [("device", 32, writer.request), ("host", 32, writer.request)]


def test_state_evicted_from_the_device_is_still_resident_on_the_host(events):
    held = Counter()
    for each in events("evicted_from_device", Store | Eviction):
        held[each.tier] += each.tokens if isinstance(each, Store) else -each.tokens
    assert +held == {"host": 64}


def test_a_hit_on_storage_after_a_flush_is_never_clean(events):
    (known,), (unknown,) = (events(name, Exposure) for name in ("from_storage", "from_unseen_storage"))
    assert (known.tokens, known.tier, known.labels.owner, known.consumer) == (64, "storage", "a", "b")
    assert (unknown.tokens, unknown.writer) == (64, None)


def test_prefill_and_decode_nodes_report_64_of_87_once(events):
    hits = [hit for hit in events("disaggregated", Hit) if hit.caller.entity == "b"]
    assert [(hit.prompt_tokens, hit.cached_tokens) for hit in hits] == [(87, 64)]
    assert [each.tokens for each in events("disaggregated", Store) if each.labels.owner == "b"] == [80]


def test_a_salt_lost_on_the_way_to_the_cache_shows_on_the_hit(events):
    assert [each.salts_differ for each in events("lost_salt", Exposure)] == [True]


def test_after_a_loss_writers_are_unknown_and_requests_that_ended_unseen_are_closed(events):
    assert [(each.count, each.reason) for each in events("after_a_loss", EventLoss)] == [(5, "hand-off full")]
    assert [(each.tokens, each.writer) for each in events("after_a_loss", Exposure)] == [(64, None)]
    assert [hit.status for hit in events("after_a_loss", Hit)] == ["finished", "aborted", "finished"]


def test_a_request_whose_samples_never_come_still_has_its_hit(events):
    assert [(hit.samples, hit.status) for hit in events("samples_never_sent", Hit)] == [(3, "aborted")]


def test_tool_calls_are_counted_by_their_opening_token(events):
    assert events("lost_salt", Hit)[0].tool_calls == 2


def test_only_the_first_parallel_rank_records(events):
    assert events.scenarios["recording_ranks"] == [True, False, False]


def test_an_untested_version_and_a_hook_that_was_not_applied_are_reported_loudly(events):
    warning = events.log.split("!" * 78)[1]
    assert "SGLang 9.9.9 is untested" in warning
    assert warning.count("was not applied") == 1 and "RequestRetirer.abandon was not applied" in warning


def test_an_observed_engine_under_ray_says_that_nothing_is_recorded(events):
    assert "--use-ray runs its schedulers in processes that load no plugin" in events.log
