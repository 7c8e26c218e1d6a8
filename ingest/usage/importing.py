"""Imports a file in three steps: check all of it, tell new records from known ones, and send the new.

A hit's handle holds its record's identity and a digest of its content. So the ledger itself is the only
memory of what was imported, and an interrupted import resumes by being run again.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path

import msgspec
from msgspec import Struct

from ingest.consuming.consumer import EVENTS_PER_COMMIT, drain_spool
from ingest.sending.emitter import Emitter
from ingest.traces.feeding import own_spool
from ingest.usage.formats import FORMATS
from ingest.usage.hits import Maker
from ingest.usage.prices import SOURCE
from ingest.usage.reading import records
from ledger.clock import now_ms
from ledger.core.errors import BadInput, Unavailable
from ledger.core.events import Contract, EngineStart, Hit
from ledger.core.times import END_OF_TIME_MS
from ledger.ledger import Ledger
from ledger.projections import parts
from ledger.reports.reader import Reader

LINES_NAMED = 20

# One letter a record, in order: New, Repeat, Id reused, or Overlap.
_STANDINGS = """
WITH staged AS (
    SELECT n, content, name[1] = '.' AS nameless,
        CASE WHEN nameless THEN $file || name ELSE name END AS identity
    FROM read_csv($keys, header = false, auto_detect = false, hive_partitioning = false, delim = ',',
        columns = {n: 'BIGINT', name: 'VARCHAR', content: 'VARCHAR'})
), held AS (
    SELECT -1 AS n, split_part(request, '-', 2) AS content, contains(request, '.') AS nameless,
        split_part(request, '-', 1) AS identity, boot
    FROM hits WHERE provider IS NOT NULL
), ranked AS (
    SELECT n, nameless, content, min(n) OVER (PARTITION BY identity) < n AS taken,
        min(n) OVER (PARTITION BY identity, content) < n AS seen
    FROM (FROM staged UNION ALL BY NAME FROM held SEMI JOIN staged USING (identity))
)
SELECT string_agg(CASE WHEN seen OR (taken AND nameless) THEN 'R' WHEN taken THEN 'I'
    WHEN content IN (SELECT content FROM held WHERE boot <> $boot AND nameless) THEN 'O'
    WHEN content IN (SELECT content FROM held WHERE boot <> $boot) AND nameless THEN 'O'
    ELSE 'N' END, '' ORDER BY n) AS letters
FROM ranked WHERE n >= 0
"""


class Flagged(Struct):
    records: int = 0
    lines: list[int] = []
    """The first few."""

    def add(self, line: int) -> None:
        self.records += 1
        if len(self.lines) < LINES_NAMED:
            self.lines.append(line)


class Imported(Struct):
    """Apart from `repeats` and `without_usage`, every count is of the records that were added."""

    provider: str
    price_list: str
    added: int = 0
    repeats: int = 0
    without_usage: Flagged = msgspec.field(default_factory=Flagged)
    id_reused: Flagged = msgspec.field(default_factory=Flagged)
    likely_overlap: Flagged = msgspec.field(default_factory=Flagged)
    undated: int = 0
    without_owner: int = 0
    without_list_price: Counter[str] = msgspec.field(default_factory=Counter)
    """By model."""


class _Staged(Struct, array_like=True, gc=False):
    line: int
    dated: bool
    content: str
    hit: Hit


class _Checked(Struct):
    digest: str = ""
    hits: int = 0
    first_at: int = END_OF_TIME_MS
    last_at: int = 0


def import_usage(ledger: Ledger, path: Path, format: str, provider: str | None, undated_at: int) -> Imported:
    """Adds nothing unless every line can be read. Waits for any other import into this home."""
    done = Imported(provider or FORMATS[format].provider, SOURCE)
    with own_spool(ledger.home, ledger, "usage") as spool, _scratch(ledger) as (staged, keys):
        maker = Maker(done.provider, undated_at, ledger.policies().at(now_ms()).policy)
        checked = _check(path, format, maker, staged, keys, done)
        if not checked.hits:
            raise BadInput(f"{path}: it holds no usage")
        boot, sent = _boot(ledger, checked.digest, done.provider)
        with Reader(ledger) as reader:
            found = reader.row(_STANDINGS, keys=parts.pattern(keys), file=checked.digest, boot=boot)
        hits = _new_hits(staged, found["letters"], checked.digest, done)
        _send(ledger, spool, done.provider, boot, sent, checked, hits)
    return done


@contextmanager
def _scratch(ledger: Ledger) -> Iterator[tuple[Path, Path]]:
    """The names are fixed, so that the next import clears what a killed one left."""
    paths = ledger.home.folder / ".usage-hits", ledger.home.folder / ".usage-keys"
    try:
        yield paths
    except OSError as error:
        raise Unavailable(f"cannot write in {ledger.home.folder}: {error.strerror}") from None
    finally:
        for path in paths:
            path.unlink(missing_ok=True)


def _check(path: Path, format: str, maker: Maker, staged: Path, keys: Path, done: Imported) -> _Checked:
    checked, digest, encode = _Checked(), sha256(), msgspec.json.encode
    with staged.open("wb") as hits_file, keys.open("w") as keys_file:
        for record in records(path, FORMATS[format].reader(), digest.update):
            if not record.calls:
                done.without_usage.add(record.line)
                continue
            try:
                for hit, content in maker.hits(record):
                    hits_file.write(encode(_Staged(record.line, record.at is not None, content, hit)) + b"\n")
                    keys_file.write(f"{checked.hits},{hit.request},{content}\n")
                    checked.hits += 1
                    checked.first_at = min(checked.first_at, hit.at)
                    checked.last_at = max(checked.last_at, hit.at)
            except BadInput as error:
                raise BadInput(f"{path}, line {record.line}: {error}") from None
    checked.digest = digest.hexdigest()[:24]
    return checked


def _new_hits(staged: Path, letters: str, digest: str, done: Imported) -> Iterator[Hit]:
    decode = msgspec.json.Decoder(_Staged).decode
    with staged.open("rb") as file:
        for letter, text in zip(letters, file, strict=True):
            if letter == "R":
                done.repeats += 1
                continue
            each = decode(text)
            hit = each.hit
            assert hit.hosted
            hit.request = f"{digest if hit.request[0] == '.' else ''}{hit.request}-{each.content}"
            if letter != "N":
                flag = "id_reused" if letter == "I" else "likely_overlap"
                getattr(done, flag).add(each.line)
                hit.hosted = msgspec.structs.replace(hit.hosted, flag=flag)
            done.added += 1
            done.undated += not each.dated
            done.without_owner += hit.caller.entity is None
            if hit.hosted.price is None:
                done.without_list_price[hit.model] += 1
            yield hit


def _send(
    ledger: Ledger,
    spool: Path,
    provider: str,
    boot: str,
    sequence: int,
    checked: _Checked,
    hits: Iterator[Hit],
) -> None:
    """A file is one boot. It stays open, as a hole in coverage, until all of the file is in."""

    def stop_at_a_loss() -> None:
        if emitter.dropped:
            raise Unavailable(f"cannot write to {spool}; make room, then run the import again")

    emitter = Emitter(ledger.home.engine_keys(provider), spool, boot=boot, after_batch=stop_at_a_loss)
    emitter.sequence, begun = sequence, sequence > 0
    for number, hit in enumerate(hits, 1):
        if not begun:
            emitter.emit(EngineStart(checked.first_at, "provider", "observe", Contract(provider)))
            begun = True
        emitter.emit(hit)
        if number % EVENTS_PER_COMMIT == 0:
            drain_spool(ledger, spool)
    emitter.close(checked.last_at if begun else None)
    drain_spool(ledger, spool)


def _boot(ledger: Ledger, digest: str, provider: str) -> tuple[str, int]:
    """The file's unfinished boot and how many events it has, or else a new one."""
    boot = sha256(f"{digest} {provider}".encode()).hexdigest()[:16]
    while (known := ledger.boot(boot)) and known.stopped:
        boot = sha256(boot.encode()).hexdigest()[:16]
    return boot, known.next_sequence if known else 0
