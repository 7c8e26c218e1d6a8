"""The spool's layout on disk, FOLDER/STREAM/ORIGIN-OFFSET.spool, and the locks on its folders.

A position is origin + offset, in bytes. The origin is the time, in nanoseconds, at which the stream was
created. So a stream that is read, deleted and recreated under the same name does not inherit its old read
position.
"""

import fcntl
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from cacheledger.core.errors import BadInput

STREAM_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.:@=-]{0,199}")
_FILE_NAME = re.compile(r"([0-9]{19})-([0-9]{16})\.spool")


class SpoolBusy(BadInput):
    """The folder already has a reader, or the stream already has a writer."""


class SpoolFile(NamedTuple):
    """A file of consecutive frames. Only the last file of a stream ever grows."""

    origin: int
    offset: int
    size: int

    @property
    def name(self) -> str:
        return f"{self.origin:019}-{self.offset:016}.spool"

    @property
    def start(self) -> int:
        return self.origin + self.offset

    @property
    def end(self) -> int:
        return self.start + self.size


def list_streams(folder: Path) -> list[Path]:
    return sorted(folder / name for name in _list_names(folder) if STREAM_NAME.fullmatch(name))


def list_files(stream: Path) -> list[SpoolFile]:
    """The stream's files in order. Sizes are taken after the listing, so all but the last are final."""
    found = []
    for name in sorted(_list_names(stream)):
        if match := _FILE_NAME.fullmatch(name):
            with suppress(FileNotFoundError):
                found.append(SpoolFile(int(match[1]), int(match[2]), (stream / name).stat().st_size))
    return found


def resume_position(files: list[SpoolFile], stored: int | None) -> int:
    """The stored position if it belongs to this stream, and otherwise the earliest one."""
    if stored is not None and files[0].origin <= stored <= files[-1].end:
        return stored
    return files[0].start


def unread_bytes(files: list[SpoolFile], position: int) -> int:
    return sum(min(file.size, file.end - position) for file in files if file.end > position)


def size_bytes(folder: Path) -> int:
    return sum(file.size for stream in list_streams(folder) for file in list_files(stream))


def try_lock(folder: Path) -> int | None:
    """Locks a folder until the returned descriptor is closed or this process dies.

    Returns None if the folder is locked already, or does not exist.
    """
    try:
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    except FileNotFoundError:
        return None
    with suppress(BlockingIOError, FileNotFoundError):
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if os.path.samestat(os.fstat(descriptor), folder.stat()):  # its last holder may have removed it
            return descriptor
    os.close(descriptor)
    return None


def _list_names(folder: Path) -> list[str]:
    try:
        return os.listdir(folder)  # noqa: PTH208 (names alone, many times a second)
    except (FileNotFoundError, NotADirectoryError):
        return []
