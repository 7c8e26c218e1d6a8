"""Starts the plugin in one of an engine's processes.

Importing this module loads nothing else of ours, so an installed but unconfigured plugin costs nothing.
"""

import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cacheledger.engine.settings import EngineSettings

_ENFORCE_ADVICE = "Enforce mode does not support this server. Fix the above, or set CACHELEDGER_MODE=observe."
_OBSERVE_ADVICE = "The ledger's record of this engine may be incomplete."


def start_plugin(install_hooks: Callable[["EngineSettings"], None]) -> None:
    """Reads the settings and calls `install_hooks`, if an engine name, a key file or enforce mode is set.

    Bad settings stop the engine. In enforce mode, so does any other failure.
    """
    named = any(os.environ.get(f"CACHELEDGER_{name}", "").strip() for name in ("ENGINE", "ENGINE_KEYS"))
    enforcing = is_enforcing()
    if not named and not enforcing:
        return

    from cacheledger.engine.faults import refuse_to_start

    if not named:
        refuse_to_start("CACHELEDGER_MODE=enforce needs CACHELEDGER_ENGINE or CACHELEDGER_ENGINE_KEYS")
    try:
        install_hooks(_configure())
    except Exception as error:
        if enforcing:
            refuse_to_start(f"enforce mode could not load: {error!r}")
        raise


def is_enforcing() -> bool:
    """Reads only the mode, so it answers even when the other settings cannot be read."""
    return os.environ.get("CACHELEDGER_MODE", "").strip().lower() == "enforce"


def report_startup_fault(activity: str, error: Exception) -> str:
    """Stops an enforcing engine. An observing one logs the fault, and gets a warning for its start event."""
    from cacheledger.engine.faults import log_startup_problems, refuse_to_start

    if is_enforcing():
        refuse_to_start(f"{activity} failed: {error!r}", _ENFORCE_ADVICE)
    log_startup_problems(f"{activity} failed: {error!r}", _OBSERVE_ADVICE)
    return f"{activity} failed: {type(error).__name__}"  # The message may quote a setting.


def report_startup_problems(problems: Sequence[str], settings: "EngineSettings") -> None:
    """Stops an enforcing engine if there are any problems. An observing engine logs them and goes on."""
    from cacheledger.engine.faults import log_startup_problems, refuse_to_start

    if not problems:
        return
    if settings.mode == "enforce":
        refuse_to_start(*problems, _ENFORCE_ADVICE)
    log_startup_problems(*problems, _OBSERVE_ADVICE)


def _configure() -> "EngineSettings":
    from cacheledger.core.errors import BadInput
    from cacheledger.engine.faults import log_as_json, refuse_to_start
    from cacheledger.engine.settings import read_settings
    from cacheledger.monitoring.logs import silence_kafka_logs

    try:
        settings = read_settings()
    except BadInput as error:
        refuse_to_start(str(error))
    if settings.kafka_url:
        silence_kafka_logs()
    if settings.json_logs:
        log_as_json(settings.keys.engine)
    return settings
