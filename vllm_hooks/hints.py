"""A request's metadata travels to the engine core among its KV hints, which no HTTP caller can set."""

from collections.abc import Mapping
from typing import Any

SAMPLES_PARAM = "cacheledger.samples"
"""The request's `n`. Its samples share one set of hints."""
_ACTION_TYPE = "cacheledger.metadata"


def attach_params(request: Any, params: dict[str, Any]) -> None:
    """Keeps the hints of others, such as a router's."""
    from msgspec.structs import replace
    from vllm.v1.kv_hints import KvHintAction, KvHintsEnvelope

    envelope = request.kv_hints or KvHintsEnvelope("0.1", request.request_id, [])
    others = [action for action in envelope.actions if action.action_type != _ACTION_TYPE]
    ours = KvHintAction(_ACTION_TYPE, _ACTION_TYPE, "1.0", params)
    request.kv_hints = replace(envelope, actions=[*others, ours])


def read_params(request: Any) -> Mapping[str, Any]:
    """Empty for a request that the HTTP process did not label."""
    actions = request.kv_hints.actions if request.kv_hints else ()
    return next((action.payload for action in actions if action.action_type == _ACTION_TYPE), {})
