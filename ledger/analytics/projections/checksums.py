"""Checks Parquet files before they are read. DuckDB would return wrong figures from a damaged one."""

import time
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from zlib import crc32

from ledger.analytics.projections.manifest import ParquetFile

RECHECK_EVERY_S = 600
"""A disk can damage a file without changing its times, so a process does not trust a check for long."""
_SETTLED_NS = 100_000_000
"""Two writes that are closer together than this may leave a file with the same change time."""


class DamagedProjection(Exception):
    """A file is missing, or differs from what was written. The message is its name."""


def file_checksum(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            checksum = crc32(block, checksum)
    return checksum


def check_files(folder: Path, files: Iterable[ParquetFile], *, trust_recent: bool = False) -> None:
    """Raises DamagedProjection. With `trust_recent`, a file that was just checked is not read again."""
    for file in files:
        path = folder / file.file
        try:
            changed_ns = path.stat().st_ctime_ns
            if trust_recent and time.time_ns() - changed_ns > _SETTLED_NS:
                checksum = _recent_checksum(path, changed_ns, time.monotonic() // RECHECK_EVERY_S)
            else:
                checksum = file_checksum(path)
        except OSError:
            raise DamagedProjection(file.file) from None
        if checksum != file.checksum:
            raise DamagedProjection(file.file)


@lru_cache(maxsize=65_536)
def _recent_checksum(path: Path, _changed_ns: int, _period: float) -> int:
    return file_checksum(path)
