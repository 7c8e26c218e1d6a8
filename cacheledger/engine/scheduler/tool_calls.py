"""Finds the tokens with which a model opens a tool call, so that the tracker can count the calls."""

from typing import Any

_TOOL_CALL_OPENERS = (
    "<tool_call>",
    "<|tool_call>",
    "<|tool_call_begin|>",
    "<\uff5ctool\u2581call\u2581begin\uff5c>",
    "<|call|>",
    "<|python_tag|>",
    "[TOOL_CALLS]",
)


def tool_call_tokens(tokenizer: Any) -> list[int]:
    """The openers among a Hugging Face tokenizer's added tokens."""
    added = getattr(tokenizer, "added_tokens_decoder", {})
    return [token for token, text in added.items() if str(text) in _TOOL_CALL_OPENERS]
