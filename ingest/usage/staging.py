"""Checks and prices a whole file into scratch files, a chunk at a time, on several cores if it is large.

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

from ingest.usage.formats import FORMATS
from ingest.usage.hits import Made, Maker
from ingest.usage.reading import Chunk, Responses, chunks, whole_responses
from ingest.usage.records import Record
from ledger.core.errors import BadInput, Unavailable
from ledger.core.policy.model import Policy
from ledger.core.times import END_OF_TIME_MS

ALONE_UP_TO_BYTES = 24 * 2**20
"""A smaller file is done before workers have started."""
_MOST_WORKERS = 4
_QUEUED_FOR_EACH = 4
_LARGEST_QUEUED_BYTES = 4 * 2**20


class Job(NamedTuple):
    path: Path
    format: str
    provider: str
    undated_at: int
    policy: Policy


class Part(NamedTuple):
    """What some lines came to."""

    hits: int
    packed: bytes
    keys: bytes
    """CSV: a number that rises through the file, the hit's name, and its content."""
    first_at: int
    last_at: int
    without_usage: list[int]


class Staging:
    """`digest` is the file's, once `parts` has ended."""

    def __init__(self, job: Job) -> None:
        self._job, self._hash = job, sha256()

    @property
    def digest(self) -> str:
        return self._hash.hexdigest()[:24]

    def parts(self) -> Generator[Part, None, None]:
        """In the file's order, and the same with or without workers. Raises BadInput at the first bad line.

        A worker's answer counts only for a chunk that no stream touches. The rest are read here, in turn.
        """
        job = self._job
        maker = Maker(job.provider, job.undated_at, job.policy)
        responses, end = Responses(job.path, FORMATS[job.format].reader()), 0
        for chunk, part in _tried(job, maker, chunks(job.path, self._hash.update)):
            if part is None or responses.open:
                part = _part(job.path, maker, chunk.first_line, responses.of(chunk))
            end = chunk.first_line + 1
            yield part
        yield _part(job.path, maker, end, responses.unfinished())


def unpacked(packed: bytes) -> list[Made]:
    return msgspec.msgpack.decode(packed, type=list[Made])


def _part(path: Path, maker: Maker, first_line: int, records: Iterable[Record]) -> Part:
    made: list[Made] = []
    without_usage = []
    for record in records:
        if not record.calls:
            without_usage.append(record.line)
            continue
        try:
            made += maker.hits(record)
        except BadInput as error:
            raise BadInput(f"{path}, line {record.line}: {error}") from None
    keys = [f"{number},{each.name},{each.content}\n" for number, each in enumerate(made, first_line << 26)]
    times = [each.at for each in made]
    span = min(times, default=END_OF_TIME_MS), max(times, default=0)
    return Part(len(made), msgspec.msgpack.encode(made), "".join(keys).encode(), *span, without_usage)


def _try(job: Job, maker: Maker, chunk: Chunk) -> Part | None:
    """None where the chunk cannot be judged apart from the lines before it, or has a bad line."""
    records = whole_responses(chunk, FORMATS[job.format].reader())
    try:
        return None if records is None else _part(job.path, maker, chunk.first_line, records)
    except BadInput:
        return None


def _tried(job: Job, maker: Maker, each_chunk: Iterator[Chunk]) -> Iterator[tuple[Chunk, Part | None]]:
    workers = min(_cores(), _MOST_WORKERS)
    if workers < 2 or not job.path.is_file() or job.path.stat().st_size <= ALONE_UP_TO_BYTES:
        yield from ((chunk, _try(job, maker, chunk)) for chunk in each_chunk)
        return
    queued: deque[tuple[Chunk, Future[Part | None]]] = deque()
    pool = ProcessPoolExecutor(workers, get_context("spawn"), _start_worker, (job,))
    try:
        for chunk in each_chunk:
            queued.append((chunk, pool.submit(_work, chunk)))
            room = workers * _QUEUED_FOR_EACH if len(chunk.text) <= _LARGEST_QUEUED_BYTES else 0
            while len(queued) > room:
                oldest, answer = queued.popleft()
                yield oldest, answer.result()
        yield from ((chunk, answer.result()) for chunk, answer in queued)
    except BrokenProcessPool:
        raise Unavailable("a process that was reading the file ended early; nothing was added") from None
    finally:
        pool.shutdown(cancel_futures=True)


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


_working: tuple[Job, Maker]


def _start_worker(job: Job) -> None:
    global _working
    _working = job, Maker(job.provider, job.undated_at, job.policy)
    signal(SIGINT, SIG_IGN)
    Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    if parent := parent_process():
        parent.join()
        os._exit(1)


def _work(chunk: Chunk) -> Part | None:
    return _try(*_working, chunk)
