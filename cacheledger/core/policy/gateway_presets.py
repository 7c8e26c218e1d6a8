"""The headers in which well-known gateways name their callers. docs/identity.md says how to set each up."""

from msgspec.structs import asdict, replace

from cacheledger.core.policy.model import GatewayPolicy, IdentityFields

_PRESETS = {
    "litellm": IdentityFields(
        entity=("x-litellm-user_api_key_team_id", "x-litellm-user_api_key_team_alias"),
        user=("x-litellm-user_api_key_end_user_id", "x-litellm-user_api_key_user_id"),
        conversation=("x-litellm-session-id",),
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
