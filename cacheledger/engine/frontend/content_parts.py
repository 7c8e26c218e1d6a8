"""Reads a prompt's content from the request's body, so that labels can address messages by their index.

One reader handles OpenAI's chat and responses formats and Anthropic's messages, whose keys do not clash.
"""

from collections.abc import Iterator, Mapping
from typing import Any, Literal, NamedTuple

from cacheledger.core.events import SegmentType

Json = Mapping[str, Any]


class ContentPart(NamedTuple):
    """One text, tool call or media item of a message.

    `verbatim` text appears in the prompt unchanged. If it is not found, it is assumed to follow the previous
    part. The template may rewrite or omit `optional` text, such as tool calls and past reasoning.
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
    """Returns the parts in order. Unknown content is an empty part, so it never counts as template text."""
    messages = body.get("messages") or body.get("input") or []
    if isinstance(messages, str):
        messages = [{"content": messages}]
    parts: list[ContentPart] = []
    if system := body.get("system" if "messages" in body else "instructions"):
        parts += _content_parts("system", 0, system)
    if body.get("previous_response_id"):
        parts.append(ContentPart("user", None))
    for index, message in enumerate(messages, 1 if system else 0):
        if message.get("type", "message") == "message":
            parts += _message_parts(index, message)
        else:
            parts += _block_parts("user", index, message)
    return parts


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
