"""Recomputes each log from its leaves, in bounded memory, and compares it with every checkpoint."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from heapq import merge
from itertools import groupby
from typing import NamedTuple

import msgspec
from sqlalchemy import Connection, select, union

from cacheledger.core.entries import ADMIN_LOG, Entry, GapClosed, GapOpened
from cacheledger.core.errors import CheckFailed
from cacheledger.core.proofs.notes import Checkpoint, Verifier, open_checkpoint
from cacheledger.core.proofs.tree import MerkleNode, MerkleTree, leaf_hashes
from ledger.store import admin_log, boots, checkpoints, logs, tables

_NOTES_PER_READ = 1000
_GAP = b'"event":{"kind":"gap'


class LogVerification(NamedTuple):
    log: str
    entries: int
    signed: int
    """How many entries a checkpoint covers. Later ones are not signed yet."""
    checkpoints: int
    problem: str | None = None


def verify_logs(
    connection: Connection,
    verifiers: Sequence[Verifier],
    external: Sequence[Checkpoint] = (),
    progress: Callable[[int], object] = lambda entries: None,
    *,
    only: str | None = None,
) -> list[LogVerification]:
    """One result for each log that any table, or any external checkpoint, names, or for `only` that log."""
    heads = logs.heads(connection)
    named = union(select(tables.bundles.c.log), select(tables.checkpoints.c.log))
    names = dict.fromkeys([*heads, *connection.scalars(named), *(each.log for each in external)])
    results = []
    missing: Counter[str] = Counter()
    for log in [only] if only else names:
        outside = sorted((each for each in external if each.log == log), key=lambda each: each.size)
        verifier = _LogVerifier(connection, log, missing)
        try:
            verifier.run(
                merge(_stored_checkpoints(connection, log, verifiers), outside, key=lambda each: each.size),
                progress,
            )
            head = heads.get(log, MerkleTree())
            if verifier.tree != head:
                raise CheckFailed(
                    f"it holds {verifier.tree.size} entries that do not match its head of {head.size}"
                )
            if log == ADMIN_LOG:
                admin_log.check_index(connection)
            problem = None
        except CheckFailed as error:
            problem = str(error).removeprefix(f"log {log}: ")
        results.append(
            LogVerification(log, verifier.tree.size, verifier.signed, verifier.checkpoints, problem)
        )
    if results and not only and not any(each.problem for each in results):
        results[-1] = results[-1]._replace(problem=_find_gap_mismatch(connection, missing))
    return results


def _find_gap_mismatch(connection: Connection, in_logs: Counter[str]) -> str | None:
    """Coverage reads gaps from the fold's state, which is not signed. It must agree with the logs."""
    in_state = Counter(
        {
            each.boot: sum(gap.last - gap.first + 1 for gap in each.missing)
            for each in boots.read_all(connection)
        }
    )
    for boot in sorted({*in_logs, *in_state}):
        if in_logs[boot] != in_state[boot]:
            return (
                f"the logs lack {in_logs[boot]} events of engine run {boot}, but the consumer's state says "
                f"{in_state[boot]}; run `cacheledger rebuild`"
            )
    return None


class _LogVerifier:
    def __init__(self, connection: Connection, log: str, missing: Counter[str]) -> None:
        self._connection, self._log, self._missing = connection, log, missing
        self._origin = f"{checkpoints.ledger_name(connection)}/{log}"
        self.tree = MerkleTree()
        self.signed = 0
        self.checkpoints = 0

    def run(self, signed: Iterator[Checkpoint], progress: Callable[[int], object]) -> None:
        pending = next(signed, None)
        for bundle in logs.bundles(self._connection, self._log):
            before = self.tree
            hashes = self._read(bundle)
            while pending and pending.size <= self.tree.size:
                reached = (
                    self.tree
                    if pending.size == self.tree.size
                    else before.extend(hashes[: pending.size - before.size])[0]
                )
                self._check(pending, reached)
                pending = next(signed, None)
            progress(bundle.entries)
        if pending:
            raise CheckFailed(
                f"it ends after {self.tree.size} entries, but a checkpoint was signed for {pending.size}"
            )

    def _read(self, bundle: logs.Bundle) -> list[bytes]:
        if bundle.first > self.tree.size:
            raise CheckFailed(f"entries {self.tree.size} to {bundle.first - 1} are missing")
        lines = bundle.lines()
        leaves = lines.split(b"\n")
        hashes = leaf_hashes(leaves)
        tree, nodes = self.tree.extend(hashes)
        start, end = bundle.first, bundle.first + bundle.entries
        wrong = self._first_wrong(nodes)
        if (start, end, bundle.root) != (self.tree.size, tree.size, tree.root):
            first = max(start, wrong.number << wrong.level) if wrong else start
            raise CheckFailed(f"entries {first} to {end - 1} hold a change: one was edited, removed or moved")
        if wrong:
            raise CheckFailed(
                f"the tree's stored node over entries from {wrong.number << wrong.level} is wrong"
            )
        self.tree = tree
        if _GAP in lines:
            self._count_gaps(leaves)
        return hashes

    def _count_gaps(self, leaves: list[bytes]) -> None:
        for entry in (msgspec.json.decode(leaf, type=Entry) for leaf in leaves if _GAP in leaf):
            if isinstance(gap := entry.event, GapOpened | GapClosed):
                events = gap.last - gap.first + 1
                self._missing[entry.boot or ""] += events if isinstance(gap, GapOpened) else -events

    def _first_wrong(self, nodes: list[MerkleNode]) -> MerkleNode | None:
        """Queries one range for each level, since SQLite scans the whole table for a list of keys."""
        for level, group in groupby(nodes, lambda node: node.level):
            row = list(group)
            stored = logs.stored_nodes(self._connection, self._log, level, row[0].number, row[-1].number)
            if wrong := next((node for node in row if stored.get(node.number) != node.hash), None):
                return wrong
        return None

    def _check(self, checkpoint: Checkpoint, tree: MerkleTree) -> None:
        if checkpoint.origin != self._origin:
            raise CheckFailed(f"the checkpoint of {checkpoint.size} entries is for {checkpoint.origin}")
        if (checkpoint.size, checkpoint.root) != (tree.size, tree.root):
            first = self.signed if self.signed < checkpoint.size else 0
            raise CheckFailed(f"entries {first} to {checkpoint.size - 1} differ from those that were signed")
        self.signed = checkpoint.size
        self.checkpoints += 1


def _stored_checkpoints(
    connection: Connection, log: str, verifiers: Sequence[Verifier]
) -> Iterator[Checkpoint]:
    column = tables.checkpoints.c
    query = select(column.note).where(column.log == log).order_by(column.size)
    for note in connection.scalars(query.execution_options(yield_per=_NOTES_PER_READ)):
        yield open_checkpoint(note, verifiers)
