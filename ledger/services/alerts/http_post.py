"""One attempt to post a message. It follows no redirect, reads no response body, and has a deadline."""

import queue
import ssl
import threading
from http.client import HTTPException
from typing import NamedTuple
from urllib.parse import urlsplit
from urllib.request import HTTPHandler, HTTPSHandler, OpenerDirector, ProxyHandler, Request

from ledger.services.alerts.destinations import LOOPBACK, AlertDestination
from ledger.services.alerts.messages import AlertMessage, build_request

TIMEOUT_S = 15.0


class PostResult(NamedTuple):
    description: str
    """Our own wording, because a library's error message may quote the secret URL."""
    status: int = 0
    retry_after_s: int = 0

    @property
    def delivered(self) -> bool:
        return 200 <= self.status < 300


def post_message(message: AlertMessage, destination: AlertDestination, now_ms: int) -> PostResult:
    """Posts on a separate thread, to enforce one deadline. A socket's timeout restarts with each byte."""
    results: queue.SimpleQueue[PostResult] = queue.SimpleQueue()
    threading.Thread(target=lambda: results.put(_post(message, destination, now_ms)), daemon=True).start()
    try:
        return results.get(timeout=TIMEOUT_S)
    except queue.Empty:
        return PostResult("timed out")


def _post(message: AlertMessage, destination: AlertDestination, now_ms: int) -> PostResult:
    opener = OpenerDirector()  # With no handler for errors or redirects, every response is returned as it is.
    local = urlsplit(destination.url).hostname in LOOPBACK
    for handler in (ProxyHandler({} if local else None), HTTPHandler(), HTTPSHandler()):
        opener.add_handler(handler)
    headers, body = build_request(message, destination, now_ms)
    try:
        with opener.open(Request(destination.url, body, headers), timeout=TIMEOUT_S) as response:
            status, retry_after = response.status, response.headers.get("retry-after", "").strip()
    except (OSError, HTTPException, ValueError) as error:
        cause = getattr(error, "reason", error)
        if isinstance(cause, ssl.SSLCertVerificationError):
            return PostResult("certificate not trusted")
        return PostResult("timed out" if isinstance(cause, TimeoutError) else "no connection")
    description = f"HTTP {status}"
    if 300 <= status < 400:
        description += ", a redirect, which is not followed"
    return PostResult(description, status, int(retry_after[:9]) if retry_after.isdecimal() else 0)
