"""Small files: read within a limit, and written whole or not at all."""

import os
import secrets
from pathlib import Path

from ledger.core.errors import BadInput

MAX_SETTINGS_BYTES = 512 * 1024
"""Of a file of settings, keys or a password."""


def read_bytes(path: Path, max_bytes: int = MAX_SETTINGS_BYTES) -> bytes:
    """Raises OSError, for the caller to say what the file was for."""
    with path.open("rb") as file:
        content = file.read(max_bytes + 1)  # A pipe has no size to look up first.
    if len(content) > max_bytes:
        raise BadInput(f"{path}: it is larger than the limit of {max_bytes} bytes")
    return content


def read_text(path: Path, max_bytes: int = MAX_SETTINGS_BYTES) -> str:
    """With no byte order mark, and with every line ending in a plain newline."""
    try:
        text = read_bytes(path, max_bytes).decode("utf-8-sig")
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise BadInput(f"{path}: it is not UTF-8 text; save it as UTF-8") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def write_private(path: Path, content: bytes) -> None:
    """Replaces the file whole and durably, readable by its owner alone."""
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}")
    descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    sync_folder(path.parent)


def sync_folder(folder: Path) -> None:
    """Until then, a power cut can undo a rename in it."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
