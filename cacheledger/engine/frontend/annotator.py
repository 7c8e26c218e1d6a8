"""From an HTTP call and one of its tokenised prompts to the note that goes with it. Knows no SGLang type."""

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
    read_context,
    read_labels,
)
from cacheledger.core.errors import BadInput
from cacheledger.core.events import MAX_SEGMENTS, MAX_SUBJECTS, SegmentLabels
from cacheledger.core.keys import fingerprint
from cacheledger.core.policy.labelling import LabelledPrompt, Span, label_prompt
from cacheledger.core.policy.model import Policy
from cacheledger.engine.faults import log_fault
from cacheledger.engine.frontend.content_parts import Json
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

_TRACEPARENT = re.compile(
    r"(?!ff)[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}(-.*)?"
)


@dataclass
class HttpCall:
    """One HTTP call, which may hold several prompts."""

    received_us: int
    endpoint: str | None = None
    body: Json = field(default_factory=dict)
    reading: ContextResult = field(default_factory=lambda: ContextResult(None, "missing"))
    labels: Sequence[Label] = ()
    trace_id: str | None = None
    internal: bool = False
    first_id: str | None = None
    unreadable: str | None = None
    """Why a header could not be read. It may quote the caller, so it is never logged."""

    @property
    def conversational(self) -> bool:
        has_messages = "messages" in self.body or self.endpoint == "/v1/responses"
        return has_messages and self.body.get("input_ids") is None


@dataclass(frozen=True)
class TokenizedPrompt:
    tokens: Sequence[int]
    text: str | None = None
    media: Sequence[tuple[int, int]] = ()
    """The first and last token of each medium."""
    salts: tuple[str | None, str | None] = (None, None)
    """`cache_salt` and `extra_key`."""
    adapter: str | None = None
    samples: int = 1
    sampling: Mapping[str, object] | None = None
    tampered: bool = False
    """The caller set a parameter of ours."""


class Annotator:
    def __init__(
        self, settings: EngineSettings, vocabulary: Vocabulary | None, signed: SignedPolicy | None = None
    ) -> None:
        """With no vocabulary, as under --skip-tokenizer-init, every prompt is raw token ids."""
        self._settings = settings
        self._vocabulary = vocabulary
        self._signed = signed or SignedPolicy()
        self._policy = PolicyFile(settings.policy_file)

    def read_call(
        self, endpoint: str | None, headers: Mapping[str, str], body: Json, now_us: int
    ) -> HttpCall:
        """A header that cannot be read never fails the request, and its context counts as invalid."""
        trace = _TRACEPARENT.fullmatch(headers.get("traceparent", "").strip())
        call = HttpCall(now_us, endpoint, body, trace_id=trace[1] if trace else None)
        try:
            call.labels = read_labels(headers.get(LABELS_HEADER))
            call.reading = read_context(
                headers.get(CONTEXT_HEADER),
                self._settings.keys.context_verifiers,
                now_us // 1000,
                trusted_gateway=self._settings.trusted_gateway,
            )
        except BadInput as error:
            log_fault(f"a request's {CONTEXT_HEADER} or {LABELS_HEADER}", error)
            call.reading, call.unreadable = ContextResult(None, "invalid"), str(error)
        return call

    def note(self, call: HttpCall, prompt: TokenizedPrompt) -> RequestMetadata:
        keys = self._settings.keys
        signed, _ = self._signed.at(now := call.received_us // 1000)
        policy = signed.policy if signed.version else self._policy.at(now)
        if call.internal:
            return RequestMetadata(label_prompt(policy, None, (), keys.pseudonym), (), internal=True)
        try:
            cuts = self._cut(
                call, prompt, self._spell(prompt) if call.conversational or prompt.text else None
            )
        except Exception as error:
            log_fault("finding segment boundaries", error)
            cuts = [SpanStart(0, Span("user"))]
        return self._labelled(call, prompt, policy, cuts)

    def _labelled(
        self, call: HttpCall, prompt: TokenizedPrompt, policy: Policy, cuts: list[SpanStart]
    ) -> RequestMetadata:
        key = self._settings.keys.pseudonym
        labelled = label_prompt(policy, call.reading.context, (cut.span for cut in cuts), key)
        labelled, lengths = _drop_empty_segments(labelled, [cut.start for cut in cuts], len(prompt.tokens))
        parts = {"adapter": prompt.adapter, "tools": call.body.get("tools")}
        return RequestMetadata(
            labelled,
            lengths,
            call.reading.status,
            call.received_us,
            call.endpoint,
            call.trace_id,
            self._salt(call, prompt),
            {name: self._digest(part) for name, part in parts.items() if part} or None,
            prompt.samples,
            secrets.token_hex(8) if prompt.samples > 1 else None,
        )

    def _spell(self, prompt: TokenizedPrompt) -> TokenOffsets | None:
        return TokenOffsets(self._vocabulary, prompt.tokens) if self._vocabulary else None

    def _cut(self, call: HttpCall, prompt: TokenizedPrompt, spelling: TokenOffsets | None) -> list[SpanStart]:
        context = call.reading.context
        said = RequestLabels(context.labels if context else (), call.labels)
        if spelling and call.conversational:
            return segment_conversation(spelling, call.body, said, [first for first, _ in prompt.media])
        if spelling and prompt.text:
            return split_at_media(segment_text(spelling, prompt.text, said), prompt.media)
        return split_at_media(segment_tokens(prompt.tokens, said), prompt.media)

    def _salt(self, call: HttpCall, prompt: TokenizedPrompt) -> str | None:
        """A route that drops a salt must not hide it, so the body's word stands where SGLang has none."""
        asked = (call.body.get("cache_salt"), call.body.get("extra_key"))
        salts = [
            kept or (said if isinstance(said, str) else None) or None
            for kept, said in zip(prompt.salts, asked, strict=True)
        ]
        return self._digest(salts) if any(salts) else None

    def _digest(self, value: object) -> str:
        return fingerprint(self._settings.keys.fingerprint, msgspec.json.encode(value))


def _drop_empty_segments(
    labelled: LabelledPrompt, starts: list[int], tokens: int
) -> tuple[LabelledPrompt, tuple[int, ...]]:
    """A span with no token of its own has narrowed the next, which holds its text and its data subjects.

    It stays, with no tokens, if it is the first to show something that a refusal or a control could name.
    """
    kept: list[tuple[int, SegmentLabels, str | None]] = []
    subjects: set[str] = set()
    shown: set[object] = {"template", "user"}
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
        elif not names <= shown:
            kept.append((0, labels, version))
        shown |= names
    if len(kept) > MAX_SEGMENTS:
        raise BadInput(f"the prompt has {len(kept)} labelled segments; the limit is {MAX_SEGMENTS}")
    segments, versions = tuple(each[1] for each in kept), tuple(each[2] for each in kept)
    return labelled._replace(segments=segments, versions=versions), tuple(each[0] for each in kept)
