"""Reads chunks of lines into one record per response, joining the lines of streamed responses."""

from collections.abc import Iterator
from pathlib import Path

from cacheledger.core.errors import BadInput
from ingest.importers.usage.chunks import LineChunk
from ingest.importers.usage.line_parser import LineParser
from ingest.importers.usage.records import UsageRecord

MAX_OPEN_STREAMS = 10_000


def read_unstreamed(chunk: LineChunk, parse: LineParser) -> list[UsageRecord] | None:
    """Parses a chunk on its own. Returns None if any line is invalid or is part of a stream."""
    found = []
    try:
        for number, text in chunk.lines():
            if (records := parse(text)) is None:
                return None
            for record in records:
                if record.streamed:
                    return None
                record.line = number
                found.append(record)
    except (ValueError, RecursionError):
        return None
    return found


class StreamAssembler:
    """Joins the lines of each streamed response into one record. Give it the chunks in file order."""

    def __init__(self, path: Path, parse: LineParser) -> None:
        self._path, self._parse = path, parse
        self.open_streams: dict[str | None, UsageRecord] = {}

    def read_records(self, chunk: LineChunk) -> Iterator[UsageRecord]:
        streams = self.open_streams
        for record in self._parse_lines(chunk):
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

    def _parse_lines(self, chunk: LineChunk) -> Iterator[UsageRecord]:
        for number, text in chunk.lines():
            try:
                records = self._parse(text)
            except (ValueError, RecursionError) as error:
                raise BadInput(
                    f"{self._path}, {chunk.unit} {number}: {_explain_error(error, text)}"
                ) from None
            for record in records or ():
                record.line = number
                yield record


def _is_new_response(earlier: UsageRecord, later: UsageRecord) -> bool:
    """Whether `later` is another response that reuses the id. Within one stream, counts only grow."""
    if not (earlier.calls and later.streamed):
        return False
    return not later.calls or later.calls[0].output < earlier.calls[0].output


def _explain_error(error: Exception, text: bytes) -> str:
    if isinstance(error, RecursionError):
        return "its values are nested too deeply"
    if "\ufffd".encode() in text[:8] or b"\0" in text[:8]:
        return "it is not UTF-8 text; unpack it, or save it as UTF-8"
    if not text.lstrip().startswith(b"{") or text.strip() == b"{":
        return "each line should be one whole JSON object; `jq -c` writes that"
    if "missing required field" in str(error):
        return f"{error}; check the chosen format"
    return str(error)
