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

HELD, PAGE_SIZE, MARKS = 32, 16, (250, 1900, 3800)


def measure(note: RequestMetadata) -> None:
    length, text = sum(note.lengths), msgspec.json.encode(note).decode()
    started = ReplicaStarted(0, CacheContract("m", PAGE_SIZE), [], [])
    chance, held = random.Random(1), deque[int]()
    prompt, count = array("q", chance.choices(range(40_000), k=length)), length // PAGE_SIZE

    def pages(request: int) -> list[int]:
        return list(range(request * count, (request + 1) * count))

    tracemalloc.start()
    follower = MessageHandler(started, read_settings().keys, "0" * 32, lambda _: None)
    for n in range(1, MARKS[-1] + 1):
        prompt[0] = n
        held.append(n)
        follower.follow(RequestAdmitted(n, n, text, str(n), 0, prompt.tobytes(), (None, None), (0, 0, 0)), n)
        if len(held) > HELD:
            follower.follow(PagesRemoved(n, pages(held.popleft()), "device", n), n)
        follower.follow(PagesStored(n, n, count * PAGE_SIZE, pages(n), b""), n)
        follower.follow(RequestFinished(n, n, b"", None, False), n)
        if n in MARKS:
            gc.collect()
            size = tracemalloc.get_traced_memory()[0]
            print(f"tracker after {n} requests: {size / 1e6:.2f} MB, {size / HELD / length:.0f} B a token")
    tracemalloc.stop()
