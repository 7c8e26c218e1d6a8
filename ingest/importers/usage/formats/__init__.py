"""The usage formats, each with a function that makes its line reader.

A reader is called with each line's JSON in turn, and may remember earlier lines. It returns a record, or None
for a line that says nothing about usage. It raises ValueError for an invalid line.
"""

from collections.abc import Callable
from typing import NamedTuple

from ingest.importers.usage.formats import anthropic, bedrock, gemini, openai
from ingest.importers.usage.records import UsageRecord

LineReader = Callable[[str | bytes], UsageRecord | None]


class UsageFormat(NamedTuple):
    provider: str
    reader: Callable[[], LineReader]


FORMATS = {
    "anthropic": UsageFormat("anthropic", anthropic.AnthropicReader),
    "openai-chat": UsageFormat("openai", lambda: openai.read_chat),
    "openai-responses": UsageFormat("openai", lambda: openai.read_response),
    "bedrock": UsageFormat("bedrock", lambda: bedrock.read),
    "gemini": UsageFormat("google", lambda: gemini.read),
    "deepseek": UsageFormat("deepseek", lambda: openai.read_chat),
}
