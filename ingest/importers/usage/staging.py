"""Validates and prices a usage file, chunk by chunk, on several cores if the file is large.

Each step runs over a whole chunk before the next begins, which keeps its code in the processor's cache.
"""

import os
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from hashlib import sha256
from multiprocessing import get_context, parent_process
from pathlib import Path
from signal import SIG_IGN, SIGINT, signal
from threading import Thread
from typing import NamedTuple

import msgspec

from cacheledger.core.errors import BadInput, Unavailable
from cacheledger.core.policy.model import Policy
from cacheledger.core.times import END_OF_TIME_MS
from ingest.importers.usage.formats import FORMATS
from ingest.importers.usage.hits import HitBuilder, StagedHit
from ingest.importers.usage.json_lines import LineChunk, StreamAssembler, read_chunks, read_unstreamed
from ingest.importers.usage.records import UsageRecord

MAX_SINGLE_PROCESS_BYTES = 24 * 2**20
"""One process finishes a smaller file sooner than worker processes can start."""
_MAX_WORKERS = 4
_QUEUED_CHUNKS_PER_WORKER = 4
_MAX_QUEUED_CHUNK_BYTES = 4 * 2**20


class StagingJob(NamedTuple):
    path: Path
    format: str
    provider: str
    undated_at: int
    policy: Policy


class StagedChunk(NamedTuple):
    """The hits of one chunk of lines, encoded for the scratch files."""

    hits: int
    packed: bytes
    keys: bytes
    """CSV rows: a number that rises through the file, the hit's `name`, and its `content` digest."""
    first_at: int
    last_at: int
    without_usage: list[int]


class UsageStager:
    """Stages one file. `digest` is the whole file's only after `chunks` has been read to its end."""

    def __init__(self, job: StagingJob) -> None:
        self._job, self._hash = job, sha256()

    @property
    def digest(self) -> str:
        return self._hash.hexdigest()[:24]

    def chunks(self) -> Generator[StagedChunk, None, None]:
        """Yields the staged chunks in file order. Raises BadInput at the first invalid line.

        The result is the same with or without workers: a worker's result is used only for a chunk that no
        stream touches, and the other chunks are parsed here, in order.
        """
        job = self._job
        builder = HitBuilder(job.provider, job.undated_at, job.policy)
        assembler, end = StreamAssembler(job.path, FORMATS[job.format].reader()), 0
        for chunk, staged in _stage_in_parallel(job, builder, read_chunks(job.path, self._hash.update)):
            if staged is None or assembler.open_streams:
                staged = _stage_records(job.path, builder, chunk.first_line, assembler.read_records(chunk))
            end = chunk.first_line + 1
            yield staged
        yield _stage_records(job.path, builder, end, assembler.unfinished_records())


def unpack_hits(packed: bytes) -> list[StagedHit]:
    return msgspec.msgpack.decode(packed, type=list[StagedHit])


def _stage_records(
    path: Path, builder: HitBuilder, first_line: int, records: Iterable[UsageRecord]
) -> StagedChunk:
    hits: list[StagedHit] = []
    without_usage = []
    for record in records:
        if not record.calls:
            without_usage.append(record.line)
            continue
        try:
            hits += builder.hits(record)
        except BadInput as error:
            raise BadInput(f"{path}, line {record.line}: {error}") from None
    keys = [f"{number},{each.name},{each.content}\n" for number, each in enumerate(hits, first_line << 26)]
    times = [each.at for each in hits]
    first_at, last_at = min(times, default=END_OF_TIME_MS), max(times, default=0)
    return StagedChunk(
        len(hits), msgspec.msgpack.encode(hits), "".join(keys).encode(), first_at, last_at, without_usage
    )


def _stage_independently(job: StagingJob, builder: HitBuilder, chunk: LineChunk) -> StagedChunk | None:
    """Stages a chunk on its own. Returns None if it depends on earlier lines, or has an invalid line."""
    records = read_unstreamed(chunk, FORMATS[job.format].reader())
    try:
        return None if records is None else _stage_records(job.path, builder, chunk.first_line, records)
    except BadInput:
        return None


def _stage_in_parallel(
    job: StagingJob, builder: HitBuilder, chunks: Iterator[LineChunk]
) -> Iterator[tuple[LineChunk, StagedChunk | None]]:
    workers = min(_count_cores(), _MAX_WORKERS)
    if workers < 2 or not job.path.is_file() or job.path.stat().st_size <= MAX_SINGLE_PROCESS_BYTES:
        yield from ((chunk, _stage_independently(job, builder, chunk)) for chunk in chunks)
        return
    queued: deque[tuple[LineChunk, Future[StagedChunk | None]]] = deque()
    pool = ProcessPoolExecutor(workers, get_context("spawn"), _start_worker, (job,))
    try:
        for chunk in chunks:
            queued.append((chunk, pool.submit(_stage_in_worker, chunk)))
            queue_limit = (
                workers * _QUEUED_CHUNKS_PER_WORKER if len(chunk.text) <= _MAX_QUEUED_CHUNK_BYTES else 0
            )
            while len(queued) > queue_limit:
                oldest, future = queued.popleft()
                yield oldest, future.result()
        yield from ((chunk, future.result()) for chunk, future in queued)
    except BrokenProcessPool:
        raise Unavailable("a process that was reading the file ended early; nothing was added") from None
    finally:
        pool.shutdown(cancel_futures=True)


def _count_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


_worker_state: tuple[StagingJob, HitBuilder]


def _start_worker(job: StagingJob) -> None:
    global _worker_state
    _worker_state = job, HitBuilder(job.provider, job.undated_at, job.policy)
    signal(SIGINT, SIG_IGN)
    Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    if parent := parent_process():
        parent.join()
        os._exit(1)


def _stage_in_worker(chunk: LineChunk) -> StagedChunk | None:
    return _stage_independently(*_worker_state, chunk)
