"""A reader that runs each query once while the ledger stands still, for all sessions of one viewer."""

import pickle
import threading
from collections import OrderedDict
from collections.abc import Hashable
from typing import Any

from ledger.analytics.reader import NO_FILTERS, Filters, LedgerReader

_MAX_BYTES = 64_000_000


class _QueryCache:
    """Of one state of the ledger, so that nothing erased is kept past the next draw."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._state: Hashable = None
        self._kept: OrderedDict[Hashable, bytes] = OrderedDict()
        self._bytes = 0

    def get(self, state: Hashable, question: Hashable) -> bytes | None:
        with self._lock:
            if state != self._state:
                self._state, self._kept, self._bytes = state, OrderedDict(), 0
            if question in self._kept:
                self._kept.move_to_end(question)
            return self._kept.get(question)

    def put(self, state: Hashable, question: Hashable, answer: bytes) -> None:
        with self._lock:
            if state != self._state or question in self._kept or len(answer) > _MAX_BYTES / 4:
                return
            self._kept[question] = answer
            self._bytes += len(answer)
            while self._bytes > _MAX_BYTES or len(self._kept) > 5_000:
                self._bytes -= len(self._kept.popitem(last=False)[1])


_cache = _QueryCache()


class CachingReader(LedgerReader):
    """Only rows are kept, never a failure. What a report makes of them and of the time is worked out anew."""

    def rows(self, sql: str, filters: Filters = NO_FILTERS, /, **parameters: object) -> list[dict[str, Any]]:
        values = {name: each for name, each in (filters.parameters | parameters).items() if f"${name}" in sql}
        state, question = self._state(), (self.viewer, self._span, sql, pickle.dumps(values))
        if (kept := _cache.get(state, question)) is not None:
            found: list[dict[str, Any]] = pickle.loads(kept)  # A copy, since reports add to their rows.
            return found
        found = super().rows(sql, filters, **parameters)
        if self._state() == state:
            _cache.put(state, question, pickle.dumps(found))
        return found

    def _state(self) -> Hashable:
        return (
            self.ledger.home.folder,
            self._manifest.ledger,
            self._manifest.erasures,
            *self.positions.items(),
        )
