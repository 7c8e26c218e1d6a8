"""Replays a trace into the ledger: all of it is checked first, and none of it ever counts twice."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from hashlib import blake2b
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec

from cacheledger.core.errors import BadInput
from cacheledger.core.events import Event, Hit
from cacheledger.core.times import END_OF_TIME_MS, format_instant
from cacheledger.home import Home
from ingest.importers.traces import agent, mooncake, ragpulse
from ingest.importers.traces.event_feed import EventFeed, private_spool
from ingest.importers.traces.records import TraceRequest
from ingest.importers.traces.simulation import SimulationOptions, TraceFormat, simulate
from ledger.ledger import Ledger

TRACE_READERS: dict[TraceFormat, Callable[[Path], Iterator[TraceRequest]]] = {
    "mooncake": mooncake.read,
    "ragpulse": ragpulse.read,
    "agent": agent.read,
}


class ReplayResult(msgspec.Struct):
    """`cached_tokens` is None where nothing was run."""

    outcome: Literal["replayed", "resumed", "already replayed"]
    engine: str
    boot: str
    requests: int
    prompt_tokens: int
    cached_tokens: int | None = None


class _TraceSummary(NamedTuple):
    digest: bytes
    requests: int
    prompt_tokens: int
    duration_ms: int


def replay_trace(
    home: Home,
    path: Path,
    options: SimulationOptions,
    now: int,
    start: int | None = None,
    progress: Callable[[int], AbstractContextManager[Callable[[int], object]]] = lambda _total: nullcontext(
        lambda _done: None
    ),
) -> ReplayResult:
    """With no `start`, the trace ends `now`. A replay that the ledger knows keeps the time that it had.

    `progress` takes the number of requests, and gives a function to call with each amount done.
    """
    survey = _summarize_trace(path, options.format)
    start = now - survey.duration_ms if start is None else start
    if not 0 <= start < END_OF_TIME_MS - survey.duration_ms:
        raise BadInput(
            f"{path}: the trace would lie outside the years 1970 to 9998; check its times and --start"
        )
    if start + survey.duration_ms > now:
        latest = format_instant(max(now - survey.duration_ms, 0))
        raise BadInput(f"{path}: the trace would end in the future; give a --start no later than {latest}")
    keys = home.engine_keys(f"replay-{options.format}")
    with Ledger(home) as ledger, private_spool(home, ledger, "replay") as spool:
        boots = [
            key.digest("replay", survey.digest, *options, size=8).hex() for key in home.keys("fingerprint")
        ]
        boot = next((each for each in boots if ledger.boot(each)), boots[-1])
        known = ledger.boot(boot)
        if known and known.stopped:
            return ReplayResult("already replayed", keys.engine, boot, survey.requests, survey.prompt_tokens)
        feed, cached = EventFeed(ledger, spool, keys, boot), 0

        def emit(event: Event) -> None:
            nonlocal cached
            if isinstance(event, Hit):
                cached += event.cached_tokens or 0
                advance(1)
            feed.emit(event)

        trace = TRACE_READERS[options.format](path)
        with progress(survey.requests) as advance:
            feed.close(simulate(trace, options, keys, boot, known.first_at if known else start, emit))
    outcome: Literal["replayed", "resumed"] = "resumed" if known else "replayed"
    return ReplayResult(outcome, keys.engine, boot, survey.requests, survey.prompt_tokens, cached)


def _summarize_trace(path: Path, format: TraceFormat) -> _TraceSummary:
    """The digest is of what was read, so line endings, spacing and the file's name do not change it."""
    digest, encode = blake2b(), msgspec.msgpack.Encoder(enc_hook=list).encode
    requests = prompt_tokens = first = last = 0
    for traced in TRACE_READERS[format](path):
        digest.update(encode(traced))
        first = first if requests else traced.at_ms
        last = max(last, traced.at_ms)
        requests += 1
        prompt_tokens += sum(chunk.tokens for chunk in traced.chunks)
    if not requests:
        raise BadInput(f"{path}: it holds no request in the {format} format")
    return _TraceSummary(digest.digest(), requests, prompt_tokens, last - first)
