"""The segments of a prompt, and their conversion to chat messages and labels."""

from collections.abc import Iterator, Sequence
from hashlib import sha256
from typing import Any, NamedTuple, NotRequired, TypedDict, TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from cacheledger.core.application_records import ApplicationRecord
from cacheledger.core.context import Label
from cacheledger.core.errors import BadInput
from cacheledger.core.events import SegmentType
from cacheledger.core.policy.labelling import Span
from cacheledger.core.scopes import DeclaredScope, Sensitivity

SEGMENT_SEPARATOR = "\n\n"
_ROLE_BY_TYPE = {
    "system": "system",
    "output": "assistant",
    "scratchpad": "assistant",
    "tool_input": "assistant",
}
_TYPE_BY_ROLE = {"system": "system", "user": "user", "assistant": "output", "tool": "tool_output"}

T = TypeVar("T")


class SummaryOrigin(Struct, frozen=True):
    """The sources of a summary. Treat it as opaque, and store it with the segment."""

    record: ApplicationRecord
    sources: tuple[Label, ...]


class Segment(Struct, frozen=True, omit_defaults=True):
    """A part of a prompt. Any label that is left out comes from the policy."""

    type: SegmentType
    text: str
    scope: DeclaredScope | None = None
    sensitivity: Sensitivity | None = None
    owner: str | None = None
    ttl_s: int | None = None
    document: str | None = None
    version: str | None = None
    subjects: tuple[str, ...] = ()
    tool: str | None = None
    """The function that a `tool_input` calls, with `text` as its arguments."""
    call_id: str | None = None
    """Links a `tool_output` to its `tool_input`, so that they are sent as the API's tool messages."""
    origin: SummaryOrigin | None = None

    def __post_init__(self) -> None:
        if self.type in ("template", "tools", "media"):
            raise BadInput(f"a segment of text cannot have the type {self.type!r}")
        if not isinstance(self.text, str) or not self.text.strip():
            raise BadInput(f"a {self.type} segment needs text")
        if self.type == "tool_input" and bool(self.tool) != bool(self.call_id):
            raise BadInput("a tool call needs both `tool` and `call_id`")
        validate_encodable(self._label(), Label, "a segment")

    def __repr__(self) -> str:
        return f"Segment({self.type!r}, {len(self.text)} characters)"

    def edited(self, text: str) -> "Segment":
        """Returns a copy with new text and the same labels and origin, such as a reviewed summary."""
        return replace(self, text=text)

    def _label(self) -> Label:
        return Label(
            type=self.type,
            scope=self.scope,
            sensitivity=self.sensitivity,
            owner=self.owner,
            ttl_s=self.ttl_s,
            document=self.document,
            version=self.version,
            subjects=self.subjects,
        )


class Prompt(TypedDict):
    """Arguments for `chat.completions.create(model=..., **prompt)`."""

    messages: list[Any]
    extra_headers: dict[str, str]
    tools: NotRequired[list[Any]]


class MessageLayout(NamedTuple):
    messages: list[dict[str, Any]]
    labels: list[Label]
    spans: list[tuple[int, Span]]
    """The spans that the engine will find, each with the index of its segment."""


def validate_encodable(value: object, value_type: type[T], what: str) -> T:
    """Returns the value as the engine would decode it. Raises BadInput if the engine could not."""
    try:
        return msgspec.json.decode(msgspec.json.encode(value), type=value_type)
    except (msgspec.MsgspecError, TypeError, UnicodeError) as error:
        raise BadInput(f"{what} cannot be sent: {error}") from None


def build_messages(segments: Sequence[Segment]) -> MessageLayout:
    """Adjacent segments of one role share a message, as many chat templates need roles to alternate."""
    if not segments or not all(isinstance(each, Segment) for each in segments):
        raise BadInput("a prompt is a list of one or more Segment objects")
    layout = MessageLayout([], [], [])
    for position, segment in enumerate(segments):
        role = _role(segment)
        last = layout.messages[-1] if layout.messages else None
        if not last or last["role"] != role or role == "tool" or ("tool_calls" in last and not segment.tool):
            layout.messages.append({"role": role, "content": ""})
        index, message = len(layout.messages) - 1, layout.messages[-1]
        if segment.type == "tool_input" and segment.tool:
            function = {"name": segment.tool, "arguments": segment.text}
            call = {"id": segment.call_id, "type": "function", "function": function}
            message.setdefault("tool_calls", []).append(call)
            # No digest can bind a label to a tool call, so the engine only lets this label narrow.
            label = replace(segment._label(), message=index, type=None, sha256=_digest("unbound"))
            layout.labels.append(label)
            layout.spans.append((position, Span("tool_input", (), (label,))))
            continue
        if role == "tool":
            message["tool_call_id"] = segment.call_id
        joined = role != "tool" and position + 1 < len(segments) and _is_text(segments[position + 1], role)
        text = segment.text + SEGMENT_SEPARATOR if joined else segment.text
        labels = list(labels_for_text(segment, text, index, len(message["content"])))
        plain = segment._label() == Label(type=segment.type) and segment.type == _TYPE_BY_ROLE[role]
        if not plain or joined or message["content"]:
            layout.labels.extend(labels)
        layout.spans.extend((position, Span(segment.type, (label,))) for label in labels)
        message["content"] += text
    return layout


def labels_for_text(segment: Segment, text: str, message: int | None, offset: int) -> Iterator[Label]:
    """Yields the labels of `text`, each bound to its span by a digest.

    A label names one owner and one document. So in a summary, every source but the last labels one character.
    A purge, an erasure or a refusal that names any source then finds the summary.
    """
    own = segment._label()
    parts = [
        replace(own, owner=each.owner, document=each.document, version=each.version, subjects=each.subjects)
        for each in (segment.origin.sources if segment.origin else ())
    ] or [own]
    if len(parts) > len(text):
        raise BadInput(f"a summary of {len(parts)} sources needs at least as many characters")
    for start, part in enumerate(parts):
        end = len(text) if start == len(parts) - 1 else start + 1
        yield replace(
            part, message=message, start=offset + start, end=offset + end, sha256=_digest(text[start:end])
        )


def _role(segment: Segment) -> str:
    return (
        "tool"
        if segment.type == "tool_output" and segment.call_id
        else _ROLE_BY_TYPE.get(segment.type, "user")
    )


def _is_text(segment: Segment, role: str) -> bool:
    return _role(segment) == role and not (segment.type == "tool_input" and segment.tool)


def _digest(text: str) -> str:
    try:
        return sha256(text.encode()).hexdigest()
    except UnicodeError:
        raise BadInput("a segment's text has a lone surrogate, which is not Unicode") from None
