"""What an adapter calls in the HTTP process. It follows the ledger's controls and annotates each request."""

import json
import time
from collections.abc import Mapping, Sequence
from itertools import count
from typing import Any

from cacheledger.clock import SYSTEM_CLOCK, Clock
from cacheledger.core.controls import Controls
from cacheledger.core.enforcement.ruling import EngineFacts
from cacheledger.core.events import Tier
from cacheledger.engine.frontend.annotator import Annotator, HttpCall
from cacheledger.engine.frontend.controls_log import ControlsStatusLog
from cacheledger.engine.frontend.enforcing_annotator import EnforcingAnnotator, LiveEngine
from cacheledger.engine.frontend.refusals import current_exchange, refuse
from cacheledger.engine.frontend.relay import TrackerRelay
from cacheledger.engine.frontend.token_offsets import Vocabulary
from cacheledger.engine.settings import EngineSettings
from cacheledger.transport.controls.receiver import ControlsReceiver
from cacheledger.transport.controls.signed_policy import SignedPolicy


class RequestProcessor:
    """Observe mode: labels every request and refuses none.

    Call `read_request` once for each HTTP call, then `annotator.annotate` for each of its prompts.
    """

    def __init__(self, settings: EngineSettings, clock: Clock = SYSTEM_CLOCK) -> None:
        self._settings, self._clock = settings, clock
        self._receiver = ControlsReceiver(
            settings.home,
            settings.keys,
            self._on_controls_changed,
            after_poll=self._report_controls,
            clock=clock,
        )
        self._signed_policy = SignedPolicy(self._receiver.state)
        self.annotator = self._make_annotator(None)

    def start(self, tokenizer: Any) -> None:
        """Starts following the controls. `tokenizer` is a Hugging Face tokenizer, or None."""
        if tokenizer is not None:
            self.annotator = self._make_annotator(Vocabulary.from_tokenizer(tokenizer))
        self.annotator.prepare(self._clock.now_ms())
        self._receiver.start()

    def read_request(self, request: Any) -> HttpCall:
        """Identifies the caller of a Starlette request. Anything else, such as None, is an anonymous call."""
        now_us = time.time_ns() // 1000  # The time to first token needs finer units than a Clock has.
        if not hasattr(request, "scope"):
            return HttpCall(now_us)
        endpoint = getattr(request.scope.get("route"), "path", None)
        return self.annotator.read_call(endpoint, request.headers, _read_body(request), now_us)

    def _on_controls_changed(self, controls: Controls) -> None:
        """Parses the new policy on the receiver's thread, so that no request waits for that."""
        self.annotator.prepare(self._clock.now_ms())
        self._report_controls()

    def _report_controls(self) -> None:
        """An observing engine caches whatever the state of its controls, so it has nothing to report."""

    def _make_annotator(self, vocabulary: Vocabulary | None) -> Annotator:
        return Annotator(self._settings, vocabulary, self._signed_policy)


class EnforcingRequestProcessor(RequestProcessor):
    """Enforce mode: also decides each request, and relays controls and refusals to the trackers."""

    def __init__(self, settings: EngineSettings, clock: Clock = SYSTEM_CLOCK) -> None:
        self.relay = TrackerRelay(clock)
        self._live = LiveEngine(EngineFacts(settings.keys.engine, ""), self.relay.send_refusal)
        self._weight_updates = count(1)
        self._status_log = ControlsStatusLog()
        super().__init__(settings, clock)

    def describe_engine(self, model: str, tiers: Sequence[Tier], reuse_key: Mapping[str, str]) -> None:
        """Call it before `start`. `reuse_key` holds the settings that change the engine's KV."""
        self._live.engine = self._live.engine._replace(model=model[-256:], tiers=tiers, reuse_key=reuse_key)

    def record_weight_update(self, version: str | None, run_id: str) -> None:
        """Changes the reuse key of all later requests.

        Call it for an update that may fail too, since a failed one may have changed some of the weights.
        `run_id` keeps this run's first update apart from another run's in a storage tier.
        """
        engine = self._live.engine
        self._live.engine = engine._replace(reuse_key={**(engine.reuse_key or {}), "run": run_id})
        named = f", version {version}" if version else ""
        self._live.weights = f"update {next(self._weight_updates)}{named}"[:256]

    def read_request(self, request: Any) -> HttpCall:
        """Also reads the headers on a route that does not pass its request on to the engine."""
        exchange = current_exchange.get()
        if request is None and exchange:
            from starlette.requests import Request

            request = Request(exchange.scope)
        return super().read_request(request)

    def _report_controls(self) -> None:
        now = self._clock.now_ms()
        status = self._signed_policy.status(now)
        self._status_log.update(status, self._receiver.problem, now)
        if controls := self._receiver.state().controls:
            self.relay.send_controls(controls, status)

    def _make_annotator(self, vocabulary: Vocabulary | None) -> EnforcingAnnotator:
        return EnforcingAnnotator(self._settings, vocabulary, self._signed_policy, self._live, self._clock)


def require_readable_headers(call: HttpCall) -> None:
    """Refuses a call whose context or labels could not be read."""
    if call.header_error:
        raise refuse(400, call.header_error)


def require_known_tokens(tokens: Sequence[int] | None, vocabulary_size: int) -> None:
    """Refuses token ids outside the vocabulary, which could imitate a fork value."""
    if tokens and not 0 <= min(tokens) <= max(tokens) < vocabulary_size:
        outside = next(token for token in tokens if not 0 <= token < vocabulary_size)
        last = vocabulary_size - 1
        raise refuse(400, f"token id {outside} is outside the vocabulary, which is 0 to {last}")


def _read_body(request: Any) -> dict[str, Any]:
    """The JSON body, from the copy that Starlette keeps once the route has read it."""
    body = getattr(request, "_json", None)
    if body is None and getattr(request, "_body", b"").lstrip().startswith(b"{"):
        body = json.loads(request._body)
    return body if isinstance(body, dict) else {}
