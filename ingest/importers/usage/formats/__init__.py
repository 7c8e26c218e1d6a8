"""A reader for each format. It is called with each line's JSON in turn, and may remember the earlier ones.

It gives a record, or None for a line that tells nothing, and raises ValueError with the cause.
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
