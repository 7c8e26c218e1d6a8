"""The plugin, from the environment that SGLang starts in. It imports nothing of SGLang."""

import os
from collections.abc import Iterator
from importlib import metadata

from cacheledger.doctor.controls import heard
from cacheledger.doctor.results import Result, Status
from ledger.core.keys import Purpose, batch_key
from ledger.home import Home
from sglang_hooks.plugin import TESTED_VERSIONS
from sglang_hooks.settings import read_settings

_NEEDED: tuple[Purpose, ...] = ("batch", "pseudonym", "fingerprint", "fork", "context", "control")
_RENEW = (
    "Run `cacheledger keys engine NAME --out FILE` on a consumer's host, and set CACHELEDGER_ENGINE_KEYS."
)


def plugin(home: Home, has_ledger: bool, reachable: bool) -> Iterator[Result]:
    enforcing = os.environ.get("CACHELEDGER_MODE", "").strip().lower() == "enforce"
    serious: Status = "fault" if enforcing else "warning"
    yield from _installed(serious)
    key_file = os.environ.get("CACHELEDGER_ENGINE_KEYS", "").strip()
    if not key_file and home.kafka_url and not home.key_file("checkpoint").exists():
        yield Result(
            "plugin", "fault", "The engine's keys would be its own, which no consumer knows.", _RENEW
        )
        return
    if key_file and not (home.kafka_url or has_ledger):
        found = "Events would stay in this host's spool, since there is neither a broker nor a ledger."
        yield Result("plugin", "fault", found, "Set CACHELEDGER_KAFKA_URL.")
    if not key_file and not all(home.key_file(purpose).exists() for purpose in _NEEDED):
        found = "The engine's keys are not made yet, so its settings were not checked."
        yield Result("plugin", "warning", found, "Run `cacheledger init`.")
        return
    settings = read_settings(home)
    keys = settings.keys
    yield Result("plugin", "ok", f"The settings of {keys.engine} are good, in {settings.mode} mode.")
    if home.key_file("batch").exists() and all(
        batch_key(each, keys.engine) != keys.batch for each in home.keys("batch")
    ):
        yield Result("plugin", "fault", "This home would set the engine's batches aside.", _RENEW)
    if reachable:
        yield heard("controls", home, keys.control_verifiers, serious, _RENEW)


def _installed(serious: Status) -> Iterator[Result]:
    try:
        version = metadata.version("sglang")
    except metadata.PackageNotFoundError:
        mend = "Install cacheledger in SGLang's environment, and run this there."
        yield Result("sglang", "fault", "SGLang is not installed in this environment.", mend)
    else:
        if version in TESTED_VERSIONS:
            yield Result("sglang", "ok", f"Version {version} is installed.")
        else:
            mend = f"Install SGLang {' or '.join(TESTED_VERSIONS)}."
            yield Result("sglang", serious, f"Version {version} is untested.", mend)
    if "cacheledger" not in metadata.entry_points(group="sglang.srt.plugins").names:
        yield Result("sglang", "fault", "The plugin is not registered.", "Install cacheledger with pip.")
    chosen = os.environ.get("SGLANG_PLUGINS", "")
    if chosen and "cacheledger" not in [name.strip() for name in chosen.split(",")]:
        found = "SGLANG_PLUGINS leaves the plugin out, so nothing is recorded or enforced."
        yield Result("sglang", "fault", found, "Add cacheledger to it.")
