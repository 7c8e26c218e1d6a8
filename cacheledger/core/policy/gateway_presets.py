"""The headers in which well-known gateways name their callers. docs/identity.md says how to set each up."""

from msgspec.structs import asdict, replace

from cacheledger.core.policy.model import GatewayPolicy, IdentityFields

_PRESETS = {
    # These come from examples/litellm_callback.py. A caller can replace the headers that LiteLLM sets itself.
    "litellm": IdentityFields(
        entity=("x-request-id-litellm-team-id",),
        user=("x-request-id-litellm-user",),
        conversation=("x-request-id-litellm-session",),
    ),
    "open-webui": IdentityFields(user=("x-openwebui-user-id",), conversation=("x-openwebui-chat-id",)),
    "envoy-ai-gateway": IdentityFields(
        entity=("x-tenant-id",), user=("x-user-id",), conversation=("agent-session-id",)
    ),
    None: IdentityFields(),
}


def gateway_headers(gateway: GatewayPolicy) -> IdentityFields:
    """Returns the preset's headers, with those that the policy gives in their place."""
    given = {field: names for field, names in asdict(gateway.headers).items() if names is not None}
    return replace(_PRESETS[gateway.preset], **given)
