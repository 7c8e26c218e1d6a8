"""Verifies the JWTs of the access file's OpenID Connect provider."""

import logging
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

import jwt
import msgspec

from cacheledger.background import run_periodically
from cacheledger.clock import Clock
from cacheledger.core.context import CLOCK_LEEWAY_S
from cacheledger.core.errors import Unavailable
from cacheledger.engine.frontend.identity.company_jwt import ALGORITHMS, MAX_JWT_BYTES
from cacheledger.engine.frontend.identity.jwks import RETRY_S, JwksCache
from dashboards.access.file import LoginSettings

_UNREADABLE = (jwt.PyJWTError, ValueError, TypeError, OverflowError, RecursionError)

logger = logging.getLogger(__name__)


class _ProviderMetadata(msgspec.Struct):
    issuer: str
    jwks_uri: str


class ProviderTokens:
    def __init__(self, login: LoginSettings, clock: Clock) -> None:
        self._login, self._clock, self._jwks = login, clock, JwksCache(clock)
        self._metadata: _ProviderMetadata | None = None

    @contextmanager
    def following(self) -> Iterator[None]:
        """Finds the provider's keys and keeps them current, from background threads."""
        failing = "the OpenID Connect provider cannot be discovered"
        with (
            closing(self._jwks),
            run_periodically(self._discover, RETRY_S, logger, failing, clock=self._clock),
        ):
            yield

    def claims(self, token: str) -> dict[str, Any] | None:
        """None unless the signature, issuer, audience and times hold. It never waits for the network."""
        if len(token) > MAX_JWT_BYTES:
            return None
        try:
            header = jwt.get_unverified_header(token)
        except _UNREADABLE:
            return None
        if self._metadata is None or not self._jwks.find(self._metadata.jwks_uri, None):
            raise Unavailable("the keys of the OpenID Connect provider have not been fetched")
        for key in self._jwks.find(self._metadata.jwks_uri, header.get("kid")):
            with suppress(*_UNREADABLE):
                return jwt.decode(
                    token,
                    key.public_key,
                    [each for each in ALGORITHMS if key.algorithm in (None, each)],
                    {"require": ["exp", "iat", "sub"]},
                    audience=self._login.api_audience,
                    issuer=self._metadata.issuer,
                    leeway=CLOCK_LEEWAY_S,
                )
        return None

    def _discover(self) -> None:
        if self._metadata is not None:
            return
        url = self._login.discovery_url
        found = msgspec.json.decode(self._jwks.fetch(url), type=_ProviderMetadata)
        # Plain HTTP will do only on the issuer's own address, which the access file keeps to loopback.
        if not found.jwks_uri.startswith(("https://", "/".join(url.split("/")[:3]) + "/")):
            raise Unavailable(f"{url} gives a jwks_uri that does not begin with https://")
        self._jwks.follow([found.jwks_uri])
        self._metadata = found
