"""The adapter on vLLM's own Scheduler and block pool, with no model."""

import json
import subprocess
from pathlib import Path

import pytest

from tests.support import tiers, vllm

pytestmark = pytest.mark.vllm


@pytest.fixture(scope="module")
def results():
    tiers.require("vllm", vllm.installed(), vllm.HOW_TO_GET)
    command = [vllm.PYTHON, "-P", Path(__file__).with_name("scripted_scheduler.py"), vllm.MODEL]
    done = subprocess.run(command, env=vllm.environment(), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-4000:]
    return json.loads(done.stdout.splitlines()[-1])


@pytest.mark.parametrize("scheduler", ["plain", "asynchronous", "lookahead"])
def test_writers_stores_and_purges_match_the_block_pool_through_every_kind_of_change(results, scheduler):
    """The script compares them after each turn. Here, its traffic must have reached each case."""
    kinds = ("duplicates", "DuplicatesPromoted", "preempted", "pressure", "purge", "flush")
    assert all(results[scheduler].get(kind, 0) >= 2 for kind in kinds), results[scheduler]


def test_the_self_check_fails_until_the_fork_is_hooked(results):
    assert results["unhooked"] == ["requests that must be kept apart get the same block hashes"]
    assert results["hooked"] == []


def test_a_long_answer_is_one_store(results):
    assert results["long answer"] == [40, 8, 192]


def test_samples_are_one_hit_in_whatever_order_they_are_admitted(results):
    assert results["samples"] == [[3, 0, 6]]


def test_a_purge_completes_after_a_failed_load_has_evicted_blocks_from_the_middle(results):
    assert results["from the middle"] == []


def test_precomputed_block_hashes_reach_nothing_of_anothers(results):
    assert results["given hashes"] == [0, 32]


def test_no_fork_is_published_in_kv_events_even_with_a_lookahead(results):
    assert all(keys and not any(keys) for keys in results["extra keys"])


def test_a_connector_is_told_not_to_offload_what_must_not_be_stored(results):
    assert results["offload limits"] == [None, 47, 16, 47]


def test_a_hybrid_cache_is_noticed(results):
    assert [len(each) for each in results["layers"]] == [0, 1]
