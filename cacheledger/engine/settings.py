"""The plugin's configuration: environment variables, which all of the engine's processes inherit."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from cacheledger.core.errors import BadInput
from cacheledger.core.keys import EngineKeys
from cacheledger.core.policy.model import Policy
from cacheledger.core.policy.parser import MAX_POLICY_BYTES, parse_policy
from cacheledger.files import read_text
from cacheledger.home import Home
from cacheledger.key_files import read_engine_keys
from cacheledger.monitoring.address import ListenAddress
from cacheledger.monitoring.logs import json_logs_enabled

_YES, _NO = ("1", "true", "yes", "on"), ("", "0", "false", "no", "off")


@dataclass(frozen=True)
class EngineSettings:
    keys: EngineKeys
    spool: Path
    kafka_url: str | None
    policy_file: Path
    mode: Literal["observe", "enforce"]
    trusted_gateway: bool
    release: str | None
    route: str | None
    home: Home
    listen: ListenAddress | None = None
    json_logs: bool = False
    require_policy: bool = False


def read_settings(home: Home | None = None, *, check_policy: bool = True) -> EngineSettings:
    """Raises BadInput, naming the variable or file."""
    home = home or Home.from_environment()
    name, key_file = _variable("ENGINE"), _variable("ENGINE_KEYS")
    keys = read_engine_keys(Path(key_file).expanduser()) if key_file else home.engine_keys(name)
    if name and name != keys.engine:
        raise BadInput(f"CACHELEDGER_ENGINE is {name!r}, but {key_file} holds the keys of {keys.engine!r}")
    if (mode := _variable("MODE").lower() or "observe") not in ("observe", "enforce"):
        raise BadInput(f"CACHELEDGER_MODE is {mode!r}; write observe or enforce")
    for variable in ("ENGINE", "RELEASE", "ROUTE"):
        if len(_variable(variable)) > 256:
            raise BadInput(f"CACHELEDGER_{variable} is longer than the limit of 256 characters")
    if home.kafka_url:
        from cacheledger.transport.kafka import KafkaUrl, client_settings

        client_settings(KafkaUrl.parse(home.kafka_url))
    policy_file = Path(_variable("POLICY") or home.folder / "policy.toml").expanduser().absolute()
    if check_policy and mode == "observe" and (_variable("POLICY") or policy_file.exists()):
        read_policy(policy_file)
    listen = _variable("ENGINE_LISTEN")
    return EngineSettings(
        keys,
        home.spool,
        home.kafka_url,
        policy_file,
        "enforce" if mode == "enforce" else "observe",
        _is_on("TRUSTED_GATEWAY"),
        _variable("RELEASE") or None,
        _variable("ROUTE") or None,
        home,
        ListenAddress.parse(listen, "CACHELEDGER_ENGINE_LISTEN") if listen else None,
        json_logs_enabled(),
        _is_on("REQUIRE_POLICY"),
    )


def read_policy(path: Path) -> tuple[Policy, int]:
    """Returns the policy and the time at which it takes effect."""
    return parse_policy(read_text(path, MAX_POLICY_BYTES), str(path))


def _is_on(name: str) -> bool:
    if (value := _variable(name).lower()) not in _YES + _NO:
        raise BadInput(f"CACHELEDGER_{name} is {value!r}; write 1 or 0")
    return value in _YES


def _variable(name: str) -> str:
    return os.environ.get(f"CACHELEDGER_{name}", "").strip()
