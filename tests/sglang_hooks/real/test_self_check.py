"""The start-up self-check, on each supported SGLang under an unknown version number, whole and broken."""

import json
import subprocess
from pathlib import Path

import pytest

from tests.support import sglang, tiers

pytestmark = pytest.mark.sglang

FAILURES = {
    "hook_target_renamed": "the hook on sglang.srt.mem_cache.common._req_radix_key was not applied",
    "look_up_builds_its_own_key": "look-up and insert keys differ: its own scope found 0 of the 24 tokens",
    "insert_builds_its_own_key": "look-up and insert keys differ: its own scope found 0 of the 24 tokens",
    "both_build_their_own_keys": "the fork does not hold: another scope found 24 tokens",
    "tree_keeps_32_bits_of_a_token": "the fork does not hold: another scope found 24 tokens",
    "custom_params_dropped": "look-up and insert keys differ",
    "last_insert_takes_another_way": "a request that may store only its start left 28 tokens in the cache",
    "cache_takes_other_arguments": "the fork could not be tried on UnifiedRadixCache: TypeError",
    "prefetch_takes_another_way": "the storage tier is not read under the forked key",
    "weight_update_renamed": "UpdateWeightsFromIPCReqInput is gone",
}


def start_releases(folder, **variables):
    tiers.require("sglang", sglang.installed(), sglang.HOW_TO_GET)
    variables |= {"CACHELEDGER_HOME": folder, "CACHELEDGER_ENGINE": "test", "CACHELEDGER_MODE": "enforce"}
    done = subprocess.run(
        [sglang.PYTHON, Path(__file__).with_name("broken_releases.py"), folder / "starts.json"],
        env=sglang.environment(**variables),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return json.loads((folder / "starts.json").read_text())


@pytest.fixture(scope="module")
def current(tmp_path_factory):
    return start_releases(tmp_path_factory.mktemp("current"))


@pytest.fixture(scope="module")
def older(tmp_path_factory):
    return start_releases(tmp_path_factory.mktemp("older"), **sglang.ON_OLDER)


@pytest.fixture(params=["current", "older"])
def starts(request):
    return request.getfixturevalue(request.param)


@pytest.mark.parametrize(
    ("release", "checked"),
    [("unchanged", "hooks, fork, storage keys"), ("all_layers_windowed", "hooks, fork")],
)
def test_an_untested_version_that_works_may_enforce_and_its_cache_is_untouched(starts, release, checked):
    status, log = starts[release]
    assert status == 0 and f".post9 passed the self-check: {checked}\n" in log, log


@pytest.mark.parametrize("release", FAILURES)
def test_a_release_that_breaks_the_plugin_is_stopped_and_told_why(starts, release):
    status, log = starts[release]
    assert status == 2 and "passed" not in log, log
    message = log.split("!" * 78)[1]
    assert message.startswith(f"\ncacheledger: {FAILURES[release]}") and ".post9 is untested" in message


def test_the_order_of_the_older_versions_queue_confirms_no_guess(older):
    status, log = older["queue"]
    assert status == 0 and log.endswith("delayed: colleague\n"), log
