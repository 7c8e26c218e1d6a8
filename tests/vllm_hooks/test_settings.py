"""The adapter's start-up, as far as it needs no vLLM."""

import json
import subprocess
import sys
from types import SimpleNamespace

import pytest

from cacheledger.engine.hooks import Hook
from tests.support.engine_server import engine_environment
from vllm_hooks.patching import apply_hooks
from vllm_hooks.unsupported_settings import cache_tiers, find_unforked, find_unseen


def config(
    connector=None,
    module=None,
    extra=(),
    algorithm="sha256",
    drafts=None,
    embeds=False,
    lookahead=0,
    others=False,
):
    transfer = SimpleNamespace(
        kv_connector=connector, kv_connector_module_path=module, kv_connector_extra_config=dict(extra)
    )
    return SimpleNamespace(
        kv_transfer_config=connector and transfer,
        cache_config=SimpleNamespace(prefix_caching_hash_algo=algorithm),
        model_config=SimpleNamespace(enable_prompt_embeds=embeds),
        speculative_config=drafts and SimpleNamespace(method=drafts),
        num_hash_lookahead_tokens=lookahead,
        ec_transfer_config=others or None,
        aux_output_config=SimpleNamespace(enabled=others),
        parallel_config=SimpleNamespace(enable_elastic_ep=others),
    )


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({}, None),
        (
            {
                "connector": "OffloadingConnector",
                "algorithm": "sha256_cbor",
                "drafts": "eagle",
                "lookahead": 1,
            },
            None,
        ),
        (
            {"connector": "LMCacheConnectorV1"},
            "LMCacheConnectorV1 builds its keys from the prompt's own tokens",
        ),
        ({"connector": "SimpleCPUOffloadConnector"}, "cannot be told to leave out"),
        ({"connector": "MultiConnector"}, "MultiConnector has not been shown"),
        ({"connector": "OffloadingConnector", "module": "mine"}, "has not been shown"),
        ({"connector": "OffloadingConnector", "extra": {"secondary_tiers": [{"type": "fs"}]}}, None),
        (
            {"connector": "OffloadingConnector", "extra": {"secondary_tiers": [{"type": "p2p"}]}},
            "not been shown",
        ),
        ({"connector": "OffloadingConnector", "extra": {"spec_module_path": "mine"}}, "not been shown"),
        ({"algorithm": "xxhash"}, "--prefix-caching-hash-algo xxhash"),
        ({"drafts": "suffix"}, "suffix"),
        ({"embeds": True}, "--enable-prompt-embeds"),
        ({"lookahead": 2}, "several later tokens"),
    ],
)
def test_each_unsupported_setting_is_named(settings, named):
    found = find_unseen(config(**settings)) + find_unforked(config(**settings))
    assert [named in each for each in found] == [True] * bool(named)


def test_other_stores_and_late_cores_are_refused():
    flags = [each.split()[0] for each in find_unforked(config(others=True))]
    assert flags == ["--ec-transfer-config", "--enable-return-routed-experts", "--enable-elastic-ep"]


def test_a_connector_counts_as_storage_unless_it_stays_in_the_hosts_memory():
    tiered = config("OffloadingConnector", extra={"spec_name": "TieringOffloadingSpec"})
    tiers = [
        cache_tiers(each)[-1] for each in (config(), config("OffloadingConnector"), tiered, config("Other"))
    ]
    assert tiers == ["device", "host", "storage", "storage"]


def test_a_target_that_is_gone_is_reported_and_the_others_are_hooked(monkeypatch):
    monkeypatch.setattr(json, "dumps", json.dumps)
    calls = []
    hooks = [Hook(each, before=calls.append) for each in ("json:gone", "gone:name", "json:dumps")]
    assert apply_hooks(hooks) == ["json:gone", "gone:name"]
    assert (json.dumps(1), calls) == ("1", [1])


def test_the_plugin_is_inert_until_it_is_configured():
    script = (
        "import sys, vllm_hooks.plugin as p; p.load(); print(*(m for m in sys.modules if 'engine.' in m))"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], env=engine_environment({}), capture_output=True, text=True
    )
    assert (done.returncode, done.stdout.split()) == (0, ["cacheledger.engine.startup"])
