"""An enforcing replica's answers to the controls: acknowledgements, and orders to evict."""

from collections.abc import Callable, Iterable

from ingest.tracking.clearing import Clearing
from ingest.tracking.request import Request
from ledger.core.events import Acknowledgement, Event
from sglang_hooks.messages import Adopted, Leaf, Order

ORDER_ELEMENTS = 2**16
"""An order stalls its scheduler while it is carried out, so a large purge goes in parts."""


class Governor:
    """One order is out at a time, so a paused scheduler finds no pile of them."""

    def __init__(
        self,
        clearing: Clearing,
        emit: Callable[[Event], object],
        order: Callable[[Order], object],
        live: Callable[[], Iterable[Request]],
    ) -> None:
        self._clearing, self._emit, self._order, self._live = clearing, emit, order, live
        self._workers: dict[int, int] = {}
        self._newest = self._acknowledged = -1
        self._awaiting = False

    def adopted(self, message: Adopted) -> None:
        """With several HTTP workers, a version is acknowledged once all have it."""
        if message.version > self._newest:
            self._newest = message.version
            self._clearing.adopt(message.version, message.purges, self._live(), message.at)
        self._workers[message.worker] = max(message.version, self._workers.get(message.worker, 0))
        # A worker that has been replaced never speaks again, and its successor starts no further back.
        versions = sorted(self._workers.values())[-message.workers :]
        if len(versions) == message.workers and versions[0] > self._acknowledged:
            self._acknowledged = versions[0]
            self._emit(Acknowledgement(message.at, versions[0]))

    def answered(self) -> None:
        """The last order has been carried out, or word of that was lost."""
        self._awaiting = False

    def tick(self, now: int) -> None:
        if swept := self._clearing.due(now):
            self._clearing.sweep(now, self._live(), self._acknowledged)
        if self._awaiting:
            return
        leaves = [
            Leaf(key.elements.tobytes(), key.namespace, writer.media, start, cause)  # type: ignore[arg-type]
            for key, start, cause, writer in self._clearing.take(ORDER_ELEMENTS)
        ]
        if leaves or (swept and self._clearing.flush_owed):
            self._awaiting = True
            self._order(Order(leaves, self._clearing.flush_owed))
