"""A LiteLLM callback that sends each call's id on to the engine, so that lineage can find a request by it.

Copy it beside the proxy's config.yaml. It needs nothing but LiteLLM. See docs/gateways.md.
"""

from typing import Any

from litellm.integrations.custom_logger import CustomLogger

CALL_ID_HEADER = "x-request-id-litellm-call-id"
"""sglang-router forwards a header with such a name."""


class _CallIdForwarder(CustomLogger):
    async def async_pre_call_hook(self, data: dict[str, Any], **_: Any) -> dict[str, Any]:
        if call_id := data.get("litellm_call_id"):
            data["headers"] = {**(data.get("headers") or {}), CALL_ID_HEADER: call_id}
        return data


forwarder = _CallIdForwarder()
