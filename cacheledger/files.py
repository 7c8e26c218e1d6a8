"""Reads files within a size limit, and writes them atomically."""

import fcntl
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from cacheledger.core.errors import BadInput

MAX_SETTINGS_BYTES = 512 * 1024
"""The size limit for a file of settings, keys or a password."""


def read_bytes(path: Path, max_bytes: int = MAX_SETTINGS_BYTES) -> bytes:
    """Raises BadInput over the limit. An OSError is left to the caller, who knows what the file is for."""
    with path.open("rb") as file:
        content = file.read(max_bytes + 1)  # A pipe has no size to look up first.
    if len(content) > max_bytes:
        raise BadInput(f"{path}: it is larger than the limit of {max_bytes} bytes")
    return content


def read_text(path: Path, max_bytes: int = MAX_SETTINGS_BYTES) -> str:
    """Reads UTF-8 text, drops any byte order mark, and converts every line ending to a newline."""
    try:
        text = read_bytes(path, max_bytes).decode("utf-8-sig")
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise BadInput(f"{path}: it is not UTF-8 text; save it as UTF-8") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def write_private(path: Path, content: bytes) -> None:
    with open_atomically(path) as file:
        file.write(content)


@contextmanager
def open_atomically(path: Path, mode: int = 0o600) -> Iterator[BinaryIO]:
    """Yields a file that replaces `path` atomically and durably. By default only its owner can read it.

    If the block raises, `path` is left as it was. If the process is killed, the next write to the folder
    deletes the draft.
    """
    delete_abandoned_drafts(path.parent)
    draft, file = _new_draft(path.parent, mode)
    try:
        with file:
            yield file
            file.flush()
            os.fsync(file.fileno())
            draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    fsync_path(path.parent)


def delete_abandoned_drafts(folder: Path) -> None:
    """A writer locks its draft, and the lock ends with its process."""
    for draft in folder.glob(f".{'[0-9a-f]' * 8}.partial"):
        with suppress(OSError), draft.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            draft.unlink()


def _new_draft(folder: Path, mode: int) -> tuple[Path, BinaryIO]:
    while True:
        draft = folder / f".{secrets.token_hex(4)}.partial"
        file = os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb")
        fcntl.flock(file, fcntl.LOCK_EX)
        if draft.exists():  # Another process may have deleted it just before it was locked.
            return draft, file
        file.close()


def fsync_path(path: Path) -> None:
    """Syncs a file or a folder. Until a folder is synced, a power cut can undo a rename in it."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
