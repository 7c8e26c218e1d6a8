"""Sends a reproducible stream of events through a spool into the ledger, exactly once."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from filelock import FileLock

from cacheledger.core.events import Event
from cacheledger.core.keys import EngineKeys
from cacheledger.transport.emitter import Emitter
from ingest.consumer.pipeline import drain_spool
from ledger.ledger import Ledger


@contextmanager
def private_spool(ledger: Ledger, name: str) -> Iterator[Path]:
    """Gives a spool folder that no running consumer reads, after folding what an interrupted run left in it.

    It blocks while another process holds the spool of this name.
    """
    folder = ledger.home.folder / f"spool-{name}"
    folder.mkdir(mode=0o700, exist_ok=True)
    with FileLock(ledger.home.folder / f".spool-{name}.lock"):
        drain_spool(ledger, folder)
        yield folder


class EventFeed:
    """Emits one boot's events. It skips those that the ledger already has, so that a second run resumes."""

    def __init__(
        self, ledger: Ledger, spool: Path, keys: EngineKeys, boot: str, replica: int = 0, *, fold: bool = True
    ) -> None:
        """With `fold` off, the events stay in the spool, for the caller to fold or forward."""
        recorded = ledger.boot(boot)
        self._drain: Callable[[], object] = partial(drain_spool, ledger, spool) if fold else lambda: None
        self._emitter = Emitter(keys, spool, replica=replica, boot=boot, after_batch=self._drain)
        self._emitter.sequence = self._events_to_skip = recorded.next_sequence if recorded else 0
        self._stopped = bool(recorded and recorded.stopped)
        self._after_loss = False

    def emit(self, event: Event) -> None:
        if self._events_to_skip:
            self._events_to_skip -= 1
            return
        self._emitter.emit(event)
        if self._after_loss:  # The ledger takes a gap's end time from the batch that follows it.
            self._after_loss = False
            self._emitter.flush()

    def lose(self) -> None:
        """Skips a sequence number, to imitate a transport that loses an event."""
        if self._events_to_skip:
            self._events_to_skip -= 1
        else:
            self._emitter.flush()
            self._emitter.sequence += 1
            self._after_loss = True

    def close(self, at: int) -> None:
        self._emitter.close(None if self._stopped else at)
        self._drain()
