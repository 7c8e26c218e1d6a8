"""Tokens for the OAUTHBEARER login: from an OAuth 2.0 token endpoint, or from a file that another renews."""

import json
import re
import ssl
import threading
from base64 import b64encode
from contextlib import suppress
from functools import lru_cache
from http.client import HTTPException
from pathlib import Path
from urllib.parse import quote_plus, urlencode
from urllib.request import HTTPHandler, HTTPSHandler, OpenerDirector, ProxyHandler, Request

from kafka.net.sasl.oauth import AbstractTokenProvider

from cacheledger.clock import SYSTEM_CLOCK, Clock
from cacheledger.core.errors import BadInput, Unavailable
from cacheledger.files import read_text
from cacheledger.transport.kafka.url import OAuthLogin

TIMEOUT_S = 4
RETRY_S = 2
"""The least time between two requests, since kafka-python asks again at every attempt to connect."""
DEFAULT_LIFETIME_S = 60
MAX_ANSWER_BYTES = 64 * 1024
_BEARER_TOKEN = re.compile(r"[A-Za-z0-9._~+/-]+=*")
_ERROR_CODES = re.compile(
    rb"invalid_(?:request|client|grant|scope)|unauthorized_client|unsupported_grant_type"
)
"""Only these are quoted from a refusal, whose other words might repeat the secret."""


class TokenProvider(AbstractTokenProvider):  # type: ignore[misc]
    """Thread-safe. A fetched token is renewed at half its life, and used to its end if that fails."""

    def __init__(self, login: OAuthLogin, clock: Clock = SYSTEM_CLOCK) -> None:
        self._login, self._clock = login, clock
        self._lock = threading.Lock()
        self._token = ""
        self._failure: BadInput | Unavailable | None = None
        self._asked_at = self._renew_at = self._expires_at = float("-inf")

    def token(self) -> str:
        """Raises BadInput if the client is refused, and Unavailable if there is no token for now."""
        if self._login.token_file:
            return _read_token(Path(self._login.token_file))
        with self._lock:
            now = self._clock.monotonic()
            just_expired = now >= self._expires_at and not self._failure
            if just_expired or (now >= self._renew_at and now - self._asked_at >= RETRY_S):
                self._renew(now)
            if self._failure and self._clock.monotonic() >= self._expires_at:
                raise self._failure.with_traceback(None)
            return self._token

    def extensions(self) -> dict[str, str]:
        return dict(self._login.extensions)

    def renew_soon(self) -> None:
        """For a token that a broker refused: its signing key may have been withdrawn."""
        self._renew_at = float("-inf")

    def _renew(self, now: float) -> None:
        try:
            self._token, lifetime_s = _request_token(self._login)
        except (BadInput, Unavailable) as error:
            self._failure = error
        else:
            self._failure, self._renew_at, self._expires_at = None, now + lifetime_s / 2, now + lifetime_s
        self._asked_at = self._clock.monotonic()


@lru_cache(maxsize=16)
def shared_provider(login: OAuthLogin) -> TokenProvider:
    """A process has several clients, and makes new ones all through an outage. They share one token."""
    return TokenProvider(login)


def _read_token(path: Path) -> str:
    with suppress(BadInput):
        if _BEARER_TOKEN.fullmatch(token := read_text(path).strip()):
            return token
    raise Unavailable("token_file does not hold a bearer token")  # It may be being rewritten.


def _request_token(login: OAuthLogin) -> tuple[str, float]:
    """The client credentials grant of RFC 6749, section 4.4. Returns the token and its life in seconds."""
    status, body = _post(login)
    if status in (400, 401, 403):
        code = _ERROR_CODES.search(body)
        cause = code[0].decode() if code else f"HTTP {status}"
        raise BadInput(f"the token endpoint refused the client id, secret or scope ({cause})")
    if status != 200:
        raise Unavailable(f"the token endpoint answered with HTTP {status}")
    with suppress(ValueError, KeyError, TypeError, OverflowError, RecursionError):
        answer = json.loads(body)
        token, lifetime_s = answer["access_token"], int(answer.get("expires_in") or DEFAULT_LIFETIME_S)
        if _BEARER_TOKEN.fullmatch(token) and lifetime_s > 0:
            return token, float(lifetime_s)
    raise Unavailable("the token endpoint's answer holds no bearer token; check token_url")


def _post(login: OAuthLogin) -> tuple[int, bytes]:
    url = login.token_url or ""
    client = f"{quote_plus(login.client_id)}:{quote_plus(login.client_secret)}"
    form = {"grant_type": "client_credentials"} | ({"scope": login.scope} if login.scope else {})
    headers = {
        "Accept": "application/json",
        "Authorization": f"Basic {b64encode(client.encode()).decode()}",
        "User-Agent": "cacheledger",
    }
    try:
        context = ssl.create_default_context()
        if login.cafile:
            context.load_verify_locations(login.cafile)
        opener = OpenerDirector()  # It has no handler for redirects, so the secret goes nowhere else.
        proxies = ProxyHandler(None if url.startswith("https:") else {})  # Plain HTTP is for loopback only.
        for handler in (proxies, HTTPHandler(), HTTPSHandler(context=context)):
            opener.add_handler(handler)
        with opener.open(Request(url, urlencode(form).encode(), headers), timeout=TIMEOUT_S) as response:
            return response.status, response.read(MAX_ANSWER_BYTES)
    except OSError as error:
        raise Unavailable(f"the token endpoint does not answer: {getattr(error, 'reason', error)}") from None
    except (HTTPException, ValueError) as error:
        raise Unavailable(f"the token endpoint does not answer: {type(error).__name__}") from None
