"""The tracker's memory while ever more requests pass through a cache of fixed size."""

import gc
import random
import tracemalloc
from array import array
from collections import deque

import msgspec

from cacheledger.core.events import CacheContract
from cacheledger.engine.messages import (
    PagesRemoved,
    PagesStored,
    ReplicaStarted,
    RequestAdmitted,
    RequestFinished,
)
from cacheledger.engine.request_metadata import RequestMetadata
from cacheledger.engine.settings import read_settings
from cacheledger.engine.tracker.message_handler import MessageHandler

HELD, PAGE_SIZE, REPORT_AFTER = 32, 16, (250, 1900, 3800)


def measure(metadata: RequestMetadata) -> None:
    length, text = sum(metadata.lengths), msgspec.json.encode(metadata).decode()
    started = ReplicaStarted(0, CacheContract("m", PAGE_SIZE), [], [])
    rng, held = random.Random(1), deque[int]()
    prompt, count = array("q", rng.choices(range(40_000), k=length)), length // PAGE_SIZE

    def pages(request: int) -> list[int]:
        return list(range(request * count, (request + 1) * count))

    tracemalloc.start()
    handler = MessageHandler(started, read_settings().keys, "0" * 32, lambda _: None)
    for n in range(1, REPORT_AFTER[-1] + 1):
        prompt[0] = n
        held.append(n)
        handler.handle(RequestAdmitted(n, n, text, str(n), 0, prompt.tobytes(), (None, None), (0, 0, 0)), n)
        if len(held) > HELD:
            handler.handle(PagesRemoved(n, pages(held.popleft()), "device", n), n)
        handler.handle(PagesStored(n, n, count * PAGE_SIZE, pages(n), b""), n)
        handler.handle(RequestFinished(n, n, b"", None, False), n)
        if n in REPORT_AFTER:
            gc.collect()
            size = tracemalloc.get_traced_memory()[0]
            print(f"tracker after {n} requests: {size / 1e6:.2f} MB, {size / HELD / length:.0f} B a token")
    tracemalloc.stop()
