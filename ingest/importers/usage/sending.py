"""Sends an import's hits to the ledger, as one boot for each provider.

A boot is a coverage gap until all its hits are in the ledger. For a large import a worker writes the spool
while this process reads it. Only this process, which holds the import's lock, writes to the ledger.
"""

import time
from collections.abc import Callable, Mapping
from functools import partial
from hashlib import sha256
from typing import NamedTuple

from cacheledger.core.errors import Unavailable
from cacheledger.core.events import CacheContract, EngineStart
from cacheledger.core.keys import BatchSigner
from cacheledger.transport.emitter import SPOOL_BYTES, Emitter
from cacheledger.transport.spool import SpoolSource
from ingest.consumer.pipeline import EVENTS_PER_COMMIT, Consumer, drain_spool
from ingest.importers.usage import workers
from ingest.importers.usage.new_hits import NewHits
from ingest.importers.usage.scratch import StagedImport
from ledger.analytics.imports import voided_imports
from ledger.ledger import Ledger

MAX_SINGLE_PROCESS_HITS = 100_000
_WAIT_S = 0.05


class ImportBoot(NamedTuple):
    boot: str
    next_sequence: int


def choose_boots(ledger: Ledger, staged: StagedImport) -> dict[str, ImportBoot]:
    """Returns, for each provider, the unfinished boot of these files, or else a new one."""
    voided, boots = voided_imports(ledger), {}
    for provider in sorted(staged.spans):
        boot = sha256(f"{staged.digest} {provider}".encode()).hexdigest()[:16]
        while ((known := ledger.boot(boot)) and known.stopped) or boot in voided:
            boot = sha256(boot.encode()).hexdigest()[:16]
        boots[provider] = ImportBoot(boot, known.next_sequence if known else 0)
    return boots


def send_hits(
    ledger: Ledger, hits: NewHits, boots: Mapping[str, ImportBoot], check_lock: Callable[[], object]
) -> NewHits:
    """Returns `hits`, or a worker's copy of it, with everything counted."""
    spool, keys = hits.staged.spool, {provider: ledger.home.batch_signer(provider) for provider in boots}

    def drain() -> None:
        check_lock()
        drain_spool(ledger, spool)

    if hits.result.added <= MAX_SINGLE_PROCESS_HITS or workers.count_cores() < 2:
        _write_spool(hits, boots, keys, drain)
    else:
        with workers.worker_pool(1) as pool, Consumer(ledger, partial(SpoolSource, spool)) as consumer:
            written = pool.submit(_write_spool, hits, boots, keys)
            try:
                while True:
                    is_written = written.done()
                    check_lock()
                    if not consumer.step():
                        if is_written:
                            break
                        time.sleep(_WAIT_S)
                consumer.sign()
                hits = written.result()
            finally:
                hits.staged.stop_file.touch()
    drain()
    return hits


def _write_spool(
    hits: NewHits,
    boots: Mapping[str, ImportBoot],
    keys: Mapping[str, BatchSigner],
    drain: Callable[[], object] | None = None,
) -> NewHits:
    """Without `drain` it waits while the spool is half full, and gives up once there is a stop file."""
    staged, emitters = hits.staged, dict[str, Emitter]()

    def raise_if_dropped() -> None:
        if any(each.dropped for each in emitters.values()):
            raise Unavailable(f"cannot write to {staged.spool}; free some disk space, then import again")

    for provider, (boot, sequence) in boots.items():
        emitter = Emitter(keys[provider], staged.spool, boot=boot, after_batch=raise_if_dropped)
        emitters[provider], emitter.sequence = emitter, sequence
        if not sequence:
            emitter.emit(
                EngineStart(staged.spans[provider][0], "provider", "observe", CacheContract(provider))
            )
    for number, (provider, hit) in enumerate(hits, 1):
        (emitter := emitters[provider]).emit(hit)
        if number % EVENTS_PER_COMMIT == 0:
            if drain:
                drain()
            while not drain and emitter.spool_bytes() > SPOOL_BYTES // 2 and not staged.stop_file.exists():
                time.sleep(_WAIT_S)
            if staged.stop_file.exists():
                return hits
    for provider, emitter in emitters.items():
        emitter.close(staged.spans[provider][1])
    raise_if_dropped()
    return hits
