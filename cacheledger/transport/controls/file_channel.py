"""The controls channel of an embedded ledger: one file for each key."""

import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from cacheledger.clock import Clock
from cacheledger.core.errors import Unavailable
from cacheledger.files import write_private
from cacheledger.transport.controls.protocol import ChannelKey

FILE_POLL_S = 0.05


class FileChannel:
    def __init__(self, folder: Path, clock: Clock) -> None:
        self._clock = clock
        self._folder = folder
        self._seen: dict[str, tuple[int, ...]] = {}

    def send(self, records: Sequence[tuple[ChannelKey, bytes]]) -> None:
        try:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            for key, data in records:
                write_private(self._folder / key, data)
        except OSError as error:
            raise Unavailable(f"cannot write to {self._folder}: {error.strerror}") from None

    def poll(self, stop: threading.Event) -> list[tuple[str, bytes]]:
        records: list[tuple[str, bytes]] = []
        # Read in the reverse order of writing, so that a heartbeat is never newer than the controls.
        for key in ("heartbeat", "controls"):
            with suppress(FileNotFoundError):
                status = (self._folder / key).stat()
                file_identity = status.st_ino, status.st_mtime_ns, status.st_size
                if file_identity != self._seen.get(key):
                    records.insert(0, (key, (self._folder / key).read_bytes()))
                    self._seen[key] = file_identity
        if not records:
            self._clock.wait(stop, FILE_POLL_S)
        return records

    def close(self) -> None:
        self._seen.clear()
