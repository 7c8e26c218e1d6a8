import subprocess
import sys

import msgspec
import pytest

from cacheledger.core.errors import BadInput
from cacheledger.engine.frontend.policy_file import PolicyFile
from cacheledger.engine.settings import read_settings
from cacheledger.home import Home
from tests.support import sglang


@pytest.fixture(autouse=True)
def engine(tmp_path, monkeypatch):
    monkeypatch.setenv("CACHELEDGER_HOME", str(tmp_path / "engine"))
    monkeypatch.setenv("CACHELEDGER_ENGINE", "dubai-1")


def test_an_unconfigured_plugin_imports_nothing():
    code = (
        "import sys, sglang_hooks.plugin as p; p.load(); assert not {'ledger', 'sglang'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], env=sglang.environment(), check=True)


def test_an_engine_with_a_key_file_makes_no_keys_of_its_own(tmp_path, monkeypatch):
    keys = Home(tmp_path / "ledger").engine_keys("dubai-1")
    (tmp_path / "keys.json").write_bytes(msgspec.json.encode(keys))
    monkeypatch.setenv("CACHELEDGER_ENGINE_KEYS", str(tmp_path / "keys.json"))
    assert read_settings().keys == keys
    assert not (tmp_path / "engine").exists()
    monkeypatch.setenv("CACHELEDGER_ENGINE", "berlin-1")
    with pytest.raises(BadInput, match="holds the keys of 'dubai-1'"):
        read_settings()


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("MODE", "audit", "CACHELEDGER_MODE"),
        ("TRUSTED_GATEWAY", "maybe", "write 1 or 0"),
        ("ENGINE_LISTEN", "http://host", "CACHELEDGER_ENGINE_LISTEN"),
        ("LOG_FORMAT", "xml", "write text or json"),
        ("POLICY", "absent.toml", "absent.toml"),
        ("ENGINE_KEYS", "absent.json", "absent.json"),
        ("KAFKA_URL", "http://127.0.0.1", "kafka://"),
    ],
)
def test_a_bad_setting_is_named(monkeypatch, name, value, message):
    monkeypatch.setenv(f"CACHELEDGER_{name}", value)
    with pytest.raises(BadInput, match=message):
        read_settings()


def test_labelling_follows_the_policy_file_once_it_is_good_and_in_force(tmp_path):
    path = tmp_path / "policy.toml"
    policy = PolicyFile(path)
    assert policy.at(1000).preset == "balanced"
    path.write_text('effective = 1970-01-01T00:00:10Z\npreset = "strict"')
    assert [policy.at(at).preset for at in (5000, 10_000)] == ["balanced", "strict"]
    path.write_text("preset = ")
    assert policy.at(20_000).preset == "strict"
