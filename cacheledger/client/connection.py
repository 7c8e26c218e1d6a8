"""An application's keys, and its copy of the signed policy and controls."""

import os
import threading
import time
from pathlib import Path

from cacheledger.clock import now_ms
from cacheledger.core.context import CONTEXT_HEADER, MAX_HEADER_BYTES, Context, sign_context
from cacheledger.core.enforcement.targets import ActiveControls
from cacheledger.core.errors import BadInput, Unavailable
from cacheledger.core.keys import ApplicationKeys
from cacheledger.core.policy.model import PolicyVersion
from cacheledger.home import Home
from cacheledger.key_files import read_application_keys
from cacheledger.transport.controls.receiver import ControlsReceiver
from cacheledger.transport.controls.signed_policy import SignedPolicy

CONTEXT_LIFETIME_MS = 900_000
FIRST_CONTROLS_TIMEOUT_S = 10.0


class LedgerConnection:
    def __init__(self, home: Home, key_file: Path | None) -> None:
        named = key_file or os.environ.get("CACHELEDGER_APPLICATION_KEYS")
        self.keys = read_application_keys(Path(named)) if named else _keys_from_home(home)
        self._home = home
        self._lock = threading.Lock()
        self._following: tuple[int, ControlsReceiver, SignedPolicy] | None = None

    def headers(self, context: Context) -> dict[str, str]:
        token = sign_context(context, self.keys.context, now_ms() + CONTEXT_LIFETIME_MS)
        if len(token) > MAX_HEADER_BYTES:
            raise BadInput(
                f"the labels and records take {len(token)} bytes once signed; the limit is {MAX_HEADER_BYTES}"
            )
        return {CONTEXT_HEADER: token}

    def in_force(self) -> tuple[PolicyVersion, ActiveControls | None]:
        """The first call in a process starts a thread, and waits for the ledger's word."""
        with self._lock:
            if self._following is None or self._following[0] != os.getpid():
                receiver = ControlsReceiver(self._home, self.keys)
                receiver.start()
                self._following = os.getpid(), receiver, SignedPolicy(receiver.state)
                deadline = time.monotonic() + FIRST_CONTROLS_TIMEOUT_S
                while self._following[2].at(now_ms())[1] is None and time.monotonic() < deadline:
                    time.sleep(0.01)
            _, receiver, signed = self._following
        if receiver.state().controls is None:
            cause = receiver.problem or "is `cacheledger consume` running?"
            raise Unavailable(f"the ledger's signed policy has not arrived: {cause}")
        return signed.at(now_ms())

    def close(self) -> None:
        with self._lock:
            if self._following:
                self._following[1].stop()
            self._following = None


def _keys_from_home(home: Home) -> ApplicationKeys:
    """A mistyped folder must not get new keys, which no engine would know."""
    if not home.key_file("context").parent.is_dir():
        raise BadInput(
            f"{home.folder} holds no keys; set CACHELEDGER_HOME, or set CACHELEDGER_APPLICATION_KEYS to a "
            "file from `cacheledger keys application`"
        )
    return home.application_keys()
