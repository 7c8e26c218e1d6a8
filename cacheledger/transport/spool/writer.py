"""Appends the records of one stream to the spool, keeping the folder within its size limit."""

import errno
import math
import os
import time
from contextlib import suppress
from pathlib import Path

from cacheledger.clock import SYSTEM_CLOCK, Clock
from cacheledger.core.errors import BadInput
from cacheledger.files import fsync_path
from cacheledger.transport.record import Record
from cacheledger.transport.spool import frames, layout
from cacheledger.transport.spool.layout import SpoolBusy, SpoolFile

FILE_BYTES = 4 * 1024 * 1024
FILE_AGE_S = 2.0  # a reader deletes whole files, so this is how long a consumed record stays on disk
RECOUNT_S = 0.1  # how often a writer near the size limit lists the folder
LOCK_WAIT_S = 1.0  # a reader holds a stream's lock briefly, to see whether it has a writer
_DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class SpoolWriter:
    """Appends to `stream`, from one thread. Raises SpoolBusy if the stream already has a writer.

    `max_bytes` limits the size of the whole folder. Each other writer in the folder may exceed the limit by
    one file.
    """

    def __init__(
        self, folder: Path, stream: str, max_bytes: int = 1 << 30, *, clock: Clock = SYSTEM_CLOCK
    ) -> None:
        if not layout.STREAM_NAME.fullmatch(stream):
            raise BadInput(f"{stream!r} cannot name a spool stream: use letters, digits, '-', '_' and '.'")
        self._clock = clock
        self._folder = folder
        self._stream = folder / stream
        self._max_bytes = max_bytes
        self._file_bytes = min(FILE_BYTES, max_bytes // 8)
        self._lock: int | None = None
        self._descriptor: int | None = None
        self._file = SpoolFile(0, 0, 0)
        self._previous: Path | None = None
        self._opened_at = self._counted_at = -math.inf
        self._counted_bytes = self._uncounted_bytes = self._synced = 0
        self._closed = False
        try:
            self._open_file()
        except OSError as error:
            if error.errno not in _DISK_FULL:
                raise

    def append(self, record: Record) -> bool:
        """Makes the record visible to the reader, without an fsync.

        Writes nothing and returns False if the spool is at its size limit, or the disk is full or failing.
        Raises BadInput for an oversized record.
        """
        if self._closed:
            raise ValueError("the spool writer is closed")
        try:
            if self._descriptor is None or self._should_roll_file():
                self._open_file()
            frame = frames.encode(record, self._file.end)
            return self._has_room(len(frame)) and self._write(frame)
        except (OSError, SpoolBusy):
            return False

    def sync(self) -> None:
        """Blocks until every appended record is on the disk. Raises OSError if the fsync fails."""
        if self._file.end > self._synced:
            unsynced = [file for file in layout.list_files(self._stream) if file.end > self._synced]
            for file in unsynced:
                _fsync(self._stream / file.name)
            if unsynced and unsynced[-1].start >= self._synced:
                _fsync(self._stream)
                _fsync(self._folder)
            self._synced = self._file.end
        if self._descriptor is not None and self._should_roll_file():
            with suppress(OSError, SpoolBusy):
                self._open_file()

    def size_bytes(self) -> int:
        """Returns the current size of the whole folder."""
        return layout.size_bytes(self._folder)

    def close(self) -> None:
        """Sync, and finish the stream: the reader deletes it once it is consumed."""
        try:
            self.sync()
        finally:
            self._closed = True
            self._close_file()
            self._unlock()

    def _should_roll_file(self) -> bool:
        if self._file.size == 0:
            return False
        if self._file.size >= self._file_bytes:
            return True
        # While the reader is behind, ending files by age would only make thousands of small ones.
        aged = self._clock.monotonic() - self._opened_at >= FILE_AGE_S
        return aged and not (self._previous and self._previous.exists())

    def _open_file(self) -> None:
        """Start a file after the stream's last one, which tells the reader that the last is complete."""
        self._close_file()
        if self._lock is not None and os.fstat(self._lock).st_nlink == 0:
            self._unlock()  # someone removed the stream's folder
        if self._lock is None:
            self._lock = self._lock_stream()
        files = layout.list_files(self._stream)
        # The origin must differ between streams of one name, so it needs the system's nanoseconds.
        last = files[-1] if files else SpoolFile(time.time_ns(), 0, 0)
        self._previous = self._stream / last.name if last.size else None
        self._file = SpoolFile(last.origin, last.offset + last.size, 0)
        self._synced = min(self._synced, self._file.start)
        flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND
        self._descriptor = os.open(self._stream / self._file.name, flags, 0o660)
        self._opened_at = self._clock.monotonic()

    def _lock_stream(self) -> int:
        deadline = self._clock.monotonic() + LOCK_WAIT_S
        while self._clock.monotonic() < deadline:
            with suppress(FileExistsError):  # exist_ok would still raise if the reader removed it meanwhile
                self._stream.mkdir(parents=True)
            if (lock := layout.try_lock(self._stream)) is not None:
                return lock
            self._clock.sleep(0.002)
        raise SpoolBusy(f"another process is writing {self._stream}")

    def _has_room(self, size: int) -> bool:
        def fits() -> bool:
            return self._counted_bytes + self._uncounted_bytes + size <= self._max_bytes

        wait_s = 10 * RECOUNT_S if fits() else RECOUNT_S
        if self._uncounted_bytes >= self._file_bytes or self._clock.monotonic() - self._counted_at >= wait_s:
            self._counted_bytes, self._uncounted_bytes = self.size_bytes(), 0
            self._counted_at = self._clock.monotonic()
        return fits()

    def _write(self, frame: bytes) -> bool:
        assert self._descriptor is not None
        written = 0
        with suppress(OSError):
            written = os.write(self._descriptor, frame)
        if written == len(frame):
            self._file = self._file._replace(size=self._file.size + written)
            self._uncounted_bytes += written
            return True
        try:
            os.ftruncate(self._descriptor, self._file.size)
        finally:
            self._close_file()
        return False

    def _close_file(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            os.close(descriptor)

    def _unlock(self) -> None:
        lock, self._lock = self._lock, None
        if lock is not None:
            os.close(lock)


def _fsync(path: Path) -> None:
    with suppress(FileNotFoundError):  # the reader has already made it durable elsewhere
        fsync_path(path)
