"""Sends a boot that can be made again, event for event, through a spool into the ledger, exactly once."""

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
    """A spool that no running consumer reads, with whatever an interrupted run left in it folded.

    Blocks while another process has the spool of this name.
    """
    folder = ledger.home.folder / f"spool-{name}"
    folder.mkdir(mode=0o700, exist_ok=True)
    with FileLock(ledger.home.folder / f".spool-{name}.lock"):
        drain_spool(ledger, folder)
        yield folder


class EventFeed:
    """Passes over the events that the ledger already has."""

    def __init__(
        self, ledger: Ledger, spool: Path, keys: EngineKeys, boot: str, replica: int = 0, *, fold: bool = True
    ) -> None:
        """With `fold` off, the events stay in the spool for a forwarder."""
        known = ledger.boot(boot)
        self._drain: Callable[[], object] = partial(drain_spool, ledger, spool) if fold else lambda: None
        self._emitter = Emitter(keys, spool, replica=replica, boot=boot, after_batch=self._drain)
        self._emitter.sequence = self._folded = known.next_sequence if known else 0
        self._stopped = bool(known and known.stopped)
        self._after_loss = False

    def emit(self, event: Event) -> None:
        if self._folded:
            self._folded -= 1
            return
        self._emitter.emit(event)
        if self._after_loss:  # The ledger dates a gap's end by the batch that follows it.
            self._after_loss = False
            self._emitter.flush()

    def lose(self) -> None:
        """Uses a sequence number and sends nothing, as when a transport loses an event."""
        if self._folded:
            self._folded -= 1
        else:
            self._emitter.flush()
            self._emitter.sequence += 1
            self._after_loss = True

    def close(self, at: int) -> None:
        self._emitter.close(None if self._stopped else at)
        self._drain()
