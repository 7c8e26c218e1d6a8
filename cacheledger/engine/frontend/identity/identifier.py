"""Chooses among a request's credentials, and returns the caller that they prove."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from cacheledger.clock import SYSTEM_CLOCK, Clock
from cacheledger.core.api_keys import KEY_PREFIX, api_key_digest
from cacheledger.core.context import CONTEXT_HEADER, Context, ContextResult, read_context
from cacheledger.core.controls import ApiKey, Controls
from cacheledger.core.policy.gateway_presets import gateway_headers
from cacheledger.core.policy.model import GatewayPolicy, Policy
from cacheledger.core.router_headers import resolve_aliases
from cacheledger.engine.frontend.identity.company_jwt import looks_like_jwt, read_jwt
from cacheledger.engine.frontend.identity.jwks import JwksCache
from cacheledger.engine.frontend.identity.mapping import fill_from_body, map_caller
from cacheledger.engine.settings import EngineSettings

API_KEY_HEADER = "x-api-key"


class CallerIdentifier:
    """The first credential that is present decides: a context, then one of our keys, then a JWT.

    A credential that fails never gives way to the next. Keys come from the last controls received, even stale
    ones: the caller is still billed and still refused as itself, and the decision says what is shared.
    """

    def __init__(self, settings: EngineSettings, clock: Clock = SYSTEM_CLOCK) -> None:
        self._settings = settings
        self.jwks = JwksCache(clock)
        self._indexed: tuple[Controls | None, dict[str, ApiKey]] = (None, {})
        self._policy: Policy | None = None

    def prepare(self, policy: Policy, controls: Controls | None) -> Mapping[str, ApiKey]:
        """Returns the keys by digest. Call it with new controls, so that no request has to index them."""
        if policy is not self._policy:
            self._policy = policy
            self.jwks.follow(each.jwks_url for each in policy.issuers.values())
        indexed = self._indexed
        if controls is not None and controls is not indexed[0]:
            indexed = self._indexed = (controls, {key.digest: key for key in controls.api_keys})
        return indexed[1]

    def identify(
        self,
        headers: Mapping[str, str],
        body: Mapping[str, Any],
        policy: Policy,
        controls: Controls | None,
        now: int,
    ) -> ContextResult:
        """Raises BadInput as `read_context` does."""
        if header := resolve_aliases(headers).get(CONTEXT_HEADER.lower()):
            verifiers, trusted = self._settings.keys.context_verifiers, self._settings.trusted_gateway
            return read_context(header, verifiers, now, trusted_gateway=trusted)
        result = self._read_credential(headers, policy, controls, now)
        if result.context is None:
            return result
        context = fill_from_body(result.context, body, may_name_user=result.status != "jwt")
        return result._replace(context=context, per_user_conversations=True)

    def _read_credential(
        self, headers: Mapping[str, str], policy: Policy, controls: Controls | None, now: int
    ) -> ContextResult:
        keys, credentials = self.prepare(policy, controls), _find_credentials(headers, policy)
        if not credentials:
            return ContextResult(None, "missing")
        if len(credentials) > 1:
            return ContextResult(None, "invalid", "the request has two different credentials")
        if not credentials[0].startswith(KEY_PREFIX):
            return read_jwt(credentials[0], policy.issuers.values(), self.jwks, now)
        key = keys.get(api_key_digest(credentials[0]))
        if key is None:
            return ContextResult(None, "unknown_key", "the API key is unknown or revoked")
        if key.entity:
            return ContextResult(Context(key.entity, key.project), "api_key", api_key=str(key.id))
        if key.gateway not in policy.gateways:
            return ContextResult(None, "unmapped", "the policy does not list the gateway that has this key")
        return _read_gateway_headers(policy.gateways[key.gateway], headers)


def _find_credentials(headers: Mapping[str, str], policy: Policy) -> list[str]:
    """Returns our keys or, if there is none, the JWTs. The engine's own key is neither."""
    headers = resolve_aliases(headers)
    scheme, _, token = headers.get("authorization", "").strip().partition(" ")
    given = {token.strip() if scheme.lower() == "bearer" else "", headers.get(API_KEY_HEADER, "").strip()}
    keys = [each for each in given if each.startswith(KEY_PREFIX)]
    return keys or [each for each in given if policy.issuers and looks_like_jwt(each)]


def _read_gateway_headers(gateway: GatewayPolicy, headers: Mapping[str, str]) -> ContextResult:
    """A header with two values is refused: a gateway that appends its own has left a client's in place."""
    repeated = []

    def read(name: str) -> str | None:
        values = {value for each, value in headers.items() if each.lower() == name.lower()}
        if len(values) > 1:
            repeated.append(name)
        value = min(values, default=None)
        with suppress(UnicodeError):  # Servers decode headers as Latin-1, and gateways send UTF-8.
            value = value and value.encode("latin-1").decode()
        return value

    context = map_caller(gateway, gateway_headers(gateway), read)
    if repeated:
        return ContextResult(None, "invalid", f"the gateway sent {repeated[0]} twice, with different values")
    if context is None:
        return ContextResult(None, "unmapped", "the policy does not map the gateway's headers to an entity")
    return ContextResult(context, "gateway")
