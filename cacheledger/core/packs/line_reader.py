"""Reads a pack's lines within the format's limits, so that no file can stall or exhaust the reader."""

import gzip
import io
import zlib
from hashlib import sha256
from typing import BinaryIO

from cacheledger.core.errors import BadInput, CheckFailed
from cacheledger.core.packs.format import FIRST_LINE, MAX_EXPANSION, MAX_LINE_BYTES, MAX_PLAIN_BYTES

_SLACK_BYTES = 2**20


class PackLineReader:
    """`word` and `value` are those of line `number`. At the end of the file, `word` is None."""

    def __init__(self, file: BinaryIO) -> None:
        self.number = 0
        self.word: bytes | None = None
        self.value = b""
        self.digest = sha256()
        """The SHA-256 of every line before this one."""
        self._line = b""
        self._compressed = _LimitedGzipSource(file)
        self._plain = gzip.GzipFile(fileobj=self._compressed, mode="rb")

    def start(self) -> None:
        self.advance()
        if self.word == b"cacheledger-pack" and self._line != FIRST_LINE and self.value.isdigit():
            raise BadInput("the pack's format needs a newer cacheledger")
        if self._line != FIRST_LINE:
            raise CheckFailed("it does not begin as an evidence pack does")
        self.advance()

    def advance(self) -> None:
        self.digest.update(self._line)
        self.number += 1
        try:
            self._line = line = self._plain.readline(MAX_LINE_BYTES)
        except EOFError:
            raise CheckFailed("the file is cut short") from None
        except (gzip.BadGzipFile, zlib.error):
            raise CheckFailed("the file is damaged, or is not an evidence pack") from None
        self._compressed.plain_bytes += len(line)
        if line.endswith(b"\n"):
            self.word, _, self.value = line[:-1].partition(b" ")
        elif len(line) == MAX_LINE_BYTES:
            raise CheckFailed(f"the line is longer than the limit of {MAX_LINE_BYTES >> 20} MiB")
        elif line:
            raise CheckFailed("the file is cut short")
        else:
            self.word = None


class _LimitedGzipSource(io.RawIOBase):
    """Feeds the decompressor, and refuses endless padding, excessive expansion and excessive size."""

    def __init__(self, file: BinaryIO) -> None:
        self.plain_bytes = 0
        self._file, self._bytes, self._idle_reads, self._plain_before = file, 0, 0, 0

    def read(self, size: int = -1, /) -> bytes:
        self._idle_reads = self._idle_reads + 1 if self.plain_bytes == self._plain_before else 0
        self._plain_before = self.plain_bytes
        if self._idle_reads > _SLACK_BYTES // 16 or self._bytes > self.plain_bytes + 2 * MAX_LINE_BYTES:
            raise CheckFailed("the file continues with padding that holds no lines")
        if self.plain_bytes > self._bytes * MAX_EXPANSION + MAX_LINE_BYTES:
            raise CheckFailed(f"the file expands more than the limit of {MAX_EXPANSION} times")
        if self.plain_bytes > MAX_PLAIN_BYTES:
            raise CheckFailed(f"the pack is larger than the limit of {MAX_PLAIN_BYTES >> 30} GiB unpacked")
        data = self._file.read(size)
        self._bytes += len(data)
        return data
