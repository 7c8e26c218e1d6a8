"""Deposits checkpoints where the ledger's operator cannot change them, so a rewritten log is detected."""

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

from cacheledger.core.entries import ADMIN_LOG, CheckpointsDeposited
from cacheledger.core.errors import BadInput, CheckFailed, Unavailable
from cacheledger.outages import OutageLog
from ledger.access import SYSTEM, Principal
from ledger.ledger import Ledger
from ledger.store import checkpoints, logs

TIMEOUT_S = 10
RETRY_S = 60

logger = logging.getLogger(__name__)


class DepositLocation(NamedTuple):
    """A folder, or a URL that accepts HTTP PUT."""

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
            reason = getattr(error, "reason", None) or getattr(error, "strerror", None) or "no valid response"
            raise Unavailable(f"cannot deposit at {self.name}: {reason}") from None


def deposit_checkpoints(ledger: Ledger, principal: Principal, location: DepositLocation) -> dict[str, int]:
    """Copies each log's latest checkpoint to the location, and returns their sizes by log.

    The admin log records those that arrived, so that every later pack can be verified against them.
    """
    principal.require("compliance", None)
    ledger.sign_if_key_present()
    with ledger.database.reading() as connection:
        latest = {log: checkpoints.latest(connection, log) for log in logs.heads(connection)}
    signed = {log: checkpoint for log, checkpoint in latest.items() if checkpoint}
    if not signed:
        raise BadInput("nothing is signed yet; a consumer signs a checkpoint within seconds of starting")
    at, sizes = ledger.clock.now_ms(), {}
    try:
        for log, checkpoint in signed.items():
            location.put(f"{log}.{checkpoint.size:012}.{at}.checkpoint", checkpoint.note.encode())
            sizes[log] = checkpoint.size
    finally:
        if sizes:
            ledger.record(CheckpointsDeposited(location.name, sizes), principal.author)
    return sizes


@contextmanager
def deposit_periodically(ledger: Ledger, location: DepositLocation, every_s: float) -> Iterator[None]:
    """Deposits from a background thread: at once, then at each interval and on exit if a log has grown.

    A failure is logged and retried, and does not hold up the consumer.
    """
    stop = threading.Event()
    outage = OutageLog(logger, "checkpoints are not being deposited", "depositing checkpoints again")
    sizes_after_deposit: dict[str, int] = {}

    def attempt() -> None:
        nonlocal sizes_after_deposit
        try:
            if ledger.sizes() != sizes_after_deposit:
                sizes = deposit_checkpoints(ledger, SYSTEM, location)
                # The record of this deposit must not count as growth.
                sizes_after_deposit = sizes | {ADMIN_LOG: sizes.get(ADMIN_LOG, 0) + 1}
        except (Unavailable, CheckFailed, BadInput) as error:
            outage.failed(error)
        else:
            outage.succeeded()

    def run() -> None:
        attempt()
        while not ledger.clock.wait(stop, every_s if outage.cause is None else min(every_s, RETRY_S)):
            attempt()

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
            raise BadInput(
                "CACHELEDGER_DEPOSIT_TOKEN contains a character that is not valid in a bearer token"
            )
        headers["Authorization"] = f"Bearer {token}"
    urlopen(Request(url, content, headers, method="PUT"), timeout=TIMEOUT_S).close()
