"""A channel keeps the newest record under each of two keys. It is not trusted: records are signed."""

import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal, Protocol

from cacheledger.core.errors import Unavailable
from cacheledger.files import write_private
from cacheledger.home import Home

ChannelKey = Literal["controls", "heartbeat"]
FILE_POLL_S = 0.05


class ControlsChannel(Protocol):
    """For one thread. Both calls raise Unavailable in an outage, and may be made again."""

    def send(self, records: Sequence[tuple[ChannelKey, bytes]]) -> None:
        """In order, and durable on return."""

    def poll(self, stop: threading.Event) -> list[tuple[str, bytes]]:
        """Records not yet given, from the oldest that is kept. Waits a fraction of a second for one."""

    def close(self) -> None: ...


def open_channel(home: Home) -> ControlsChannel:
    if home.kafka_url is None:
        return FileChannel(controls_folder(home))
    from cacheledger.transport.controls.kafka_channel import KafkaChannel

    return KafkaChannel(home.kafka_url)


def controls_folder(home: Home) -> Path:
    return home.folder / "controls"


class FileChannel:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._seen: dict[str, tuple[int, ...]] = {}

    def send(self, records: Sequence[tuple[ChannelKey, bytes]]) -> None:
        try:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            for slot, data in records:
                write_private(self._folder / slot, data)
        except OSError as error:
            raise Unavailable(f"cannot write to {self._folder}: {error.strerror}") from None

    def poll(self, stop: threading.Event) -> list[tuple[str, bytes]]:
        records: list[tuple[str, bytes]] = []
        for slot in ("heartbeat", "controls"):  # Against the order of writing, so no heartbeat is ahead.
            with suppress(FileNotFoundError):
                status = (self._folder / slot).stat()
                mark = status.st_ino, status.st_mtime_ns, status.st_size
                if mark != self._seen.get(slot):
                    records.insert(0, (slot, (self._folder / slot).read_bytes()))
                    self._seen[slot] = mark
        if not records:
            stop.wait(FILE_POLL_S)
        return records

    def close(self) -> None:
        self._seen.clear()
