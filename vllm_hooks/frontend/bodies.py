"""What a request's body says about how vLLM will build its prompt and its cache keys."""

from cacheledger.engine.frontend.annotator import HttpCall

_CHAT_ROUTES = ("/v1/chat/completions", "/v1/messages", "/v1/responses")
_POOLING_ROUTES = ("/v1/embeddings", "/pooling", "/classify")


def is_only_messages(call: HttpCall) -> bool:
    """Whether the prompt holds no caller's text but the messages. Any other would pass for the template's."""
    body, transfer = call.body, call.body.get("kv_transfer_params")
    if body.get("documents") or body.get("previous_input_messages"):
        return False
    if isinstance(transfer, dict) and "prompt_token_ids" in transfer:
        return False
    return call.endpoint in _CHAT_ROUTES or (call.endpoint in _POOLING_ROUTES and "input" not in body)


def names_media(call: HttpCall) -> bool:
    """Whether a content part has a `uuid`, or the body has hashes of its own for its media."""
    waiting: list[object] = [call.body]
    while waiting:
        value = waiting.pop()
        if isinstance(value, dict):
            if value.get("uuid") is not None or value.get("mm_hashes"):
                return True
            waiting += (each for name, each in value.items() if name not in ("tools", "response_format"))
        elif isinstance(value, list):
            waiting += value
    return False
