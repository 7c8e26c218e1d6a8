"""Reads a JSON Lines file into one record per response, joining the lines of streamed responses."""

from collections.abc import Callable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import msgspec

from cacheledger.core.errors import BadInput
from ingest.importers.usage.formats import LineReader
from ingest.importers.usage.records import UsageLine, UsageRecord

MAX_LINE_BYTES = 64 * 2**20
"""The limit is high because a response body may hold images."""
MAX_OPEN_STREAMS = 10_000
CHUNK_BYTES = 2**18

_decode_keys = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


class LineChunk(NamedTuple):
    """A run of whole lines from the file."""

    first_line: int
    text: bytes

    def lines(self) -> list[tuple[int, bytes]]:
        """Returns each non-blank line with its number."""
        numbered = enumerate(self.text.splitlines(keepends=True), self.first_line)
        return [(number, text) for number, text in numbered if not text.isspace()]


def read_chunks(path: Path, digest: Callable[[bytes], object]) -> Iterator[LineChunk]:
    """Yields the file in chunks of whole lines, and passes each chunk's bytes to `digest`."""
    number = 1
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            while head := file.read(CHUNK_BYTES):
                rest = file.readline(MAX_LINE_BYTES + 1)
                if len(head) - head.rfind("\n") - 1 + len(rest) > MAX_LINE_BYTES:
                    number += head.count("\n")
                    limit = f"the limit of {MAX_LINE_BYTES} bytes"
                    raise BadInput(f"{path}, line {number}: it is longer than {limit}")
                text = (head + rest).encode()
                digest(text)
                yield LineChunk(number, text)
                number += text.count(b"\n")
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from None


def read_unstreamed(chunk: LineChunk, read: LineReader) -> list[UsageRecord] | None:
    """Parses a chunk on its own. Returns None if any line is invalid or is part of a stream."""
    found = []
    try:
        for number, text in chunk.lines():
            record = read(_normalize_keys(text))
            if record is None or record.streamed:
                return None
            record.line = number
            found.append(record)
    except (ValueError, RecursionError):
        return None
    return found


class StreamAssembler:
    """Joins the lines of each streamed response into one record. Give it the chunks in file order."""

    def __init__(self, path: Path, read: LineReader) -> None:
        self._path, self._read = path, read
        self.open_streams: dict[str | None, UsageRecord] = {}

    def read_records(self, chunk: LineChunk) -> Iterator[UsageRecord]:
        streams = self.open_streams
        for number, text in chunk.lines():
            try:
                record = self._read(_normalize_keys(text))
            except ValueError as error:
                raise BadInput(f"{self._path}, line {number}: {_explain_error(error, text)}") from None
            except RecursionError:
                raise BadInput(f"{self._path}, line {number}: its values are nested too deeply") from None
            if record is None:
                continue
            record.line = number
            if record.id and (earlier := streams.pop(record.id, None)):
                if _is_new_response(earlier, record):
                    yield earlier
                else:
                    record.fill_from(earlier)
            if record.streamed and record.id:
                streams[record.id] = record
                if len(streams) > MAX_OPEN_STREAMS:
                    yield streams.pop(next(iter(streams)))
            elif record.calls or not record.streamed:
                yield record

    def unfinished_records(self) -> Iterator[UsageRecord]:
        """Returns the streams that never ended, with the counts that they reached."""
        return iter(self.open_streams.values())


def _is_new_response(earlier: UsageRecord, later: UsageRecord) -> bool:
    """Whether `later` is another response that reuses the id. Within one stream, counts only grow."""
    if not (earlier.calls and later.streamed):
        return False
    return not later.calls or later.calls[0].output < earlier.calls[0].output


def _normalize_keys(text: bytes) -> bytes:
    """Lower-cases the keys that users add beside a body, since they write them in any letter case."""
    values = _decode_keys(text)
    renames = _key_renames(tuple(values))
    if not renames:
        return text
    return msgspec.json.encode({renames.get(key, key): value for key, value in values.items()})


@lru_cache(256)
def _key_renames(keys: tuple[str, ...]) -> dict[str, str]:
    found: dict[str, str] = {}
    for key in keys:
        normalized = key.strip().lower()
        if normalized != key and normalized in UsageLine.__struct_fields__:
            if normalized in keys or normalized in found.values():
                raise ValueError(f"`{normalized}` is given twice, in different letter case")
            found[key] = normalized
    return found


def _explain_error(error: ValueError, text: bytes) -> str:
    if "\ufffd".encode() in text[:8] or b"\0" in text[:8]:
        return "it is not UTF-8 text; unpack it, or save it as UTF-8"
    if not text.lstrip().startswith(b"{") or text.strip() == b"{":
        return "each line should be one whole JSON object; `jq -c` writes that"
    if "missing required field" in str(error):
        return f"{error}; is --format right?"
    return str(error)
