"""A reader for each format. It is called with each line's JSON in turn, and may remember the earlier ones.

It gives a record, or None for a line that tells nothing, and raises ValueError with the cause.
"""

from collections.abc import Callable
from typing import NamedTuple

from ingest.usage.formats import anthropic, bedrock, gemini, openai
from ingest.usage.records import Record

ReadLine = Callable[[str | bytes], Record | None]


class Format(NamedTuple):
    provider: str
    reader: Callable[[], ReadLine]


FORMATS = {
    "anthropic": Format("anthropic", anthropic.Reader),
    "openai-chat": Format("openai", lambda: openai.read_chat),
    "openai-responses": Format("openai", lambda: openai.read_response),
    "bedrock": Format("bedrock", lambda: bedrock.read),
    "gemini": Format("google", lambda: gemini.read),
    "deepseek": Format("deepseek", lambda: openai.read_chat),
}
