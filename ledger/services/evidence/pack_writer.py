"""Writes one entity's evidence pack in a single pass over the logs, a tile at a time.

Entries are chosen from the logs themselves, since the projections are not signed.
"""

import gzip
import io
from base64 import b64encode
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from hashlib import sha256
from itertools import islice
from typing import BinaryIO

import msgspec
from sqlalchemy import Connection

from cacheledger.clock import now_ms
from cacheledger.core.entries import ADMIN_LOG, CheckpointsDeposited, PolicyApplied
from cacheledger.core.errors import BadInput, CheckFailed
from cacheledger.core.packs.disclosure import decode_outline, policy_extract
from cacheledger.core.packs.format import (
    ENTRIES_PER_MARK,
    FIRST_LINE,
    PackContents,
    PackCoverage,
    PackHeader,
    PolicyExtract,
    seal_text,
)
from cacheledger.core.policy.parser import parse_policy
from cacheledger.core.proofs.notes import Checkpoint, open_checkpoint, sign_note
from cacheledger.core.proofs.paths import NodeReader
from cacheledger.core.proofs.ranges import CompactRange, covering_subtrees
from cacheledger.core.proofs.tree import TILE_LEVEL, leaf_hashes, node_hash
from cacheledger.core.times import END_OF_TIME_MS, Period
from ledger.analytics.coverage import coverage
from ledger.analytics.reader import Filters, LedgerReader
from ledger.ledger import Ledger
from ledger.store import admin_log, checkpoints, logs

NEWEST_CHECKPOINTS = 1000
"""A pack can be held against this many of each log's newest checkpoints, and against all deposited ones."""
_TILE = 1 << TILE_LEVEL


def can_seal(ledger: Ledger) -> bool:
    return ledger.home.key_file("checkpoint").exists()


def write_pack(
    reader: LedgerReader,
    entity: str,
    period: Period,
    out: BinaryIO,
    *,
    whole_policies: bool = False,
    kept: Sequence[Checkpoint] = (),
    progress: Callable[[int], object] = lambda entries: None,
) -> PackContents:
    """After an error, what `out` holds has no seal."""
    ledger, limit = reader.ledger, reader.viewer.entities
    if limit is not None and (entity not in limit or whole_policies):
        raise BadInput("a pack can hold only what its viewer may see")
    if not can_seal(ledger):
        raise BadInput("this home has no signing key to seal a pack with; make it on a consumer's host")
    made_at = now_ms()
    ledger.sign()
    known = _pack_coverage(reader, Filters(period, (entity,)))
    with (
        ledger.database.reading() as connection,
        gzip.GzipFile("", "wb", 1, out, mtime=0) as packed,
        io.BufferedWriter(packed, 2**18) as plain,
    ):
        name, successions = checkpoints.ledger_name(connection), checkpoints.successions(connection)
        pack = _PackWriter(connection, plain.write, entity, period, progress)
        start, end = max(period.start, 0), min(period.end, END_OF_TIME_MS)
        pack.put(b"about", PackHeader(name, entity, start, end, made_at, known, successions))
        deposits = [each.act.sizes for each in admin_log.read(connection, CheckpointsDeposited)]
        verifiers = ledger.verifiers()
        for log in sorted(logs.heads(connection), key=lambda log: log == ADMIN_LOG):
            if last := checkpoints.latest(connection, log):
                cuts = {sizes[log] for sizes in deposits if log in sizes}
                cuts |= {each.size for each in kept if each.log == log}
                cuts |= set(checkpoints.newest_sizes(connection, log, NEWEST_CHECKPOINTS))
                pack.put(b"checkpoint", last.note)
                pack.log(open_checkpoint(last.note, verifiers), cuts, whole_policies)
        contents = pack.close()
        pack.put(b"seal", sign_note(seal_text(pack.digest.digest()), name, ledger.home.key("checkpoint")))
    return contents


def _pack_coverage(reader: LedgerReader, filters: Filters) -> PackCoverage:
    found = coverage(reader, filters)
    # The reason why a record was set aside may quote it, and it may be anyone's.
    holes = [
        f"Records set aside unread: {hole.events:,}." if hole.kind == "set_aside" else hole.explanation
        for hole in found.holes
    ]
    return PackCoverage(found.complete, found.headline, holes, found.caveats)


class _PackWriter:
    def __init__(
        self,
        connection: Connection,
        write: Callable[[bytes], object],
        entity: str,
        period: Period,
        progress: Callable[[int], object],
    ) -> None:
        self._connection, self._write, self._progress = connection, write, progress
        self._entity, self._period, self._spelled = entity, period, msgspec.json.encode(entity)
        self._entries: dict[str, int] = {}
        self._parties: defaultdict[int, set[str | None]] = defaultdict(set)
        """By the version of each policy that an entry names."""
        self._relied_on: set[str | None] = set()
        self.digest = sha256()
        self._line(FIRST_LINE)

    def put(self, word: bytes, value: object) -> None:
        self._line(b"%b %b\n" % (word, msgspec.json.encode(value)))

    def log(self, signed: Checkpoint, cuts: set[int], whole_policies: bool) -> None:
        """No hash spans a cut, so that a reader can work out the root of the log at that size."""
        log, climb, stored = signed.log, CompactRange(), logs.node_reader(self._connection, signed.log)
        policies = {each.entry for each in self._policies()} if log == ADMIN_LOG else set()
        ordered, count = sorted(cuts | policies | {each + 1 for each in policies}), 0
        for start, tile in _tiles(self._connection, log, signed.size):
            end = start + len(tile)
            if log == ADMIN_LOG:
                chosen = policies.intersection(range(start, end)) if whole_policies else set()
            else:
                chosen = set(self._choose(log, start, tile))
            stops = sorted(chosen.union(ordered[bisect_left(ordered, start) : bisect_left(ordered, end)]))
            if stops:
                self._hide(climb, start, stored)
                computed = _tile_reader(start, tile)
                for stop in stops:
                    self._hide(climb, stop, computed)
                    if stop in chosen:
                        self._line(b"entry %d %b\n" % (stop, tile[stop - start]))
                        climb.add(0, computed(0, stop))
                        count += 1
                        if count % ENTRIES_PER_MARK == 0 and climb.size < signed.size:
                            self._line(b"mark %b\n" % b64encode(climb.root))
                self._hide(climb, end, computed)
            self._progress(len(tile))
        self._hide(climb, signed.size, stored)
        if climb.root != signed.root:
            raise CheckFailed(f"log {log} does not match its checkpoint; run `cacheledger verify`")
        self._entries[log] = count

    def close(self) -> PackContents:
        policies = self._policies()
        for entry, _, _, act in policies:
            policy, parties = parse_policy(act.text)[0], self._parties[act.version]
            rules = policy_extract(policy, self._entity, parties, self._relied_on)
            self.put(b"policy", PolicyExtract(act.version, act.effective, entry, rules))
        contents = PackContents(self._entries, [each.act.version for each in policies])
        self.put(b"contents", contents)
        return contents

    def _policies(self) -> list[admin_log.RecordedAction[PolicyApplied]]:
        return [
            each
            for each in admin_log.read(self._connection, PolicyApplied)
            if each.act.version in self._parties
        ]

    def _choose(self, log: str, start: int, tile: list[bytes]) -> Iterator[int]:
        for index, leaf in enumerate(tile, start):
            if self._spelled in leaf:
                try:
                    entry = decode_outline(leaf)
                except msgspec.DecodeError:
                    raise CheckFailed(
                        f"log {log}: entry {index} is damaged; run `cacheledger verify`"
                    ) from None
                if entry.event.at in self._period and self._entity in (parties := entry.parties):
                    self._parties[entry.policy].update(parties)
                    if entry.verdict:
                        self._relied_on.update(each.permission for each in entry.verdict.transfers)
                    yield index

    def _hide(self, climb: CompactRange, end: int, read: NodeReader) -> None:
        for level, number in covering_subtrees(climb.size, end):
            root = read(level, number)
            self._line(b"hash %d %b\n" % (level, b64encode(root)))
            climb.add(level, root)

    def _line(self, line: bytes) -> None:
        self.digest.update(line)
        self._write(line)


def _tiles(connection: Connection, log: str, size: int) -> Iterator[tuple[int, list[bytes]]]:
    leaves: Iterable[bytes] = (
        leaf for each in logs.bundles(connection, log, 0, size) for leaf in each.leaves()
    )
    for start in range(0, size, _TILE):
        wanted = min(_TILE, size - start)
        if len(tile := list(islice(leaves, wanted))) < wanted:
            raise CheckFailed(f"log {log} lacks entries that were signed; run `cacheledger verify`")
        yield start, tile


def _tile_reader(start: int, tile: list[bytes]) -> NodeReader:
    rows = [leaf_hashes(tile)]

    def read(level: int, number: int) -> bytes:
        while len(rows) <= level:
            rows.append(list(map(node_hash, rows[-1][::2], rows[-1][1::2])))
        return rows[level][number - (start >> level)]

    return read
