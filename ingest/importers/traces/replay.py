"""Replays a trace into the ledger. The whole trace is checked first, and no request is counted twice."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from hashlib import blake2b
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec

from cacheledger.core.errors import BadInput
from cacheledger.core.events import Event, Hit
from cacheledger.core.times import END_OF_TIME_MS, format_instant
from ingest.importers.traces import agent, mooncake, ragpulse
from ingest.importers.traces.event_feed import EventFeed, private_spool
from ingest.importers.traces.records import TraceRequest
from ingest.importers.traces.simulation import SimulationOptions, TraceFormat, simulate
from ledger.access import Principal
from ledger.ledger import Ledger

TRACE_READERS: dict[TraceFormat, Callable[[Path], Iterator[TraceRequest]]] = {
    "mooncake": mooncake.read,
    "ragpulse": ragpulse.read,
    "agent": agent.read,
}

Progress = Callable[[int], AbstractContextManager[Callable[[int], object]]]
"""Takes the total amount of work. Its context gives a function to call with each amount done."""


def no_progress(_total: int) -> AbstractContextManager[Callable[[int], object]]:
    return nullcontext(lambda _done: None)


class ReplayResult(msgspec.Struct):
    """What a replay did. `cached_tokens` is None if the trace was already replayed, so nothing was run."""

    outcome: Literal["replayed", "resumed", "already replayed"]
    engine: str
    boot: str
    requests: int
    prompt_tokens: int
    cached_tokens: int | None = None


class CheckedTrace(NamedTuple):
    """A trace that was read to its end without an error, and the time at which its replay starts."""

    digest: bytes
    """Covers the parsed requests, so line endings, spacing and the file's name do not change it."""
    requests: int
    prompt_tokens: int
    start: int


def replay_trace(
    ledger: Ledger,
    principal: Principal,
    path: Path,
    options: SimulationOptions,
    start: int | None = None,
    progress: Progress = no_progress,
) -> ReplayResult:
    """Runs a trace through the cache model and records its events. Needs `engineering` over all entities.

    `start` is the time of the first request; by default the trace ends now. An interrupted replay resumes
    with its original times, and a finished one adds nothing. `progress` counts requests.
    """
    principal.require("engineering", None)
    trace = check_trace(path, options, start, ledger.clock.now_ms())
    keys = ledger.home.engine_keys(f"replay-{options.format}")
    with private_spool(ledger, "replay") as spool:
        boot = _choose_boot(ledger, trace, options)
        earlier = ledger.boot(boot)
        if earlier and earlier.stopped:
            return ReplayResult("already replayed", keys.engine, boot, trace.requests, trace.prompt_tokens)
        feed, cached_tokens = EventFeed(ledger, spool, keys, boot), 0

        def emit(event: Event) -> None:
            nonlocal cached_tokens
            if isinstance(event, Hit):
                cached_tokens += event.cached_tokens or 0
                advance(1)
            feed.emit(event)

        requests = TRACE_READERS[options.format](path)
        first_at = earlier.first_at if earlier else trace.start
        with progress(trace.requests) as advance:
            feed.close(simulate(requests, options, keys, boot, first_at, emit))
    outcome: Literal["replayed", "resumed"] = "resumed" if earlier else "replayed"
    return ReplayResult(outcome, keys.engine, boot, trace.requests, trace.prompt_tokens, cached_tokens)


def check_trace(path: Path, options: SimulationOptions, start: int | None, now: int) -> CheckedTrace:
    """Reads the whole trace, and raises BadInput unless it can be replayed with these options."""
    options.validate()
    digest, encode = blake2b(), msgspec.msgpack.Encoder(enc_hook=list).encode
    requests = prompt_tokens = first_at = last_at = 0
    for request in TRACE_READERS[options.format](path):
        digest.update(encode(request))
        if not requests:
            first_at = request.at_ms
        last_at = max(last_at, request.at_ms)
        requests += 1
        prompt_tokens += sum(segment.tokens for segment in request.segments)
    if not requests:
        raise BadInput(f"{path}: it holds no request in the {options.format} format")
    duration_ms = last_at - first_at
    if start is None:
        start = now - duration_ms
    if not 0 <= start < END_OF_TIME_MS - duration_ms:
        raise BadInput(
            f"{path}: the trace would lie outside the years 1970 to 9998; check its times and --start"
        )
    if start + duration_ms > now:
        latest = format_instant(max(now - duration_ms, 0))
        raise BadInput(f"{path}: the trace would end in the future; give a --start no later than {latest}")
    return CheckedTrace(digest.digest(), requests, prompt_tokens, start)


def _choose_boot(ledger: Ledger, trace: CheckedTrace, options: SimulationOptions) -> str:
    """Derives the boot id from the trace and options. Older keys are tried, to find an earlier replay."""
    keys = ledger.home.keys("fingerprint")
    boots = [key.digest("replay", trace.digest, *options, size=8).hex() for key in keys]
    return next((boot for boot in boots if ledger.boot(boot)), boots[-1])
