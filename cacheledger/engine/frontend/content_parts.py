"""What the caller put into a prompt, read from the request's own body so that labels count its messages.

One reader serves OpenAI's chat and responses formats and Anthropic's messages, whose words do not clash.
"""

from collections.abc import Iterator, Mapping
from typing import Any, Literal, NamedTuple

from cacheledger.core.events import SegmentType

Json = Mapping[str, Any]


class ContentPart(NamedTuple):
    """`verbatim` text is in the prompt as it is, or, if not found, somewhere after the piece before.
    `optional` text may be rewritten or left out by the template, as tool calls and past reasoning are.
    """

    type: SegmentType
    message: int | Literal["tools"] | None
    text: str = ""
    rendering: Literal["verbatim", "optional", "media"] = "verbatim"


_ROLES: dict[str, SegmentType] = {
    "system": "system",
    "developer": "system",
    "assistant": "output",
    "tool": "tool_output",
    "function": "tool_output",
}
_MEDIA = ("image", "audio", "video")


def read_content_parts(body: Json) -> list[ContentPart]:
    """In order. Content of an unknown kind is a piece with no text, so it never passes for scaffolding."""
    messages = body.get("messages") or body.get("input") or []
    if isinstance(messages, str):
        messages = [{"content": messages}]
    pieces: list[ContentPart] = []
    if system := body.get("system" if "messages" in body else "instructions"):
        pieces += _content_parts("system", 0, system)
    if body.get("previous_response_id"):
        pieces.append(ContentPart("user", None))
    for index, message in enumerate(messages, 1 if system else 0):
        if message.get("type", "message") == "message":
            pieces += _message_parts(index, message)
        else:
            pieces += _block_parts("user", index, message)
    return pieces


def tool_schema_markers(body: Json) -> list[str]:
    """Texts that open the tool schemas, however a template orders and quotes their keys."""
    tools = [tool.get("function") or tool for tool in (body.get("tools") or ())[:8]]
    if not tools:
        return []
    names = [mark.format(tool.get("name")) for tool in tools for mark in ('"{}"', " {} ", ":{}{{", "'{}'")]
    descriptions = [text[:48] for tool in tools if len(text := tool.get("description") or "") >= 16]
    return [*names, *descriptions, '"parameters"']


def _message_parts(index: int, message: Json) -> Iterator[ContentPart]:
    if reasoning := message.get("reasoning_content"):
        yield ContentPart("scratchpad", index, reasoning, "optional")
    yield from _content_parts(
        _ROLES.get(str(message.get("role")).lower(), "user"), index, message.get("content")
    )
    for call in message.get("tool_calls") or ():
        yield ContentPart("tool_input", index, (call.get("function") or {}).get("name") or "", "optional")


def _content_parts(type: SegmentType, index: int, content: Any) -> Iterator[ContentPart]:
    for part in content if isinstance(content, list) else [content]:
        if isinstance(part, dict):
            yield from _block_parts(type, index, part)
        elif isinstance(part, str) and part.strip():
            yield ContentPart(type, index, part)


def _block_parts(type: SegmentType, index: int, block: Json) -> Iterator[ContentPart]:
    kind = str(block.get("type"))
    if kind == "thinking":
        yield ContentPart("scratchpad", index, block.get("thinking") or "", "optional")
    elif kind == "reasoning":
        for part in block.get("content") or block.get("summary") or [block]:
            yield ContentPart("scratchpad", index, part.get("text") or "", "optional")
    elif kind == "tool_use" or kind.endswith("_call"):
        yield ContentPart("tool_input", index, block.get("name") or "", "optional")
    elif kind == "tool_result" or kind.endswith("_call_output"):
        yield from _content_parts("tool_output", index, block.get("content") or block.get("output"))
    elif any(word in kind for word in _MEDIA):
        yield ContentPart("media", index, rendering="media")
    elif isinstance(block.get("text"), str):
        yield from _content_parts(type, index, block["text"])
    else:
        yield ContentPart("document" if kind in ("document", "search_result") else type, index)
