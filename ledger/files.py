"""Reads a small file that a user names, and never more of it than its limit."""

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
