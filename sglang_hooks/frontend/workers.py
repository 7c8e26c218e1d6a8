"""What the HTTP workers of one server share, under --tokenizer-worker-num.

Each worker follows the ledger's controls itself, and a tracker acknowledges them once every worker has.
"""

import atexit
import json
import os
import secrets
import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from cacheledger.engine.hooks import Hook
from sglang_hooks.frontend.weight_updates import is_weight_update, new_weight_version
from sglang_hooks.versions import installed_sglang

_ROUTER = "sglang.srt.managers.multi_tokenizer_mixin.MultiTokenizerRouter"
_HTTP_SERVER = "sglang.srt.entrypoints.http_server"
_WEIGHT_VERSIONS = "weight-versions"


class HttpWorkers:
    """A folder in shared memory, which SGLang's router makes before it starts the workers.

    The router forwards all workers' messages in one order, and notes each weight update just before it
    forwards that. So a request that was decided under the new weights always arrives after the update.
    """

    def __init__(self) -> None:
        self._folder: Path | None = None
        self._bytes_read = 0
        self.run_id = secrets.token_hex(8)
        """The same in all workers, and different after a restart."""

    @property
    def several(self) -> bool:
        return self._folder is not None

    def hooks(self) -> list[Hook]:
        if not installed_sglang().workers_load_plugins:
            return []
        manager = "sglang.srt.managers.tokenizer_manager.TokenizerManager"
        return [
            Hook(f"{_ROUTER}.__init__", before=self._on_router_started, at_startup=True),
            Hook(f"{_ROUTER}._take_pending_aborts", around=self._on_forward),
            Hook(f"{manager}.init_ipc_channels", after=self._on_worker_started, at_startup=True),
            Hook(f"{manager}._set_engine_state_field", after=self._on_state_changed),
        ]

    def new_weight_versions(self) -> list[str | None]:
        """The version, if any, that each update since the last call named."""
        if self._folder is None:
            return []
        with (self._folder / _WEIGHT_VERSIONS).open("rb") as file:
            file.seek(self._bytes_read)
            *lines, _ = file.read().split(b"\n")
        self._bytes_read += sum(len(line) + 1 for line in lines)
        return [json.loads(line) for line in lines]

    def any_warming_up(self) -> bool:
        """Each worker sends its warm-up request to the shared port, so any worker may receive it."""
        marks = self._folder.glob("*.starting") if self._folder else ()
        return any(Path("/proc", mark.stem).exists() for mark in marks)

    def _on_router_started(self, _router: Any, server_args: Any, port_args: Any) -> None:
        self._folder = _shared_folder(port_args)
        self._folder.mkdir(0o700)
        atexit.register(shutil.rmtree, self._folder, ignore_errors=True)
        (self._folder / _WEIGHT_VERSIONS).touch()

    def _on_forward(self, original: Callable[..., Any], router: Any, message: Any) -> Any:
        """This hook is unguarded, so an update that cannot be noted is never forwarded."""
        if self._folder and is_weight_update(message):
            with (self._folder / _WEIGHT_VERSIONS).open("a") as file:
                file.write(json.dumps(new_weight_version(message)) + "\n")
        return original(router, message)

    def _on_worker_started(self, _manager: Any, port_args: Any) -> None:
        from sglang.srt.runtime_context import get_serving

        if get_serving().tokenizer_worker_num == 1:
            return
        self._folder, self.run_id = _shared_folder(port_args), port_args.instance_id
        (self._folder / f"{os.getpid()}.starting").touch()
        # A worker loads its plugins only after it has built its middleware, which therefore lacks ours.
        if (server := sys.modules.get(_HTTP_SERVER)) and server.app.middleware_stack:
            server.app.middleware_stack = server.app.build_middleware_stack()

    def _on_state_changed(self, _manager: Any, name: str, value: Any) -> None:
        if self._folder and name == "_server_status" and value.name != "Starting":
            (self._folder / f"{os.getpid()}.starting").unlink(missing_ok=True)


def _shared_folder(port_args: Any) -> Path:
    return Path("/dev/shm", f"cacheledger-{port_args.instance_id}")
