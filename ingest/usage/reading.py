"""Reads a file of JSON Lines into one record a response, however many lines a stream gave it."""

from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from pathlib import Path

import msgspec

from ingest.usage.formats import ReadLine
from ingest.usage.records import Line, Record
from ledger.core.errors import BadInput

MAX_LINE_BYTES = 64 * 2**20
"""A body may hold images."""
MAX_OPEN_STREAMS = 10_000

_decode_keys = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


def records(path: Path, read: ReadLine, digest: Callable[[bytes], object]) -> Iterator[Record]:
    """`digest` gets the file's text. A stream that never ends counts as far as it came."""
    streams: dict[str | None, Record] = {}
    for number, text in _lines(path, digest):
        try:
            record = read(_with_our_keys(text))
        except ValueError as error:
            raise BadInput(f"{path}, line {number}: {_cause(error, text)}") from None
        except RecursionError:
            raise BadInput(f"{path}, line {number}: its values are nested too deeply") from None
        if record is None:
            continue
        record.line = number
        if record.id and (earlier := streams.pop(record.id, None)):
            if _restarts(earlier, record):
                yield earlier
            else:
                record.fill_from(earlier)
        if record.streamed and record.id:
            streams[record.id] = record
            if len(streams) > MAX_OPEN_STREAMS:
                yield streams.pop(next(iter(streams)))
        elif record.calls or not record.streamed:
            yield record
    yield from streams.values()


def _restarts(earlier: Record, later: Record) -> bool:
    """Whether another response has taken the id. Within one stream, counts only grow."""
    if not (earlier.calls and later.streamed):
        return False
    return not later.calls or later.calls[0].output < earlier.calls[0].output


def _lines(path: Path, digest: Callable[[bytes], object]) -> Iterator[tuple[int, bytes]]:
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            for number, line in enumerate(iter(partial(file.readline, MAX_LINE_BYTES + 1), ""), 1):
                if len(line) > MAX_LINE_BYTES:
                    limit = f"the limit of {MAX_LINE_BYTES} bytes"
                    raise BadInput(f"{path}, line {number}: it is longer than {limit}")
                digest(text := line.encode())
                if not text.isspace():
                    yield number, text
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from None


def _with_our_keys(text: bytes) -> bytes:
    """People add the keys beside a body themselves, in any letter case."""
    values = _decode_keys(text)
    spelling = _respelling(tuple(values))
    if not spelling:
        return text
    return msgspec.json.encode({spelling.get(key, key): value for key, value in values.items()})


@lru_cache(256)
def _respelling(keys: tuple[str, ...]) -> dict[str, str]:
    found: dict[str, str] = {}
    for key in keys:
        if (ours := key.strip().lower()) != key and ours in Line.__struct_fields__:
            if ours in keys or ours in found.values():
                raise ValueError(f"`{ours}` is given twice, in different letter case")
            found[key] = ours
    return found


def _cause(error: ValueError, text: bytes) -> str:
    if "\ufffd".encode() in text[:8] or b"\0" in text[:8]:
        return "it is not UTF-8 text; unpack it, or save it as UTF-8"
    if not text.lstrip().startswith(b"{") or text.strip() == b"{":
        return "each line should be one whole JSON object; `jq -c` writes that"
    if "missing required field" in str(error):
        return f"{error}; is --format right?"
    return str(error)
