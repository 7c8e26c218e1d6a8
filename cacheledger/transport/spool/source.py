"""Reads every stream of a spool folder, and deletes what has been consumed."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from cacheledger.clock import SYSTEM_CLOCK, Clock
from cacheledger.core.errors import BadInput
from cacheledger.transport.record import POLL_BYTES, POLL_RECORDS, ClaimSource, Delivery, Record
from cacheledger.transport.spool import frames, layout
from cacheledger.transport.spool.layout import SpoolBusy, SpoolFile

SOURCE_PREFIX = "spool:"
LOG = "local"
BOOKMARK_FILE = "forwarded"  # where the forwarder, which has no database, keeps a stream's read position
IDLE_POLL_S = 0.025


@dataclass
class _StreamCursor:
    origin: int
    read: int
    durable: int


class SpoolSource:
    """A `RecordSource` for a spool folder. Raises SpoolBusy if the folder already has a reader."""

    def __init__(self, folder: Path, claim: ClaimSource, *, clock: Clock = SYSTEM_CLOCK) -> None:
        self._clock = clock
        try:
            folder.mkdir(parents=True, exist_ok=True)
            self._lock = layout.try_lock(folder)
        except OSError as error:
            raise BadInput(f"cannot use {folder} as the spool: {error.strerror}") from None
        if self._lock is None:
            raise SpoolBusy(f"another process is reading the spool {folder}")
        self._folder = folder
        self._claim = claim
        self._cursors: dict[Path, _StreamCursor] = {}
        self._served_last = folder

    def poll(self, timeout_s: float) -> list[Delivery]:
        deadline = self._clock.monotonic() + timeout_s
        while True:
            deliveries = self._read_streams()
            remaining_s = deadline - self._clock.monotonic()
            if deliveries or remaining_s <= 0:
                return deliveries
            self._clock.sleep(min(IDLE_POLL_S, remaining_s))

    def done(self, deliveries: Sequence[Delivery]) -> None:
        for source, position in {each.source: each.position for each in deliveries}.items():
            stream = self._folder / source.removeprefix(SOURCE_PREFIX)
            if cursor := self._cursors.get(stream):
                cursor.durable = position
                self._delete_consumed(stream, layout.list_files(stream))

    def lag(self) -> dict[str, int]:
        lag = {}
        for stream in layout.list_streams(self._folder):
            if files := layout.list_files(stream):
                cursor = self._cursors.get(stream)
                lag[SOURCE_PREFIX + stream.name] = layout.unread_bytes(files, cursor.read if cursor else 0)
        return lag

    def rewind(self) -> None:
        self._cursors.clear()

    def close(self) -> None:
        lock, self._lock = self._lock, None
        if lock is not None:
            os.close(lock)

    def _read_streams(self) -> list[Delivery]:
        # Streams take turns at going first, so that a busy one cannot starve the others.
        streams = sorted(layout.list_streams(self._folder), key=lambda stream: stream <= self._served_last)
        # Claims may raise, so they all come before any cursor moves.
        ready = [(stream, files) for stream in streams if (files := self._claim_and_list_unread(stream))]
        deliveries: list[Delivery] = []
        reached: dict[Path, int] = {}
        size = 0
        for stream, files in ready:
            if size >= POLL_BYTES or len(deliveries) >= POLL_RECORDS:
                break
            for position, found in _read_frames(stream, files, self._cursors[stream].read):
                record, damage = (found, None) if isinstance(found, Record) else (None, found)
                deliveries.append(Delivery(SOURCE_PREFIX + stream.name, LOG, position, record, damage))
                size += position - reached.get(stream, self._cursors[stream].read)
                reached[stream], self._served_last = position, stream
                if size >= POLL_BYTES or len(deliveries) >= POLL_RECORDS:
                    break
        for stream, position in reached.items():
            self._cursors[stream].read = position
        return deliveries

    def _claim_and_list_unread(self, stream: Path) -> list[SpoolFile]:
        """Claim the stream if it is new and delete what is consumed. Returns its files, if any is unread."""
        files = layout.list_files(stream)
        if not files:
            self._cursors.pop(stream, None)
            return []
        cursor = self._cursors.get(stream)
        if cursor is None or cursor.origin != files[0].origin:
            position = layout.resume_position(files, self._claim(SOURCE_PREFIX + stream.name, LOG))
            cursor = self._cursors[stream] = _StreamCursor(files[0].origin, position, position)
        self._delete_consumed(stream, files)
        return files if cursor.read < files[-1].end else []

    def _delete_consumed(self, stream: Path, files: list[SpoolFile]) -> None:
        durable = self._cursors[stream].durable
        for file in files[:-1]:
            if file.end <= durable:
                (stream / file.name).unlink(missing_ok=True)
        if files and files[-1].end <= durable:
            with _lock_if_no_writer(stream) as finished:
                if finished and layout.list_files(stream) == files[-1:]:
                    (stream / files[-1].name).unlink()
                    (stream / BOOKMARK_FILE).unlink(missing_ok=True)
                    del self._cursors[stream]
                    with suppress(OSError):  # files that are not ours stay
                        stream.rmdir()


@contextmanager
def _lock_if_no_writer(stream: Path) -> Iterator[bool]:
    """Yields whether the stream has no writer. If it has none, none can start until the block ends."""
    lock = layout.try_lock(stream)
    try:
        yield lock is not None
    finally:
        if lock is not None:
            os.close(lock)


def _read_frames(stream: Path, files: list[SpoolFile], position: int) -> Iterator[tuple[int, Record | str]]:
    for file in files:
        if position < file.start:
            yield file.start, f"{file.start - position} bytes were removed from the spool before being read"
            position = file.start
        while position < file.end:
            before = position
            try:
                window, final = _read_window(stream, file, position, complete=file is not files[-1])
            except FileNotFoundError:
                return
            for position, found in frames.parse(window, before, final=final):
                yield position, found
            if position == before:
                return


def _read_window(stream: Path, file: SpoolFile, position: int, *, complete: bool) -> tuple[bytes, bool]:
    """Bytes from `position` on, and whether they are the last that this file will ever hold."""
    size = POLL_BYTES + frames.MAX_FRAME_BYTES
    with (stream / file.name).open("rb", buffering=0) as opened, _lock_if_no_writer(stream) as finished:
        window = os.pread(opened.fileno(), size, position - file.start)
    return window, (complete or finished) and len(window) < size
