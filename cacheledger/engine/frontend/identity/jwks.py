"""Keeps the public keys of JWT issuers current. A background thread fetches them, never a request."""

import json
import threading
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from http.client import HTTPException
from typing import Any
from urllib.request import HTTPHandler, HTTPSHandler, OpenerDirector, ProxyHandler, Request

import jwt

from cacheledger.background import run_periodically
from cacheledger.clock import Clock
from cacheledger.core.errors import Unavailable
from cacheledger.engine.faults import log
from cacheledger.outages import OutageLog

REFRESH_S = 300
RETRY_S = 10
"""The least time between two fetches, after a failure or a token with an unknown key."""
KEEP_S = 86_400
"""How long the last keys stay in use while the issuer cannot be reached."""
TIMEOUT_S = 10
MAX_JWKS_BYTES = 256 * 1024
MIN_RSA_BITS = 2048


@dataclass(frozen=True)
class IssuerKey:
    id: object
    algorithm: object
    """The only algorithm that it may be used with, if the issuer names one."""
    public_key: Any


@dataclass
class _KeySet:
    outage: OutageLog
    keys: Sequence[IssuerKey] = ()
    fetched_at: float = float("-inf")
    tried_at: float = float("-inf")
    wanted: bool = True


class JwksCache:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._sets: dict[str, _KeySet] = {}
        self._lock = threading.Lock()
        self._thread: ExitStack | None = None

    def follow(self, urls: Iterable[str]) -> None:
        """Sets the URLs to keep current. The thread starts with the first one."""
        with self._lock:
            self._sets = {url: self._sets.get(url) or _new_key_set(url) for url in urls}
            if self._sets and self._thread is None:
                self._thread = self._start()

    def close(self) -> None:
        if self._thread:
            self._thread.close()

    def find(self, url: str, key_id: object) -> list[IssuerKey]:
        """Returns the keys with this id, or all for None. If there is none, they are soon fetched again."""
        known = self._sets.get(url)
        if known is None or self._clock.monotonic() - known.fetched_at > KEEP_S:
            return []
        found = [key for key in known.keys if key_id in (None, key.id)]
        if not found:
            known.wanted = True
        return found

    def refresh(self) -> None:
        """Fetches the key sets that are due. It blocks."""
        for url, known in self._sets.items():
            now = self._clock.monotonic()
            if now - known.tried_at < (RETRY_S if known.wanted else REFRESH_S):
                continue
            known.tried_at, known.wanted = now, False
            try:
                known.keys, known.fetched_at = parse_jwks(self.fetch(url)), now
            except Unavailable as error:
                known.wanted = True
                known.outage.failed(error)
            else:
                known.outage.succeeded()

    def _start(self) -> ExitStack:
        stack = ExitStack()
        failing = "cacheledger: cannot refresh the keys of JWT issuers"
        stack.enter_context(run_periodically(self.refresh, 1.0, log, failing, clock=self._clock))
        return stack

    def fetch(self, url: str) -> bytes:
        """Reads one of an issuer's documents, or raises Unavailable. It blocks."""
        opener = OpenerDirector()  # It has no handler for redirects, so none is followed.
        proxies = ProxyHandler(None if url.startswith("https:") else {})  # Plain HTTP is for loopback only.
        for handler in (proxies, HTTPHandler(), HTTPSHandler()):
            opener.add_handler(handler)
        request = Request(url, headers={"Accept": "application/json", "User-Agent": "cacheledger"})
        deadline, body = self._clock.monotonic() + TIMEOUT_S, b""
        try:
            with opener.open(request, timeout=TIMEOUT_S) as response:
                if response.status != 200:
                    raise Unavailable(f"it answered with HTTP {response.status}")
                while chunk := response.read1(64 * 1024):
                    body += chunk
                    if len(body) > MAX_JWKS_BYTES:
                        raise Unavailable(f"it is larger than the limit of {MAX_JWKS_BYTES} bytes")
                    if self._clock.monotonic() > deadline:
                        raise Unavailable("timed out")
        except (OSError, HTTPException, ValueError) as error:
            raise Unavailable(str(error)) from None
        return body


def parse_jwks(data: bytes) -> list[IssuerKey]:
    """Returns the set's public signing keys, and skips the rest. An empty set withdraws every key."""
    try:
        listed = list(json.loads(data)["keys"])
    except (ValueError, KeyError, TypeError, RecursionError):
        raise Unavailable("it is not a JSON Web Key Set") from None
    keys = []
    for each in listed:
        with suppress(jwt.PyJWTError, ValueError, KeyError, TypeError, AttributeError):
            if each["kty"] in ("RSA", "EC", "OKP") and each.get("use", "sig") == "sig" and "d" not in each:
                key = jwt.PyJWK(each).key
                if each["kty"] != "RSA" or key.key_size >= MIN_RSA_BITS:
                    keys.append(IssuerKey(each.get("kid"), each.get("alg"), key))
    return keys


def _new_key_set(url: str) -> _KeySet:
    return _KeySet(
        OutageLog(log, f"cacheledger: cannot fetch the keys at {url}", f"cacheledger: fetched {url} again")
    )
