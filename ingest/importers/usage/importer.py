"""Imports a file in three steps: check all of it, tell new records from known ones, and send the new.

A hit's handle holds its record's identity and a digest of its content. So the ledger itself is the only
memory of what was imported, and an interrupted import resumes by being run again.
"""

import re
import shutil
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from hashlib import sha256
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from cacheledger.core.errors import BadInput, Unavailable
from cacheledger.core.events import CacheContract, EngineStart, Hit
from cacheledger.core.money.budgets import names_missing_from_policy
from cacheledger.core.policy.model import Policy
from cacheledger.core.times import END_OF_TIME_MS, Period
from cacheledger.transport.emitter import Emitter
from ingest.consumer.pipeline import EVENTS_PER_COMMIT, drain_spool
from ingest.importers.usage.formats import FORMATS
from ingest.importers.usage.prices import PRICE_SOURCE
from ingest.importers.usage.staging import StagingJob, UsageStager, unpack_hits
from ledger.access import Principal
from ledger.analytics.projections import parquet
from ledger.analytics.reader import LedgerReader
from ledger.ledger import Ledger

MAX_LINES_LISTED = 20
_PROVIDER_NAME = re.compile(r"[a-z0-9][a-z0-9_.-]{0,63}")
_FLAGS: dict[str, Literal["id_reused", "likely_overlap"]] = {"I": "id_reused", "O": "likely_overlap"}

# One letter a record, in order: New, Repeat, Id reused, or Overlap.
_CLASSIFY_SQL = """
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


class FlaggedLines(Struct):
    records: int = 0
    lines: list[int] = []
    """The first few."""

    def add(self, line: int) -> None:
        self.records += 1
        if len(self.lines) < MAX_LINES_LISTED:
            self.lines.append(line)


class UsageImportResult(Struct):
    """Apart from `repeats` and `without_usage`, every count is of the records that were added."""

    provider: str
    price_list: str
    added: int = 0
    repeats: int = 0
    without_usage: FlaggedLines = msgspec.field(default_factory=FlaggedLines)
    id_reused: FlaggedLines = msgspec.field(default_factory=FlaggedLines)
    likely_overlap: FlaggedLines = msgspec.field(default_factory=FlaggedLines)
    undated: int = 0
    without_owner: int = 0
    without_list_price: Counter[str] = msgspec.field(default_factory=Counter)
    """By model."""
    not_in_policy: list[str] = []
    """Entities, and projects as entity/project."""


class _StagedFile(Struct):
    digest: str = ""
    hits: int = 0
    first_at: int = END_OF_TIME_MS
    last_at: int = 0
    sizes: list[int] = []
    """In bytes, of each staged part."""


def import_usage(
    ledger: Ledger,
    principal: Principal,
    path: Path,
    format: str,
    provider: str | None = None,
    undated_at: int | None = None,
) -> UsageImportResult:
    """Records a hosted provider's usage file as hits. Needs `finance` over all entities.

    Nothing is added unless every line can be read. It waits for any other import into this ledger.
    `provider` defaults to the maker of the format. Records with no time get `undated_at`, by default now.
    """
    principal.require("finance", None)
    if format not in FORMATS:
        raise BadInput(f"--format must be one of {', '.join(FORMATS)}")
    provider = FORMATS[format].provider if provider is None else provider.lower()
    if not _PROVIDER_NAME.fullmatch(provider):
        raise BadInput(f"--provider: {provider!r} is not a name of letters, digits and hyphens")
    if undated_at is None:
        undated_at = ledger.clock.now_ms()
    if undated_at not in Period():
        raise BadInput("--date must be in the years 1970 to 9998")
    done = UsageImportResult(provider, PRICE_SOURCE)
    with (
        ledger.database.exclusive_job("usage") as still_alone,
        _scratch_paths(ledger) as (staged, keys, spool),
    ):
        policy = ledger.policies().at(ledger.clock.now_ms()).policy
        job = StagingJob(path, format, provider, undated_at, policy)
        checked = _stage_file(UsageStager(job), staged, keys, done)
        if not checked.hits:
            raise BadInput(f"{path}: it holds no usage")
        boot, sent = _choose_boot(ledger, checked.digest, done.provider)
        with LedgerReader(ledger, principal.viewer("finance")) as reader:
            found = reader.row(_CLASSIFY_SQL, keys=parquet.escape_path(keys), file=checked.digest, boot=boot)
        hits = _new_hits(staged, found["letters"], checked, done, job.policy)
        _send_hits(ledger, spool, done.provider, boot, sent, checked, hits, still_alone)
    return done


@contextmanager
def _scratch_paths(ledger: Ledger) -> Iterator[tuple[Path, Path, Path]]:
    """What a killed import left is dropped, never folded: another home may have added those records since."""
    folder = ledger.home.folder / ".usage"
    try:
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(mode=0o700)
        (folder / "spool").mkdir()
        yield folder / "hits", folder / "keys", folder / "spool"
    except OSError as error:
        raise Unavailable(f"cannot write in {ledger.home.folder}: {error.strerror}") from None
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _stage_file(staging: UsageStager, staged: Path, keys: Path, done: UsageImportResult) -> _StagedFile:
    checked = _StagedFile()
    with staged.open("wb") as hits_file, keys.open("wb") as keys_file, closing(staging.parts()) as each_part:
        for part in each_part:
            for line in part.without_usage:
                done.without_usage.add(line)
            checked.sizes.append(hits_file.write(part.packed))
            keys_file.write(part.keys)
            checked.hits += part.hits
            checked.first_at = min(checked.first_at, part.first_at)
            checked.last_at = max(checked.last_at, part.last_at)
    checked.digest = staging.digest
    return checked


def _new_hits(
    staged: Path, letters: str, checked: _StagedFile, done: UsageImportResult, policy: Policy
) -> Iterator[Hit]:
    assert len(letters) == checked.hits
    done.repeats, standings = letters.count("R"), iter(letters)
    if done.repeats == checked.hits:
        return
    payers = set()
    with staged.open("rb") as file:
        for size in checked.sizes:
            hits = []
            for each, letter in zip(unpack_hits(file.read(size)), standings, strict=False):
                if letter == "R":
                    continue
                if flag := _FLAGS.get(letter):
                    getattr(done, flag).add(each.line)
                done.undated += not each.dated
                done.without_owner += each.entity is None
                payers.add((each.entity, each.project))
                if each.price is None:
                    done.without_list_price[each.model] += 1
                hits.append(each.hit(done.provider, checked.digest, flag))
            done.added += len(hits)
            yield from hits
    done.not_in_policy = names_missing_from_policy(policy, payers)


def _send_hits(
    ledger: Ledger,
    spool: Path,
    provider: str,
    boot: str,
    sequence: int,
    checked: _StagedFile,
    hits: Iterator[Hit],
    still_alone: Callable[[], object],
) -> None:
    """A file is one boot. It stays open, as a hole in coverage, until all of the file is in."""

    def stop_at_a_loss() -> None:
        if emitter.dropped:
            raise Unavailable(f"cannot write to {spool}; make room, then run the import again")

    emitter = Emitter(ledger.home.engine_keys(provider), spool, boot=boot, after_batch=stop_at_a_loss)
    emitter.sequence, begun = sequence, sequence > 0
    for number, hit in enumerate(hits, 1):
        if not begun:
            emitter.emit(EngineStart(checked.first_at, "provider", "observe", CacheContract(provider)))
            begun = True
        emitter.emit(hit)
        if number % EVENTS_PER_COMMIT == 0:
            still_alone()
            drain_spool(ledger, spool)
    emitter.close(checked.last_at if begun else None)
    still_alone()
    drain_spool(ledger, spool)


def _choose_boot(ledger: Ledger, digest: str, provider: str) -> tuple[str, int]:
    """The file's unfinished boot and how many events it has, or else a new one."""
    boot = sha256(f"{digest} {provider}".encode()).hexdigest()[:16]
    while (known := ledger.boot(boot)) and known.stopped:
        boot = sha256(boot.encode()).hexdigest()[:16]
    return boot, known.next_sequence if known else 0
