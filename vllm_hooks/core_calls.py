"""The methods that the plugin adds to each engine core, and that the HTTP process calls.

They run on the scheduler's thread, even while it is idle. No HTTP route reaches them.
"""

import asyncio
from typing import Any

from cacheledger.engine.faults import log_fault

MODE = "cacheledger_mode"
RELAY = "cacheledger_relay"
STOPPED = "cacheledger_stopped"

_running: set["asyncio.Task[Any]"] = set()


def call_every_core(engine: Any, method: str, *arguments: object) -> None:
    """Does not wait for the answers. Call it in the event loop; calls arrive in order."""
    task = asyncio.create_task(engine.engine_core.call_utility_all_async(method, *arguments))
    _running.add(task)
    task.add_done_callback(_on_answered)


def _on_answered(task: "asyncio.Task[Any]") -> None:
    _running.discard(task)
    if not task.cancelled() and (error := task.exception()):
        log_fault("calling the engine cores", error)
