"""An application's keys, and its copy of the signed policy and controls."""

import os
import threading
from pathlib import Path
from typing import NamedTuple

from cacheledger.client.segments import validate_encodable
from cacheledger.clock import SYSTEM_CLOCK, Clock
from cacheledger.core.context import MAX_HEADER_BYTES, Context, sign_context
from cacheledger.core.enforcement.targets import ActiveControls
from cacheledger.core.errors import BadInput, Unavailable
from cacheledger.core.keys import ApplicationKeys
from cacheledger.core.policy.model import PolicyVersion
from cacheledger.core.router_headers import ROUTING_KEY_HEADER, context_headers
from cacheledger.home import Home
from cacheledger.key_files import read_application_keys
from cacheledger.transport.controls.receiver import FIRST_CONTROLS_MS, ControlsReceiver
from cacheledger.transport.controls.signed_policy import SignedPolicy

CONTEXT_LIFETIME_MS = 900_000
FIRST_CONTROLS_TIMEOUT_S = FIRST_CONTROLS_MS / 1000


class _Subscription(NamedTuple):
    pid: int
    """The process that started the receiver. A forked child has no copy of its thread."""
    receiver: ControlsReceiver
    policy: SignedPolicy


class LedgerConnection:
    """Signs contexts, and follows the ledger's controls from the first time that they are needed."""

    def __init__(self, home: Home, key_file: Path | None, clock: Clock = SYSTEM_CLOCK) -> None:
        path = key_file or os.environ.get("CACHELEDGER_APPLICATION_KEYS")
        self.keys = read_application_keys(Path(path)) if path else _keys_from_home(home)
        self.clock = clock
        self._home = home
        self._lock = threading.Lock()
        self._subscription: _Subscription | None = None

    def headers(self, context: Context) -> dict[str, str]:
        """Returns the signed context and its routing key. Raises BadInput if no engine could read it."""
        context = validate_encodable(context, Context, "the context")
        token = sign_context(context, self.keys.context, self.clock.now_ms() + CONTEXT_LIFETIME_MS)
        if len(token) > MAX_HEADER_BYTES:
            raise BadInput(
                f"the labels and records take {len(token)} bytes once signed; the limit is {MAX_HEADER_BYTES}"
            )
        headers = context_headers(token)
        if context.conversation:
            routing_key = self.keys.pseudonym.digest("routing", context.entity, context.conversation)
            headers[ROUTING_KEY_HEADER] = routing_key.hex()
        return headers

    def policy_and_controls(self) -> tuple[PolicyVersion, ActiveControls | None]:
        """The first call in a process starts a thread, and waits for the controls to arrive."""
        with self._lock:
            if self._subscription is None or self._subscription.pid != os.getpid():
                self._subscription = self._subscribe()
                self._wait_for_controls(self._subscription.policy)
            _, receiver, policy = self._subscription
        if receiver.state().controls is None:
            cause = receiver.problem or "is `cacheledger consume` running?"
            raise Unavailable(f"the ledger's signed policy has not arrived: {cause}")
        return policy.at(self.clock.now_ms())

    def close(self) -> None:
        with self._lock:
            if self._subscription:
                self._subscription.receiver.stop()
            self._subscription = None

    def _subscribe(self) -> _Subscription:
        receiver = ControlsReceiver(self._home, self.keys, clock=self.clock)
        receiver.start()
        return _Subscription(os.getpid(), receiver, SignedPolicy(receiver.state))

    def _wait_for_controls(self, policy: SignedPolicy) -> None:
        deadline = self.clock.monotonic() + FIRST_CONTROLS_TIMEOUT_S
        while self.clock.monotonic() < deadline:
            _, controls = policy.at(self.clock.now_ms())
            if controls is not None:
                return
            self.clock.sleep(0.01)


def _keys_from_home(home: Home) -> ApplicationKeys:
    """Never creates keys: a mistyped folder would get new ones, which no engine knows."""
    if not home.key_file("context").parent.is_dir():
        raise BadInput(
            f"{home.folder} holds no keys; set CACHELEDGER_HOME, or set CACHELEDGER_APPLICATION_KEYS to a "
            "file from `cacheledger keys application`"
        )
    return home.application_keys()
