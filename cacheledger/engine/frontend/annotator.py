"""Builds the metadata that travels with a tokenised prompt to the scheduler."""

import re
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import msgspec

from cacheledger.core.context import (
    CONTEXT_HEADER,
    LABELS_HEADER,
    ContextResult,
    Label,
    read_labels,
)
from cacheledger.core.errors import BadInput
from cacheledger.core.events import MAX_SEGMENTS, MAX_SUBJECTS, SegmentLabels
from cacheledger.core.keys import fingerprint
from cacheledger.core.policy.labelling import LabelledPrompt, Span, label_prompt
from cacheledger.core.policy.model import Policy
from cacheledger.core.router_headers import resolve_aliases
from cacheledger.engine.faults import log_fault
from cacheledger.engine.frontend.content_parts import Json
from cacheledger.engine.frontend.identity.identifier import CallerIdentifier
from cacheledger.engine.frontend.policy_file import PolicyFile
from cacheledger.engine.frontend.segmenter import (
    RequestLabels,
    SpanStart,
    segment_conversation,
    segment_text,
    segment_tokens,
    split_at_media,
)
from cacheledger.engine.frontend.token_offsets import TokenOffsets, Vocabulary
from cacheledger.engine.request_metadata import RequestMetadata
from cacheledger.engine.settings import EngineSettings
from cacheledger.transport.controls.signed_policy import SignedPolicy

SAMPLING_PARAMETERS = (
    "temperature",
    "top_p",
    "top_k",
    "min_p",
    "frequency_penalty",
    "presence_penalty",
    "repetition_penalty",
)
"""The sampling settings that join the reuse key where the policy asks for that."""

_RAW_PROMPT_ROUTES = ("/v1/completions", "/generate")
_ID_HEADERS = ("x-request-id", "x-litellm-call-id", "x-request-id-litellm-call-id")
_TRACEPARENT = re.compile(
    r"(?!ff)[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}(-.*)?"
)


@dataclass
class HttpCall:
    """One HTTP call, which may hold several prompts."""

    received_us: int
    endpoint: str | None = None
    body: Json = field(default_factory=dict)
    identity: ContextResult = field(default_factory=lambda: ContextResult(None, "missing"))
    labels: Sequence[Label] = ()
    trace_id: str | None = None
    header_ids: tuple[str, ...] = ()
    internal: bool = False
    """The engine's own warm-up or health check."""
    pretokenized: bool = False
    """The prompt is not made of the body's messages alone, as when the body also gives token ids."""
    header_error: str | None = None
    """Why a header could not be read. It may quote the caller, so it is never logged."""

    @property
    def conversational(self) -> bool:
        has_messages = "messages" in self.body or self.endpoint == "/v1/responses"
        return has_messages and not self.pretokenized and self.endpoint not in _RAW_PROMPT_ROUTES


@dataclass(frozen=True)
class TokenizedPrompt:
    tokens: Sequence[int]
    text: str | None = None
    media: Sequence[tuple[int, int]] = ()
    """The first and last token of each media item."""
    salts: Mapping[str, str | None] = field(default_factory=lambda: {"cache_salt": None})
    """For each field of the body that salts the cache key, the value that reached the engine."""
    adapter: str | None = None
    samples: int = 1
    sampling: Mapping[str, object] | None = None
    tampered: bool = False
    """The caller set one of our reserved parameters."""


class Annotator:
    def __init__(
        self, settings: EngineSettings, vocabulary: Vocabulary | None, signed: SignedPolicy | None = None
    ) -> None:
        """With no vocabulary, as under --skip-tokenizer-init, every prompt is raw token ids."""
        self._settings = settings
        self._vocabulary = vocabulary
        self._signed_policy = signed or SignedPolicy()
        self._policy_file = PolicyFile(settings.policy_file)
        self.identifier = CallerIdentifier(settings)

    def prepare(self, now: int) -> None:
        """Parses new controls and starts fetching JWT issuers' keys, so that no request has to."""
        self.identifier.prepare(self._policy_at(now), self._signed_policy.last_controls)

    def read_call(
        self, endpoint: str | None, headers: Mapping[str, str], body: Json, now_us: int
    ) -> HttpCall:
        """A header that cannot be read never fails the request, and its context counts as invalid."""
        trace = _TRACEPARENT.fullmatch(headers.get("traceparent", "").strip())
        call = HttpCall(now_us, endpoint, body, trace_id=trace[1] if trace else None)
        call.header_ids = _read_header_ids(headers)
        try:
            call.labels = read_labels(resolve_aliases(headers).get(LABELS_HEADER.lower()))
            now, controls = now_us // 1000, self._signed_policy.last_controls
            call.identity = self.identifier.identify(headers, body, self._policy_at(now), controls, now)
        except BadInput as error:
            log_fault(f"a request's {CONTEXT_HEADER} or {LABELS_HEADER}", error)
            call.identity, call.header_error = ContextResult(None, "invalid"), str(error)
        return call

    def annotate(self, call: HttpCall, prompt: TokenizedPrompt) -> RequestMetadata:
        keys = self._settings.keys
        policy = self._policy_at(call.received_us // 1000)
        if call.internal:
            return RequestMetadata(label_prompt(policy, None, (), keys.pseudonym), (), internal=True)
        try:
            spans = self._segment(
                call, prompt, self._token_offsets(prompt) if call.conversational or prompt.text else None
            )
        except Exception as error:
            log_fault("finding segment boundaries", error)
            spans = [SpanStart(0, Span("user"))]
        return self._build_metadata(call, prompt, policy, spans)

    def _policy_at(self, now: int) -> Policy:
        """Only an observing engine falls back on its policy file."""
        signed, _ = self._signed_policy.at(now)
        if signed.version or self._settings.mode == "enforce":
            return signed.policy
        return self._policy_file.at(now)

    def _build_metadata(
        self, call: HttpCall, prompt: TokenizedPrompt, policy: Policy, spans: list[SpanStart]
    ) -> RequestMetadata:
        key = self._settings.keys.pseudonym
        labelled = label_prompt(
            policy,
            call.identity.context,
            (each.span for each in spans),
            key,
            call.identity.api_key,
            per_user_conversations=call.identity.per_user_conversations,
        )
        labelled, lengths = _drop_empty_segments(labelled, [each.start for each in spans], len(prompt.tokens))
        parts = {"adapter": prompt.adapter, "tools": call.body.get("tools")}
        return RequestMetadata(
            labelled,
            lengths,
            call.identity.status,
            call.received_us,
            call.endpoint,
            call.trace_id,
            self._salt(call, prompt),
            {name: self._digest(part) for name, part in parts.items() if part} or None,
            prompt.samples,
            secrets.token_hex(8) if prompt.samples > 1 else None,
            header_ids=call.header_ids,
        )

    def _token_offsets(self, prompt: TokenizedPrompt) -> TokenOffsets | None:
        return TokenOffsets(self._vocabulary, prompt.tokens) if self._vocabulary else None

    def _segment(
        self, call: HttpCall, prompt: TokenizedPrompt, offsets: TokenOffsets | None
    ) -> list[SpanStart]:
        context = call.identity.context
        labels = RequestLabels(context.labels if context else (), call.labels)
        approved = self._signed_policy.public_prompts
        if offsets and call.conversational:
            media = [first for first, _ in prompt.media]
            return segment_conversation(offsets, call.body, labels, media, approved)
        if offsets and prompt.text:
            return split_at_media(segment_text(offsets, prompt.text, labels, approved), prompt.media)
        return split_at_media(segment_tokens(prompt.tokens, labels), prompt.media)

    def _salt(self, call: HttpCall, prompt: TokenizedPrompt) -> str | None:
        """Digests the caller's salts. If the route dropped one, the value in the request's body is used."""
        salts = []
        for name, value in prompt.salts.items():
            in_body = call.body.get(name)
            if not value and isinstance(in_body, str):
                value = in_body
            salts.append(value or None)
        return self._digest(salts) if any(salts) else None

    def _digest(self, value: object) -> str:
        return fingerprint(self._settings.keys.fingerprint, msgspec.json.encode(value))


def _read_header_ids(headers: Mapping[str, str]) -> tuple[str, ...]:
    values = (headers.get(name, "").strip()[:256] for name in _ID_HEADERS)
    return tuple(dict.fromkeys(value for value in values if value and value.isprintable()))


def _drop_empty_segments(
    labelled: LabelledPrompt, starts: list[int], tokens: int
) -> tuple[LabelledPrompt, tuple[int, ...]]:
    """Drops spans that have no token of their own, and returns the lengths of the rest.

    The next span holds a dropped span's text, so it inherits its data subjects. An empty span is kept if it
    is the first with a type, subject, document or owner that a refusal or a control could target.
    """
    kept: list[tuple[int, SegmentLabels, str | None]] = []
    subjects: set[str] = set()
    seen: set[object] = {"template", "user"}
    for start, end, labels, version in zip(
        starts, [*starts[1:], tokens], labelled.segments, labelled.versions, strict=True
    ):
        subjects.update(labels.subjects)
        names: set[object] = {labels.type, *labels.subjects}
        if labels.document:
            names.add((labels.document, version))
        if labels.owner != labelled.caller.entity:
            names.add((labels.owner, labels.sensitivity))
        if start < min(end, tokens):
            named = (*labels.subjects, *sorted(subjects.difference(labels.subjects)))[:MAX_SUBJECTS]
            own = msgspec.structs.replace(labels, subjects=tuple(sorted(named)))
            kept.append((min(end, tokens) - start, own, version))
            subjects.clear()
        elif not names <= seen:
            kept.append((0, labels, version))
        seen |= names
    if len(kept) > MAX_SEGMENTS:
        raise BadInput(f"the prompt has {len(kept)} labelled segments; the limit is {MAX_SEGMENTS}")
    segments, versions = tuple(each[1] for each in kept), tuple(each[2] for each in kept)
    return labelled._replace(segments=segments, versions=versions), tuple(each[0] for each in kept)
