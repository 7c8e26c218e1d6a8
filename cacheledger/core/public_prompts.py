"""Recognises approved public prompts by their digests. The ledger and the controls never hold their text.

White space is no part of a text's digest, so line endings, indentation and the way that a server joins a
message's parts make no difference. A tool set has one digest, whichever API's format it is written in.
"""

import re
from collections.abc import Iterable, Sequence
from hashlib import sha256
from typing import Any

import msgspec

from cacheledger.core.controls import PublicPrompt

_BYTE_ORDER_MARK = "\ufeff"
_VISIBLE = re.compile(rf"[^\s{_BYTE_ORDER_MARK}]")


def visible_characters(text: str) -> str:
    """Returns the text without its white space, which is what an approval covers."""
    return "".join(text.replace(_BYTE_ORDER_MARK, "").split())


def text_digest(text: str) -> str:
    return sha256(_encode(visible_characters(text))).hexdigest()


def tools_digest(tools: Iterable[Any]) -> str:
    """The order of the tools, and of their keys, makes no difference."""
    schemas = sorted(msgspec.json.encode(_tool_schema(tool), order="sorted") for tool in tools)
    return sha256(b"\n".join(schemas)).hexdigest()


class PublicPromptIndex:
    """The approvals of one version of the controls."""

    def __init__(self, prompts: Sequence[PublicPrompt] = ()) -> None:
        self._tool_sets = {each.digest for each in prompts if each.tools}
        self._texts = {each.digest for each in prompts if not each.tools}
        self._lengths = sorted({each.length for each in prompts if not each.tools})

    def __bool__(self) -> bool:
        return bool(self._texts or self._tool_sets)

    def approves_tools(self, tools: Sequence[Any] | None) -> bool:
        """Whether exactly this set of tools is approved."""
        return bool(tools and self._tool_sets and tools_digest(tools) in self._tool_sets)

    def approved_ends(self, parts: Sequence[str]) -> list[int]:
        """For each text part of one message, returns how many of its first characters are approved.

        The longest approved text that begins the message may run over several parts. A part that follows
        wholly approved ones may begin with an approved text of its own.
        """
        if not self._texts:
            return [0] * len(parts)
        visible = list(map(visible_characters, parts))
        ends: list[int] = []
        remaining = self._longest_match("".join(visible))
        for part, characters in zip(parts, visible, strict=True):
            if ends and not remaining:
                remaining = self._longest_match(characters)
            ends.append(_end_of_visible(part, min(remaining, len(characters))))
            if remaining < len(characters):
                break
            remaining -= len(characters)
        return ends + [0] * (len(parts) - len(ends))

    def _longest_match(self, characters: str) -> int:
        """Hashes the text once, and looks the digest up at each length that an approved text has."""
        digest, hashed, longest = sha256(), 0, 0
        for length in self._lengths:
            if length > len(characters):
                break
            digest.update(_encode(characters[hashed:length]))
            hashed = length
            if digest.hexdigest() in self._texts:
                longest = length
        return longest


NO_PUBLIC_PROMPTS = PublicPromptIndex()


def is_blank(text: str, start: int = 0) -> bool:
    """Whether only white space follows `start`."""
    return _VISIBLE.search(text, start) is None


def _end_of_visible(text: str, count: int) -> int:
    """Returns the index just after the first `count` visible characters."""
    end = 0
    while count and (following := _VISIBLE.search(text, end)):
        end = following.start() + count
        count -= len(visible_characters(text[following.start() : end]))
    return end


def _tool_schema(tool: Any) -> Any:
    """Converts a tool of the chat, responses or messages API to one form, less the options of the call."""
    if not isinstance(tool, dict):
        return tool
    fields = dict(tool)
    if isinstance(function := fields.get("function"), dict) and fields.keys().isdisjoint(function):
        fields |= fields.pop("function")
    if "input_schema" in fields and "parameters" not in fields:
        fields["parameters"] = fields.pop("input_schema")
    if fields.get("type") in ("function", "custom"):
        del fields["type"]
    options = ("strict", "cache_control")
    return {name: value for name, value in fields.items() if value is not None and name not in options}


def _encode(text: str) -> bytes:
    return text.encode(errors="surrogatepass")
