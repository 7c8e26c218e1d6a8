"""Verifies a JWT from one of the policy's issuers, and maps its claims to a caller."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

import jwt
import msgspec

from cacheledger.core.context import CLOCK_LEEWAY_S, ContextResult
from cacheledger.core.policy.model import IssuerPolicy
from cacheledger.engine.frontend.identity.jwks import IssuerKey, JwksCache
from cacheledger.engine.frontend.identity.mapping import map_caller

MAX_JWT_BYTES = 16 * 1024
ALGORITHMS = ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA")
"""All are asymmetric, so nothing that an engine holds can sign a token."""
_UNREADABLE = (jwt.PyJWTError, ValueError, TypeError, RecursionError)
_OPTIONS: Any = {
    "require": ["exp"],
    **dict.fromkeys(("verify_exp", "verify_nbf", "verify_iat", "verify_sub", "verify_jti"), False),
}


def looks_like_jwt(credential: str) -> bool:
    return credential.startswith("eyJ") and credential.count(".") == 2


def read_jwt(token: str, issuers: Iterable[IssuerPolicy], jwks: JwksCache, now: int) -> ContextResult:
    """Never raises, and never waits for the network."""
    if len(token) > MAX_JWT_BYTES:
        return ContextResult(None, "invalid", f"the JWT is longer than the limit of {MAX_JWT_BYTES} bytes")
    try:
        unverified = jwt.decode_complete(token, options={"verify_signature": False})
    except _UNREADABLE:
        return ContextResult(None, "invalid", "the JWT is malformed")
    header, named = unverified["header"], unverified["payload"].get("iss")
    issuer = next((each for each in issuers if each.issuer == named), None)
    if issuer is None:
        return ContextResult(None, "invalid", "the policy does not list the JWT's issuer")
    keys = jwks.find(issuer.jwks_url, header.get("kid"))
    if not keys:
        return ContextResult(None, "invalid", "the JWT names a key that this engine has not fetched")
    for key in keys:
        with suppress(*_UNREADABLE):
            return _verify(token, header.get("alg"), key, issuer, now)
    return ContextResult(None, "invalid", "the JWT's signature, audience or expiry is invalid")


def _verify(token: str, algorithm: object, key: IssuerKey, issuer: IssuerPolicy, now: int) -> ContextResult:
    allowed = [each for each in ALGORITHMS if each == algorithm and key.algorithm in (None, each)]
    claims = jwt.decode(token, key.public_key, allowed, _OPTIONS, audience=issuer.audience)
    expires_s, starts_s = msgspec.convert((claims["exp"], claims.get("nbf", 0)), tuple[float, float])
    if not starts_s - CLOCK_LEEWAY_S <= now / 1000 < expires_s + CLOCK_LEEWAY_S:
        return ContextResult(None, "expired", "the JWT has expired, or is not valid yet")
    fields = (
        issuer.claims
        if issuer.claims.user is not None
        else msgspec.structs.replace(issuer.claims, user=("sub",))
    )
    context = map_caller(issuer, fields, lambda name: _claim(claims, name))
    if context is None:
        return ContextResult(None, "unmapped", "the policy does not map the JWT's claims to one entity")
    return ContextResult(context, "jwt")


def _claim(claims: Mapping[str, Any], name: str) -> object:
    """A name with dots is a claim of that name, such as a URL, or else a path into nested claims."""
    if name in claims:
        return claims[name]
    value: object = claims
    for part in name.split("."):
        value = value.get(part) if isinstance(value, dict) else None
    return value
