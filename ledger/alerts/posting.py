"""One attempt to post a message. It follows no redirect, reads no reply's body, and ends in bounded time."""

import queue
import ssl
import threading
from http.client import HTTPException
from typing import NamedTuple
from urllib.parse import urlsplit
from urllib.request import HTTPHandler, HTTPSHandler, OpenerDirector, ProxyHandler, Request

from ledger.alerts.destinations import LOOPBACK, Destination
from ledger.alerts.messages import Message, request_for
from ledger.clock import now_ms

TIMEOUT_S = 15.0


class Outcome(NamedTuple):
    words: str
    """Our own, since a library's may quote the URL."""
    status: int = 0
    retry_after_s: int = 0

    @property
    def delivered(self) -> bool:
        return 200 <= self.status < 300


def post(message: Message, destination: Destination) -> Outcome:
    """A socket's timeout starts afresh with each byte, so the whole attempt is timed from outside."""
    outcomes: queue.SimpleQueue[Outcome] = queue.SimpleQueue()
    threading.Thread(target=lambda: outcomes.put(_post(message, destination)), daemon=True).start()
    try:
        return outcomes.get(timeout=TIMEOUT_S)
    except queue.Empty:
        return Outcome("timed out")


def _post(message: Message, destination: Destination) -> Outcome:
    opener = OpenerDirector()  # With no handler for errors or redirects, each reply comes back as it is.
    local = urlsplit(destination.url).hostname in LOOPBACK
    for handler in (ProxyHandler({} if local else None), HTTPHandler(), HTTPSHandler()):
        opener.add_handler(handler)
    headers, body = request_for(message, destination, now_ms())
    try:
        with opener.open(Request(destination.url, body, headers), timeout=TIMEOUT_S) as reply:
            status, wait = reply.status, reply.headers.get("retry-after", "").strip()
    except (OSError, HTTPException, ValueError) as error:
        cause = getattr(error, "reason", error)
        if isinstance(cause, ssl.SSLCertVerificationError):
            return Outcome("certificate not trusted")
        return Outcome("timed out" if isinstance(cause, TimeoutError) else "no connection")
    words = f"HTTP {status}" + ", a redirect, which is not followed" * (300 <= status < 400)
    return Outcome(words, status, int(wait[:9]) if wait.isdecimal() else 0)
