"""Gives uploaded files to the readers, which take paths, and leaves nothing of them on disk."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir

from cacheledger.core.errors import BadInput, Unavailable

MAX_UPLOAD_BYTES = 200_000_000
"""For all the files of one upload together."""
_PREFIX = "cacheledger-upload-"
_MAX_NAME_BYTES = 200


@contextmanager
def saved_uploads(files: Sequence[tuple[str, bytes]]) -> Iterator[list[Path]]:
    """Saves each name's content in a private folder, and deletes that afterwards.

    A BadInput from the block names the files as their user knows them.
    """
    if not files:
        raise BadInput("choose a file to upload")
    if sum(len(content) for _, content in files) > MAX_UPLOAD_BYTES:
        raise BadInput(f"upload at most {MAX_UPLOAD_BYTES // 10**6} MB at once")
    try:
        with TemporaryDirectory(prefix=_PREFIX) as folder:
            paths = [Path(folder, str(index), _safe_name(name)) for index, (name, _) in enumerate(files)]
            for path, (_, content) in zip(paths, files, strict=True):
                path.parent.mkdir()
                path.write_bytes(content)
            yield paths
    except OSError as error:
        raise Unavailable(f"the upload could not be saved for reading: {error.strerror}") from None
    except BadInput as error:
        error.args = (without_upload_folders(str(error)),)
        raise


def without_upload_folders(text: str) -> str:
    return re.sub(rf"{re.escape(str(Path(gettempdir(), _PREFIX)))}\w+[/\\]\d+[/\\]", "", text)


def _safe_name(name: str) -> str:
    last = "".join(filter(str.isprintable, re.split(r"[/\\]", name)[-1]))
    return last.encode()[-_MAX_NAME_BYTES:].decode(errors="ignore").strip(". ") or "upload"
