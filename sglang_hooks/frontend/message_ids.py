"""Gives a /v1/messages response an id by which the ledger can find its request.

SGLang makes up an id that the engine never sees. The replacement has the same form and contains the
engine's id.
"""

import re
from collections.abc import AsyncIterator
from typing import Any

from cacheledger.engine.hooks import Hook

_ANTHROPIC = "sglang.srt.entrypoints.anthropic.serving.AnthropicServing"
_MESSAGE_ID = re.compile(r"msg_[0-9a-f]{32}")
_ENGINE_ID = re.compile(r"[0-9a-f]{32}")


def message_id_hooks() -> list[Hook]:
    return [
        Hook(f"{_ANTHROPIC}._convert_response", result=_set_message_id),
        Hook(f"{_ANTHROPIC}._generate_anthropic_stream", result=_set_streamed_message_id),
    ]


def message_id(rid: object) -> str | None:
    """The message id for an engine's request id, or None if the caller chose an id of another form."""
    return f"msg_{rid}" if isinstance(rid, str) and _ENGINE_ID.fullmatch(rid) else None


def _set_message_id(message: Any, _serving: Any, response: Any) -> Any:
    message.id = message_id(response.id) or message.id
    return message


async def _set_streamed_message_id(
    stream: Any, _serving: Any, adapted_request: Any, *_: Any, **__: Any
) -> AsyncIterator[Any]:
    try:
        async for event in stream:
            starts = isinstance(event, str) and event.startswith("event: message_start")
            name = message_id(adapted_request.rid) if starts else None
            yield _MESSAGE_ID.sub(name, event, count=1) if name else event
    finally:
        await stream.aclose()
