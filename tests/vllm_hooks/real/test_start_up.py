"""Enforce mode does not start where it could be bypassed. Observe mode says what it cannot see."""

import json

import pytest

from cacheledger.core.events import EngineStart, Exposure
from tests.conformance.drivers import VLLM
from tests.conformance.rig import BERLIN, GULF, require, serving, token_ids
from tests.support.servers import wait_until

IMPORT_FAILED = "Failed to load plugin cacheledger"


def example_connector(folder):
    config = {"kv_connector": "ExampleConnector", "kv_role": "kv_both"}
    config["kv_connector_extra_config"] = {"shared_storage_path": str(folder / "connector")}
    return "--kv-transfer-config", json.dumps(config)


def refused_start(server):
    """The log of a server that exits before it serves."""
    require(VLLM)
    with pytest.raises(AssertionError, match="vLLM exited"), server:
        pass
    return server.log.read_text()


def test_vllm_serves_with_no_isolation_if_the_plugin_fails_to_import(plugin_off):
    prompt = token_ids("unprotected", 33)
    assert IMPORT_FAILED in plugin_off.log.read_text()
    assert [VLLM.generate(plugin_off, prompt, None, 1)["cached_tokens"] for _ in range(2)] == [0, 32]


def test_with_require_plugin_it_stops_instead(tmp_path):
    flags = ("--middleware", "vllm_hooks.required.RequirePlugin", *VLLM.three_layers)
    log = refused_start(VLLM.server_without_plugin(tmp_path, flags))
    assert IMPORT_FAILED in log
    assert "vllm_hooks/required.py" in log.rpartition("Traceback")[2]


def test_each_setting_that_defeats_the_fork_is_named_before_the_model_loads(tmp_path):
    flags = (*example_connector(tmp_path), "--prefix-caching-hash-algo", "xxhash")
    settings = {"CACHELEDGER_HOME": tmp_path, "CACHELEDGER_ENGINE": "test", "CACHELEDGER_MODE": "enforce"}
    log = refused_start(VLLM.server(tmp_path, flags, VLLM_USE_RUST_FRONTEND=1, **settings))
    for named in ("ExampleConnector builds", "xxhash lets", "RUST_FRONTEND bypasses"):
        assert named in log.split("!" * 78)[1]
    assert "Loading weights" not in log


def test_an_observed_connector_is_warned_of_and_its_hits_have_no_known_writer(tmp_path):
    """ExampleConnector keys on raw tokens, so it serves another tenant whatever the salt."""
    flags, prompt = (*example_connector(tmp_path), *VLLM.three_layers), token_ids("external", 70)
    with serving(tmp_path, flags, engine=VLLM) as rig, rig.without_faults():
        (start,) = wait_until(lambda: rig.read(EngineStart), "the engine's start")
        (warning,) = start.warnings
        assert "ExampleConnector are not seen" in warning and "storage" in start.contract.tiers
        assert start.contract.settings["kv_connector"] == "ExampleConnector"

        answers = [rig.generate(prompt, rig.signed(each), 1, cache_salt=each) for each in (GULF, BERLIN)]
        hit = rig.hit(answers[1]["id"])

        assert [each["cached_tokens"] for each in answers] == [0, 64]
        assert (hit.cached_tokens, hit.cached_storage, rig.writers(hit)) == (64, 64, {None: 64})
        assert {(each.tier, each.consumer) for each in rig.read(Exposure)} == {("storage", BERLIN)}
