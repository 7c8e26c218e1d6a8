"""The ledger that this process serves. It is opened on first use, and a failure to open it is retried."""

import threading

from cacheledger.home import Home
from ledger.ledger import Ledger

_lock = threading.Lock()
_home = Home.from_environment()
_ledger: Ledger | None = None


def configure(home: Home) -> None:
    global _home, _ledger
    _home, _ledger = home, None


def ledger() -> Ledger:
    global _ledger
    with _lock:
        _ledger = _ledger or Ledger(_home)
        return _ledger
