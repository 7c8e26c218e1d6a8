"""The worker processes of a large import, and the garbage collector's settings for all of its processes."""

import gc
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from multiprocessing import get_context, parent_process
from signal import SIG_IGN, SIGINT, signal
from threading import Thread, current_thread, main_thread

from cacheledger.core.errors import Unavailable

_YOUNG_OBJECTS = 200_000


def count_cores() -> int:
    """A server's thread gets one core, since a spawned worker would run the server's main module again."""
    if current_thread() is not main_thread():
        return 1
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def fewer_collections() -> Iterator[None]:
    """An import makes no cycles, and at the default threshold the collector takes an eighth of its time."""
    before = gc.get_threshold()
    gc.set_threshold(_YOUNG_OBJECTS)
    try:
        yield
    finally:
        gc.set_threshold(*before)


@contextmanager
def worker_pool(workers: int, prepare: Callable[[], object] | None = None) -> Iterator[ProcessPoolExecutor]:
    """Each worker calls `prepare` first, and ends if this process does."""
    pool = ProcessPoolExecutor(workers, get_context("spawn"), _start_worker, (prepare,))
    try:
        yield pool
    except BrokenProcessPool:
        raise Unavailable("a process of the import ended early; run the import again") from None
    finally:
        pool.shutdown(cancel_futures=True)


def _start_worker(prepare: Callable[[], object] | None) -> None:
    signal(SIGINT, SIG_IGN)
    gc.set_threshold(_YOUNG_OBJECTS)
    Thread(target=_exit_with_parent, daemon=True).start()
    if prepare:
        prepare()


def _exit_with_parent() -> None:
    if parent := parent_process():
        parent.join()
        os._exit(1)
