"""A LiteLLM callback that tells the engine who is calling, in headers that no caller can set.

LiteLLM's own `x-litellm-user_api_key_*` headers do not suffice: a caller can replace them, and sglang-router
drops them. Copy this beside the proxy's config.yaml. It needs nothing but LiteLLM. See docs/gateways.md.
"""

from fnmatch import fnmatchcase
from hashlib import sha256
from string import punctuation
from typing import Any
from urllib.parse import quote

import litellm
from litellm.integrations.custom_logger import CustomLogger

_PREFIX = "x-request-id-litellm-"
"""sglang-router forwards a header with such a name."""
_CREDENTIALS = ("authorization", "x-api-key", "x-request-id-api-key")
"""A caller's own would replace the gateway's key, or conflict with it."""
_ROUTING_KEY = "x-smg-routing-key"


class _CallerHeaders(CustomLogger):
    async def async_pre_call_hook(self, user_api_key_dict: Any, data: dict[str, Any], **_: Any) -> Any:
        for_engine = _is_engine(str(data.get("model")))
        # A request for another model may still fall back to the engine, so it loses our headers too.
        reserved = (_PREFIX, *_CREDENTIALS) if for_engine else (_PREFIX,)
        for field in ("headers", "extra_headers", "provider_specific_header"):
            if field in data:
                data[field] = _without(data[field], reserved)
        if for_engine:
            sent = {name.lower(): value for name, value in (data.get("headers") or {}).items()}
            data["headers"] = _with_caller(sent, user_api_key_dict, data.get("litellm_call_id"))
        return data


def _is_engine(model: str) -> bool:
    settings = litellm.model_group_settings
    patterns = (settings and settings.forward_client_headers_to_llm_api) or ()
    return any(fnmatchcase(model, each) for each in patterns)


def _without(headers: Any, reserved: tuple[str, ...]) -> Any:
    """`provider_specific_header` nests its headers in a table, or in a list of tables."""
    if isinstance(headers, list):
        return [_without(each, reserved) for each in headers]
    if not isinstance(headers, dict):
        return headers
    return {
        name: _without(value, reserved)
        for name, value in headers.items()
        if not name.strip().lower().startswith(reserved)
    }


def _with_caller(sent: dict[str, Any], key: Any, call_id: str | None) -> dict[str, Any]:
    user = key.end_user_id or key.user_id
    ids = {
        "team-id": key.team_id,
        "team-alias": key.team_alias,
        "user": user,
        "session": sent.get("x-litellm-session-id"),
        "call-id": call_id,
    }
    # Every request has the gateway's key, so a router that hashed that would use only one replica.
    routing_key = sha256(repr((key.team_id, ids["session"] or user)).encode()).hexdigest()
    ours = {_PREFIX + name: _percent_encoded(str(value)) for name, value in ids.items() if value}
    return {_ROUTING_KEY: routing_key} | sent | ours


def _percent_encoded(value: str) -> str:
    """A header holds only printable ASCII."""
    return quote(value, safe=punctuation.replace("%", "") + " ").strip()


callback = _CallerHeaders()
