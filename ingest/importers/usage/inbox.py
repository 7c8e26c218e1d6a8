"""The inbox: posted usage waits in the home, so that many small posts become one import.

A post is a file named by its digest, so a retry replaces it. Once it is imported, the importer recognises a
repeat by its ids. A file is deleted only after its import, so a crash loses nothing and counts nothing twice.
"""

import logging
import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from hashlib import sha256
from pathlib import Path

import msgspec
from filelock import FileLock

from cacheledger.background import run_periodically
from cacheledger.core.errors import BadInput, Unavailable
from cacheledger.files import write_private
from ingest.importers.uploads import saved_uploads
from ingest.importers.usage.formats import FORMATS
from ingest.importers.usage.formats.otel import ResourceSpans, read_spans
from ingest.importers.usage.importer import import_usage
from ingest.importers.usage.staged_chunks import stage_records
from ingest.importers.usage.staging import StagingJob
from ledger.access import SYSTEM, Principal, administrator
from ledger.ledger import Ledger
from ledger.services.transaction import validate_author

IMPORT_EVERY_S = 900
MAX_INBOX_BYTES = 256 * 2**20
MAX_POSTS = 20_000
_MAX_BATCH_BYTES = 24 * 2**20
_FORMAT = "otel"

logger = logging.getLogger(__name__)


class _InboxPost(msgspec.Struct):
    author: str
    spans: ResourceSpans


def queue_spans(ledger: Ledger, principal: Principal, spans: ResourceSpans) -> None:
    """The spans are durable on return. It needs the right that an import does, and refuses what one would."""
    principal.require("finance", None)
    post = msgspec.json.encode(_InboxPost(validate_author(principal.author), spans))
    _validate(ledger, spans)
    try:
        (folder := _folder(ledger)).mkdir(mode=0o700, exist_ok=True)
        sizes = _sizes(folder)
        if len(sizes) >= MAX_POSTS or sum(sizes) + len(post) > MAX_INBOX_BYTES:
            raise Unavailable(f"{folder} is full, and takes no usage until its next import")
        write_private(folder / f"{sha256(post).hexdigest()[:32]}.json", post)
    except OSError as error:
        raise Unavailable(f"cannot write in {folder}: {error.strerror}") from None


def import_inbox(ledger: Ledger, principal: Principal) -> Counter[str]:
    """Imports each author's posts together.

    Returns the counts of records `added`, of `repeats`, of records `skipped`, and of posts `refused`.
    """
    principal.require("finance", None)
    folder, counts = _folder(ledger), Counter[str]()
    if folder.is_dir():
        with FileLock(folder / ".lock"):
            for author, paths in _batches(folder, counts):
                counts.update(_import(ledger, author, paths))
    return counts


@contextmanager
def importing_inbox(ledger: Ledger) -> Iterator[None]:
    """Imports the inbox from a background thread, and once more when the block ends."""

    def step() -> None:
        if counts := import_inbox(ledger, SYSTEM):
            logger.info("imported posted usage: %s", dict(counts))

    with run_periodically(step, IMPORT_EVERY_S, logger, "posted usage is not imported", clock=ledger.clock):
        yield
    with suppress(Unavailable):  # The next start imports it.
        step()


def _folder(ledger: Ledger) -> Path:
    return ledger.home.folder / "inbox"


def _sizes(folder: Path) -> list[int]:
    sizes = []
    for entry in os.scandir(folder):
        with suppress(FileNotFoundError):  # It has just been imported.
            sizes.append(entry.stat().st_size)
    return sizes


def _export(spans: ResourceSpans) -> bytes:
    return msgspec.json.encode({"resourceSpans": spans})


def _validate(ledger: Ledger, spans: ResourceSpans) -> None:
    now = ledger.clock.now_ms()
    job = StagingJob(Path(), _FORMAT, FORMATS[_FORMAT].provider, now, ledger.policies().at(now).policy)
    try:
        records = read_spans(_export(spans))
    except ValueError as error:
        raise BadInput(f"the usage cannot be read: {error}") from None
    for number, record in enumerate(records, 1):
        record.line = number
    stage_records("item", job.builder(), records)


def _read(path: Path) -> _InboxPost:
    return msgspec.json.decode(path.read_bytes(), type=_InboxPost)


def _batches(folder: Path, counts: Counter[str]) -> Iterator[tuple[str, list[Path]]]:
    """Posts stay in the order of their arrival, so that a trace's spans are seldom in two batches."""
    batches, sizes = defaultdict[str, list[Path]](list), Counter[str]()
    for path in sorted(folder.glob("[!.]*.json"), key=lambda each: each.stat().st_mtime_ns):
        try:
            author, size = _read(path).author, path.stat().st_size
        except ValueError as error:
            _set_aside(path, error)
            counts["refused"] += 1
            continue
        if batches[author] and sizes[author] + size > _MAX_BATCH_BYTES:
            yield author, batches.pop(author)
            sizes[author] = 0
        batches[author].append(path)
        sizes[author] += size
    yield from batches.items()


def _import(ledger: Ledger, author: str, paths: Sequence[Path]) -> Counter[str]:
    """The posts become one export, so that a span takes its owner from a parent that was posted later."""
    export, counts = _export([group for path in paths for group in _read(path).spans]), Counter[str]()
    ledger.check_signing_key()  # A key that this host lacks must not set good posts aside.
    ledger.home.batch_signer(_FORMAT)
    try:
        records = read_spans(export)
        counts["skipped"] = sum(each.skipped == "without_usage" for each in records)
        if any(each.calls for each in records):
            with saved_uploads([("HTTP API", export)]) as [file]:
                result = import_usage(ledger, administrator(author), file, _FORMAT)
            own = result.own_engine.records + result.own_model.records
            counts.update(added=result.added, repeats=result.repeats, skipped=own)
    except ValueError as error:
        if half := len(paths) // 2:  # One bad post must not hold back the others.
            return _import(ledger, author, paths[:half]) + _import(ledger, author, paths[half:])
        _set_aside(paths[0], error)
        return Counter(refused=1)
    for path in paths:
        path.unlink()
    return counts


def _set_aside(path: Path, error: Exception) -> None:
    kept = path.replace(path.with_suffix(".refused"))
    logger.error("a post of usage cannot be imported, and is kept as %s: %s", kept, error)
