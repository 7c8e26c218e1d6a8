"""Collects the inputs of the enforcement decision, and adds its ruling to the request's metadata."""

import secrets
from bisect import bisect_right
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass
from itertools import accumulate

from msgspec.structs import replace

from cacheledger.clock import SYSTEM_CLOCK, Clock
from cacheledger.core.context import Label
from cacheledger.core.credentials import find_credentials
from cacheledger.core.enforcement.decision import decide, isolated_ruling
from cacheledger.core.enforcement.ruling import DecisionInput, EngineFacts, Ruling
from cacheledger.core.errors import BadInput
from cacheledger.core.events import DecisionEvent
from cacheledger.core.policy.labelling import Span
from cacheledger.core.policy.model import Policy
from cacheledger.engine.faults import log_fault
from cacheledger.engine.frontend.annotator import Annotator, HttpCall, TokenizedPrompt
from cacheledger.engine.frontend.refusals import refuse
from cacheledger.engine.frontend.segmenter import SpanStart
from cacheledger.engine.frontend.token_offsets import TokenOffsets, Vocabulary
from cacheledger.engine.request_metadata import RequestMetadata
from cacheledger.engine.settings import EngineSettings
from cacheledger.transport.controls.signed_policy import SignedPolicy


@dataclass
class LiveEngine:
    """The running engine's state, as far as a decision depends on it."""

    engine: EngineFacts
    on_refusal: Callable[[DecisionEvent], None]
    weights: str | None = None
    """Set once the weights have changed at run time."""


class EnforcingAnnotator(Annotator):
    def __init__(
        self,
        settings: EngineSettings,
        vocabulary: Vocabulary | None,
        signed: SignedPolicy,
        live: LiveEngine,
        clock: Clock = SYSTEM_CLOCK,
    ) -> None:
        super().__init__(settings, vocabulary, signed)
        self._live, self._clock = live, clock

    def annotate(self, call: HttpCall, prompt: TokenizedPrompt) -> RequestMetadata:
        """Raises RequestRefused. After any other fault, the request reuses and stores nothing."""
        if call.internal:
            return replace(self._unsegmented(call, prompt, Policy()), internal=True)
        now = self._clock.now_ms()  # Not the time of receipt: the engine may have been paused since.
        if self._settings.require_policy and not self._signed_policy.at(now)[0].version:
            raise refuse(503, "this engine has no signed policy yet; check that a consumer is running")
        try:
            metadata, ruling = self._decide(call, prompt, now)
        except BadInput as error:
            raise refuse(400, str(error)) from None
        except Exception as error:
            log_fault("deciding", error)
            metadata, ruling = self._after_fault(call, prompt, now)
        decision = ruling.event(now, "undecided", metadata.labelled.caller.entity)
        if ruling.refusal:
            problem = call.identity.problem
            refusal = refuse(403, f"{ruling.refusal}: {problem}" if problem else ruling.refusal)
            try:
                self._live.on_refusal(decision)
            except Exception as error:
                log_fault("recording a refusal", error)
            raise refusal
        return replace(
            metadata,
            decision=decision,
            forks=tuple(zip(ruling.positions, ruling.salts, strict=True)),
            expires_at=tuple(map(ruling.expires_at, range(len(metadata.lengths) + 1))),
            store_until=ruling.store_limit,
        )

    def _decide(self, call: HttpCall, prompt: TokenizedPrompt, now: int) -> tuple[RequestMetadata, Ruling]:
        version, controls = self._signed_policy.at(now)
        offsets = self._token_offsets(prompt)
        spans = _with_misaddressed_labels(self._segment(_with_unknown_history(call), prompt, offsets), call)
        metadata = self._build_metadata(call, prompt, version.policy, spans)
        parts = dict(metadata.reuse_key or {})
        if version.policy.enforcement.reuse_key_sampling:
            parts["sampling"] = self._digest(prompt.sampling)
        if self._live.weights:
            parts["weights"] = self._live.weights
        scanned = offsets if version.policy.enforcement.detect_credentials else None
        credentials = _credentials_by_segment(scanned, metadata.lengths) if scanned else None
        decided = decide(
            DecisionInput(
                metadata.labelled,
                metadata.lengths,
                prompt.tokens,
                parts,
                metadata.salt,
                credentials,
                prompt.tampered,
            ),
            version,
            controls,
            self._live.engine,
            now=now,
            nonce=secrets.token_bytes(16),
            key=self._settings.keys.fork,
        )
        return replace(metadata, labelled=decided.labelled, reuse_key=decided.reuse_key), decided.ruling

    def _after_fault(
        self, call: HttpCall, prompt: TokenizedPrompt, now: int
    ) -> tuple[RequestMetadata, Ruling]:
        """Isolates the request, or refuses it if it would be refused with every label on the whole prompt."""
        key, nonce = self._settings.keys.fork, secrets.token_bytes(16)
        try:
            version, controls = self._signed_policy.at(now)
            whole = SpanStart(0, Span("user", (), call.labels))
            metadata = self._build_metadata(
                call, prompt, version.policy, [*_empty_spans(_signed_labels(call)), whole]
            )
            inputs = DecisionInput(metadata.labelled, metadata.lengths)
            ruling = decide(
                inputs, version, controls, self._live.engine, now=now, nonce=nonce, key=key
            ).ruling
            if ruling.refusal:
                return metadata, ruling
        except Exception as error:
            log_fault("deciding after a fault", error)
            metadata = self._unsegmented(call, prompt, Policy())
        return metadata, isolated_ruling("fault", nonce, key)

    def _unsegmented(self, call: HttpCall, prompt: TokenizedPrompt, policy: Policy) -> RequestMetadata:
        return self._build_metadata(call, prompt, policy, [SpanStart(0, Span("user"))])


def _signed_labels(call: HttpCall) -> Sequence[Label]:
    return call.identity.context.labels if call.identity.context else ()


def _with_unknown_history(call: HttpCall) -> HttpCall:
    """Keeps the history behind a `previous_response_id` out of the cache: it has lost its labels."""
    if call.conversational and call.body.get("previous_response_id"):
        call = copy(call)
        call.labels = (*call.labels, Label(scope="none"))
    return call


def _empty_spans(signed: Sequence[Label]) -> list[SpanStart]:
    """Returns an empty span for each label, so that its owner is still checked against the policy."""
    return [SpanStart(0, Span("user", (label,))) for label in signed]


def _with_misaddressed_labels(spans: list[SpanStart], call: HttpCall) -> list[SpanStart]:
    """Applies the restriction of each wrongly addressed label to the whole prompt.

    Chat routes address labels by message, and completion routes by offset.
    """
    signed = _signed_labels(call)
    misaddressed = [
        label
        for label in (*signed, *call.labels)
        if (label.message is None) == call.conversational
        and label.scope != "public"
        and label.sensitivity != "public"
    ]
    if not misaddressed:
        return spans
    entity = call.identity.context.entity if call.identity.context else None
    foreign = [label for label in misaddressed if label in signed and label.owner not in (None, entity)]
    spans = [*_empty_spans(foreign), *spans]
    misaddressed = [replace(label, type=None) for label in misaddressed]
    return [
        SpanStart(start, span._replace(unsigned=(*span.unsigned, *misaddressed))) for start, span in spans
    ]


def _credentials_by_segment(prompt: TokenOffsets, lengths: tuple[int, ...]) -> dict[int, str]:
    """Returns the matching rule by segment. It scans the tokens' bytes, so it covers raw token ids too."""
    ends = list(accumulate(lengths))
    found = find_credentials(prompt.text.decode("latin-1"))  # One character for each byte.
    return {bisect_right(ends, prompt.token_at(start)): rule for start, _, rule in reversed(found)}
