"""Encodes records as checksummed frames, and parses them. It does no I/O. docs/formats.md has the layout."""

import struct
import zlib
from collections.abc import Iterator

import msgspec

from cacheledger.core.errors import BadInput
from cacheledger.transport.record import MAX_ENVELOPE_BYTES, MAX_RECORD_BYTES, Record, oversize_reason

MAGIC = b"\xc5CL"
VERSION = 1
_FIELDS = struct.Struct(">3sBIII")  # magic, version, envelope length, data length, CRC of both
HEADER_BYTES = _FIELDS.size + 4
MAX_FRAME_BYTES = HEADER_BYTES + MAX_ENVELOPE_BYTES + MAX_RECORD_BYTES
_envelopes = msgspec.json.Decoder(tuple[str, dict[str, str]])


def encode(record: Record, position: int) -> bytes:
    """The frame that holds `record` at `position`. Raises BadInput for a record past the limits."""
    envelope = msgspec.json.encode((record.key, record.headers))
    if reason := oversize_reason(record):
        raise BadInput(reason)
    if len(envelope) > MAX_ENVELOPE_BYTES:
        raise BadInput(f"oversized record: its key and headers pass the limit of {MAX_ENVELOPE_BYTES} bytes")
    body = envelope + record.data
    fields = _FIELDS.pack(MAGIC, VERSION, len(envelope), len(record.data), zlib.crc32(body))
    return fields + _header_checksum(fields, position) + body


def parse(window: bytes, position: int, *, final: bool) -> Iterator[tuple[int, Record | str]]:
    """Yield (position after it, record or why it is damaged) for the bytes that start at `position`.

    `final` says that no more bytes will follow. Otherwise an unfinished frame at the end is left for a
    later call. A window of MAX_FRAME_BYTES or more always yields something.
    """
    at = 0
    while at < len(window):
        remaining = len(window) - at
        size = _frame_size(window, at, position)
        found: Record | str
        if remaining < (size or HEADER_BYTES):
            if not final:
                return
            size, found = remaining, f"torn record: the writer stopped after {remaining} bytes of it"
        elif size is None:
            size = _find_next_header(window, at, position, final) - at
            found = f"corrupt spool: {size} bytes are not a frame"
        else:
            found = _decode(window[at : at + size])
        at += size
        yield position + at, found


def _header_checksum(fields: bytes, position: int) -> bytes:
    # The checksum covers the position, so a frame embedded in another's data is never taken for a real one.
    return zlib.crc32(position.to_bytes(8) + fields).to_bytes(4)


def _frame_size(window: bytes, at: int, position: int) -> int | None:
    """Returns the size of the whole frame, or None unless a valid header starts at `at`."""
    fields, checksum = window[at : at + _FIELDS.size], window[at + _FIELDS.size : at + HEADER_BYTES]
    if not fields.startswith(MAGIC) or checksum != _header_checksum(fields, position + at):
        return None
    size: int = HEADER_BYTES + sum(_FIELDS.unpack(fields)[2:4])
    return size if size <= MAX_FRAME_BYTES else None


def _find_next_header(window: bytes, at: int, position: int, final: bool) -> int:
    """Where the next frame starts, or could start once more bytes are there."""
    last = len(window) - HEADER_BYTES
    while 0 <= (at := window.find(MAGIC, at + 1)) <= last:
        if _frame_size(window, at, position) is not None:
            return at
    if not final:
        for start in range(last + 1, len(window)):
            if MAGIC.startswith(window[start : start + len(MAGIC)]):
                return start
    return len(window)


def _decode(frame: bytes) -> Record | str:
    _, version, envelope_bytes, _, checksum = _FIELDS.unpack_from(frame)
    if version != VERSION:
        return f"spool frame of version {version}: this release reads version {VERSION}"
    body = memoryview(frame)[HEADER_BYTES:]
    if zlib.crc32(body) != checksum:
        return f"corrupt record: its {len(body)} bytes fail their checksum"
    try:
        key, headers = _envelopes.decode(body[:envelope_bytes])
    except (msgspec.DecodeError, UnicodeDecodeError):
        return "corrupt record: its key and headers are unreadable"
    record = Record(key, headers, bytes(body[envelope_bytes:]))
    return oversize_reason(record) or record
