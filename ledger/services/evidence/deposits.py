"""Checkpoints left where the ledger's operator cannot change them, so that a rewritten log shows."""

import logging
import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.client import HTTPException
from pathlib import Path
from typing import NamedTuple
from urllib.error import HTTPError
from urllib.parse import SplitResult, urlsplit
from urllib.request import Request, urlopen

from cacheledger.clock import now_ms
from cacheledger.core.entries import ADMIN_LOG, CheckpointsDeposited
from cacheledger.core.errors import BadInput, CheckFailed, Unavailable
from ledger.access import SYSTEM
from ledger.ledger import Ledger
from ledger.store import checkpoints, logs

TIMEOUT_S = 10
RETRY_S = 60

logger = logging.getLogger(__name__)


class DepositLocation(NamedTuple):
    name: str
    """Safe to show and to record: a URL's query, which may hold a credential, is left out."""
    url: SplitResult | None = None

    @classmethod
    def parse(cls, text: str) -> "DepositLocation":
        if "://" not in text:
            return cls(str(Path(text).expanduser().absolute()))
        try:
            url = urlsplit(text)
            usable = url.scheme in ("http", "https") and url.hostname and url.port != 0 and not url.username
        except ValueError:
            usable = False
        if not usable or not re.fullmatch(r"[!-~]+", text):
            raise BadInput(
                "give a folder, or an http or https URL with no user name; "
                "a bearer token goes in CACHELEDGER_DEPOSIT_TOKEN"
            )
        return cls(f"{url.scheme}://{url.netloc}{url.path}", url)

    def put(self, name: str, content: bytes) -> None:
        """Adds a file, and never replaces one. A folder must exist, since it may be a mount that is down."""
        try:
            if self.url:
                _http_put(self.url._replace(path=f"{self.url.path.rstrip('/')}/{name}").geturl(), content)
            else:
                with Path(self.name, name).open("xb") as file:
                    file.write(content)
                    file.flush()
                    os.fsync(file.fileno())
        except HTTPError as error:
            error.close()
            raise Unavailable(f"cannot deposit at {self.name}: it answered {error.code}") from None
        except (OSError, HTTPException) as error:
            reason = getattr(error, "reason", None) or getattr(error, "strerror", None) or "no usable answer"
            raise Unavailable(f"cannot deposit at {self.name}: {reason}") from None


def deposit_checkpoints(
    ledger: Ledger, place: DepositLocation, author: str = SYSTEM.author
) -> dict[str, int]:
    """Leaves each log's latest checkpoint at the place, and returns their sizes.

    The admin log records those that arrived, so that every later pack can be held against them.
    """
    ledger.sign_if_key_present()
    with ledger.database.reading() as connection:
        latest = {
            log: last for log in logs.heads(connection) if (last := checkpoints.latest(connection, log))
        }
    if not latest:
        raise BadInput("nothing is signed yet; a consumer signs a checkpoint within seconds of starting")
    at, sizes = now_ms(), {}
    try:
        for log, each in latest.items():
            place.put(f"{log}.{each.size:012}.{at}.checkpoint", each.note.encode())
            sizes[log] = each.size
    finally:
        if sizes:
            ledger.record(CheckpointsDeposited(place.name, sizes), author)
    return sizes


@contextmanager
def depositing(ledger: Ledger, place: DepositLocation, every_s: float) -> Iterator[None]:
    """Deposits now, then regularly and at the end if a log has grown. A failure holds nothing else up."""
    stop = threading.Event()
    left_at: dict[str, int] = {}

    def attempt() -> bool:
        nonlocal left_at
        try:
            if ledger.sizes() != left_at:
                sizes = deposit_checkpoints(ledger, place)
                left_at = sizes | {ADMIN_LOG: sizes.get(ADMIN_LOG, 0) + 1}
        except (Unavailable, CheckFailed, BadInput) as error:
            logger.warning("%s", error)
            return False
        return True

    def run() -> None:
        while not stop.wait(every_s if attempt() else min(every_s, RETRY_S)):
            pass

    thread = threading.Thread(target=run, name="deposits", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
        attempt()


def _http_put(url: str, content: bytes) -> None:
    headers = {"Content-Type": "text/plain; charset=utf-8", "If-None-Match": "*"}
    if token := os.environ.get("CACHELEDGER_DEPOSIT_TOKEN", "").strip():
        if not re.fullmatch(r"[!-~]+", token):
            raise BadInput("CACHELEDGER_DEPOSIT_TOKEN holds a character that no bearer token has")
        headers["Authorization"] = f"Bearer {token}"
    urlopen(Request(url, content, headers, method="PUT"), timeout=TIMEOUT_S).close()
