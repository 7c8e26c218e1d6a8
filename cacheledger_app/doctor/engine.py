"""Checks the plugin's settings and keys, in the environment that an engine starts in."""

import os
from collections.abc import Iterator

from cacheledger.clock import Clock
from cacheledger.core.keys import KeyPurpose, derive_batch_key
from cacheledger.engine.settings import read_settings
from cacheledger.home import Home
from cacheledger_app.doctor.controls import check_heartbeat
from cacheledger_app.doctor.engine_software import check_software
from cacheledger_app.doctor.results import CheckResult, CheckStatus

_ENGINE_KEY_PURPOSES: tuple[KeyPurpose, ...] = (
    "batch",
    "pseudonym",
    "fingerprint",
    "fork",
    "context",
    "control",
)
_REISSUE_KEYS = (
    "Run `cacheledger keys engine NAME --out FILE` on a consumer's host, and set CACHELEDGER_ENGINE_KEYS."
)


def check_plugin(home: Home, clock: Clock, has_ledger: bool, kafka_ok: bool) -> Iterator[CheckResult]:
    enforcing = os.environ.get("CACHELEDGER_MODE", "").strip().lower() == "enforce"
    severity: CheckStatus = "fault" if enforcing else "warning"
    yield from check_software(enforcing)
    key_file = os.environ.get("CACHELEDGER_ENGINE_KEYS", "").strip()
    if not key_file and home.kafka_url and not home.key_file("checkpoint").exists():
        yield CheckResult(
            "plugin", "fault", "The engine would make its own keys, which no consumer knows.", _REISSUE_KEYS
        )
        return
    if key_file and not (home.kafka_url or has_ledger):
        found = "Events would stay in this host's spool, since there is neither a broker nor a ledger."
        yield CheckResult("plugin", "fault", found, "Set CACHELEDGER_KAFKA_URL.")
    if not key_file and not all(home.key_file(purpose).exists() for purpose in _ENGINE_KEY_PURPOSES):
        found = "The engine's keys do not exist yet, so its settings were not checked."
        yield CheckResult("plugin", "warning", found, "Run `cacheledger init`.")
        return
    settings = read_settings(home)
    keys = settings.keys
    yield CheckResult("plugin", "ok", f"The settings of {keys.engine} are valid, in {settings.mode} mode.")
    if home.key_file("batch").exists() and all(
        derive_batch_key(each, keys.engine) != keys.batch for each in home.keys("batch")
    ):
        yield CheckResult(
            "plugin", "fault", "This home's keys would reject the engine's batches.", _REISSUE_KEYS
        )
    if kafka_ok:
        yield check_heartbeat("controls", home, clock, keys.control_verifiers, severity, _REISSUE_KEYS)
