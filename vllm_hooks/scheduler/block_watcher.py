"""Follows vLLM's block pool, and tells the tracker which blocks it gained and lost.

A block's id is reused as soon as it is evicted. So a page's id is its block's id, plus a serial number of the
store that filled it. An evict command that comes late then cannot hit another request's state.
"""

from array import array
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from cacheledger.core.events import EvictionCause
from cacheledger.engine.messages import (
    CacheCleared,
    DuplicatesPromoted,
    EvictTarget,
    PagesRemoved,
    PagesStored,
)
from cacheledger.engine.scheduler.reporter import ReplicaReporter

_BLOCK_IDS = 2**28


@dataclass(slots=True)
class _StoredRun:
    end: int
    pages: list[int]
    duplicates: bool


class BlockWatcher:
    """Each request that stores must have its `cacheledger_number`.

    vLLM stores a block for every few tokens of output. Reporting each would flood the ledger, so those stores
    wait until the request ends, or until one of their blocks is hit or removed.
    """

    def __init__(self, pool: Any, reporter: ReplicaReporter) -> None:
        self._pool, self._reporter = pool, reporter
        self._by_hash = pool.cached_block_hash_to_block
        self._pages: dict[int, int] = {}
        self._serial = 0
        self._duplicates: dict[bytes, set[int]] = {}
        """For a hash that several blocks have, those that a look-up does not find."""
        self._delayed: dict[Any, list[_StoredRun]] = {}
        self._delayed_writers: dict[int, Any] = {}
        self._hashes_before = 0
        self.removed: list[int] = []
        """The blocks that have lost their hashes since the last report."""
        self._removed_duplicated: list[bytes] = []
        pool._remove_cached_block_hashes = self._noting_removals(pool._remove_cached_block_hashes)

    def before_store(self, request: Any) -> None:
        self.report_removals(request.cacheledger_number)
        self._hashes_before = len(self._by_hash)

    def after_store(self, request: Any, blocks: list[Any], first: int, block_size: int) -> None:
        """`blocks` have just been given their hashes, and begin at the request's block number `first`."""
        self._serial += _BLOCK_IDS
        serial, ids = self._serial, [block.block_id for block in blocks]
        pages = [serial + each for each in ids]
        self._pages.update(zip(ids, pages, strict=True))
        if len(self._by_hash) - self._hashes_before == len(blocks):
            self._add_run(request, _StoredRun((first + len(pages)) * block_size, pages, False), block_size)
            return
        done = 0
        for duplicates, members in groupby(blocks, self._note_if_duplicate):
            start, done = done, done + len(list(members))
            self._add_run(
                request, _StoredRun((first + done) * block_size, pages[start:done], duplicates), block_size
            )

    def report_delayed(self, request: Any) -> None:
        runs = self._delayed.pop(request, ())
        output = array("q", request.output_token_ids[:]).tobytes() if runs else b""
        for run in runs:
            for page in run.pages:
                self._delayed_writers.pop(page % _BLOCK_IDS, None)
            self._send_store(request, run, output)

    def report_delayed_among(self, block_ids: Iterable[int]) -> None:
        """`block_ids` is read only if some store is waiting."""
        if self._delayed_writers:
            for writer in dict.fromkeys(filter(None, map(self._delayed_writers.get, block_ids))):
                self.report_delayed(writer)

    def report_removals(self, displaced_by: int | None = None, cause: EvictionCause = "pressure") -> None:
        if not self.removed:
            return
        removed = self.removed[:]
        self.removed.clear()
        self.report_delayed_among(removed)
        take = self._pages.pop
        if pages := [page for block_id in removed if (page := take(block_id, 0))]:
            self._reporter.send(
                PagesRemoved(self._reporter.clock.now_ms(), pages, "device", displaced_by, cause)
            )
        if promoted := self._take_promoted():
            self.report_delayed_among(promoted)
            self._reporter.send(DuplicatesPromoted([self._pages[each] for each in promoted]))

    def report_cleared(self) -> None:
        self.report_removals()
        self.report_delayed_among(list(self._delayed_writers))
        self._pages.clear()
        self._duplicates.clear()
        self._reporter.send(CacheCleared(self._reporter.clock.now_ms()))

    def evict(self, target: EvictTarget) -> None:
        """Forgets the blocks that no request holds, and has them overwritten before any cached block."""
        held = (
            page for page in reversed(array("q", target.pages)) if self._pages.get(page % _BLOCK_IDS) == page
        )
        blocks = [block for page in held if (block := self._pool.blocks[page % _BLOCK_IDS]).ref_cnt == 0]
        self._pool.evict_blocks([block.block_id for block in blocks])
        self._pool.deprioritize_blocks(blocks)

    def _noting_removals(self, remove: Callable[[Any], Any]) -> Callable[[Any], Any]:
        """Every eviction passes through here, a block at a time, so it does as little as it can."""
        note, duplicates = self.removed.append, self._duplicates

        def note_and_remove(block: Any) -> Any:
            note(block.block_id)
            if block.block_hash in duplicates:
                self._removed_duplicated.append(block.block_hash)
            return remove(block)

        return note_and_remove

    def _note_if_duplicate(self, block: Any) -> bool:
        if self._by_hash.get_one_block(block.block_hash) is block:
            return False
        self._duplicates.setdefault(block.block_hash, set()).add(block.block_id)
        return True

    def _take_promoted(self) -> list[int]:
        promoted = []
        while self._removed_duplicated:
            block_hash = self._removed_duplicated.pop()
            left = {each for each in self._duplicates.pop(block_hash, ()) if each in self._pages}
            found = self._by_hash.get_one_block(block_hash)
            if found is not None and found.block_id in left:
                left.remove(found.block_id)
                promoted.append(found.block_id)
            if left:
                self._duplicates[block_hash] = left
        return promoted

    def _add_run(self, request: Any, run: _StoredRun, block_size: int) -> None:
        if run.end + self._pool.num_hash_lookahead_tokens <= request.num_prompt_tokens:
            self._send_store(request, run, b"")
            return
        self._delayed_writers.update((page % _BLOCK_IDS, request) for page in run.pages)
        runs = self._delayed.setdefault(request, [])
        if runs and (runs[-1].end, runs[-1].duplicates) == (
            run.end - len(run.pages) * block_size,
            run.duplicates,
        ):
            runs[-1].end = run.end
            runs[-1].pages += run.pages
        else:
            runs.append(run)

    def _send_store(self, request: Any, run: _StoredRun, output: bytes) -> None:
        at, number = self._reporter.clock.now_ms(), request.cacheledger_number
        self._reporter.send(PagesStored(at, number, run.end, run.pages, output, run.duplicates))
