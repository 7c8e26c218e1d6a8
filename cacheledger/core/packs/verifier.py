"""Verifies a pack in one pass, in memory that does not grow with its entries."""

from base64 import b64decode
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from hashlib import sha256
from typing import BinaryIO, NamedTuple, TypeVar

import msgspec

from cacheledger.core.entries import ADMIN_LOG, AdminEntry, PolicyApplied
from cacheledger.core.errors import CheckFailed
from cacheledger.core.packs.disclosure import decode_outline
from cacheledger.core.packs.format import (
    MAX_LOGS,
    MAX_POLICIES,
    PackContents,
    PackHeader,
    PolicyExtract,
    seal_text,
)
from cacheledger.core.packs.line_reader import PackLineReader
from cacheledger.core.proofs.notes import (
    Checkpoint,
    InclusionProof,
    Verifier,
    follow_successions,
    open_checkpoint,
    open_note,
)
from cacheledger.core.proofs.paths import prove_inclusion
from cacheledger.core.proofs.ranges import CompactRange
from cacheledger.core.proofs.tree import HASH_BYTES

_T = TypeVar("_T")


class ExternalCheckpoint(NamedTuple):
    """A checkpoint that was kept outside the ledger."""

    source: str
    note: str
    deposited_at: int | None = None

    def open(self, verifiers: Sequence[Verifier]) -> Checkpoint:
        try:
            return open_checkpoint(self.note, verifiers)
        except CheckFailed as error:
            raise CheckFailed(f"{self.source}: {error}") from None


@dataclass
class VerifiedPack:
    header: PackHeader
    keys: list[Verifier]
    """The trusted keys, followed by their successors."""
    checkpoints: dict[str, Checkpoint] = field(default_factory=dict)
    entries: dict[str, int] = field(default_factory=dict)
    kinds: Counter[str] = field(default_factory=Counter)
    policies: list[int] = field(default_factory=list)
    whole_policies: set[int] = field(default_factory=set)
    external_extended: int = 0
    """How many external checkpoints the logs were shown to extend."""
    external_later: int = 0
    """How many were not compared, as they were deposited after the pack was made and lie past its end."""
    proofs: dict[str, InclusionProof] = field(default_factory=dict)
    """The inclusion proof of the requested entry, for each log that holds it."""


def check_pack(
    file: BinaryIO,
    trusted: Sequence[Verifier],
    external: Sequence[ExternalCheckpoint] = (),
    prove: int | None = None,
    progress: Callable[[], object] = lambda: None,
) -> VerifiedPack:
    """Returns only after the seal is verified. Any damage raises CheckFailed, naming the line."""
    lines = PackLineReader(file)
    try:
        lines.start()
        pack = _PackVerifier(lines, trusted, external, prove, progress).run()
    except CheckFailed as error:
        raise CheckFailed(f"line {lines.number}: {error}") from None
    except (msgspec.DecodeError, ValueError, RecursionError):
        raise CheckFailed(f"line {lines.number}: it is malformed") from None
    if external and not pack.external_extended:
        raise CheckFailed("every checkpoint given was deposited after the pack was made; ask for a new pack")
    return pack


class _PackVerifier:
    def __init__(
        self,
        lines: PackLineReader,
        trusted: Sequence[Verifier],
        external: Sequence[ExternalCheckpoint],
        prove: int | None,
        progress: Callable[[], object],
    ) -> None:
        self._lines, self._prove, self._progress = lines, prove, progress
        header = self._decode_line(b"about", PackHeader)
        self._pack = VerifiedPack(header, follow_successions(trusted, header.successions))
        self._external: dict[str, list[tuple[Checkpoint, ExternalCheckpoint]]] = {}
        for each in external:
            checkpoint = each.open(self._pack.keys)
            self._external.setdefault(checkpoint.origin, []).append((checkpoint, each))
        self._policies_named: set[int] = set()

    def run(self) -> VerifiedPack:
        lines, pack = self._lines, self._pack
        lines.advance()
        while lines.word == b"checkpoint":
            self._check_log()
        for absent in self._external.values():
            self._check_past_end(absent, 0)
        while lines.word == b"policy":
            pack.policies.append(self._decode_line(b"policy", PolicyExtract).version)
            if len(pack.policies) > MAX_POLICIES:
                raise CheckFailed(f"the pack holds more than the limit of {MAX_POLICIES:,} policies")
            lines.advance()
        contents = self._decode_line(b"contents", PackContents)
        for log in {**contents.entries, **pack.entries}:
            if (held := pack.entries.get(log)) != (listed := contents.entries.get(log)):
                raise CheckFailed(f"log {log}: the pack holds {held or 0} entries, and lists {listed or 0}")
        if contents.policies != pack.policies or not self._policies_named <= {0, *pack.policies}:
            raise CheckFailed("a policy that the pack lists or an entry names is missing")
        lines.advance()
        if open_note(self._decode_line(b"seal", str), pack.keys, "the seal") != seal_text(
            lines.digest.digest()
        ):
            raise CheckFailed(
                "the seal is for other content: the pack's entity, period, coverage, policies or choice of "
                "entries was changed"
            )
        lines.advance()
        if lines.word is not None:
            raise CheckFailed("there is more after the seal")
        return pack

    def _decode_line(self, word: bytes, kind: type[_T]) -> _T:
        if self._lines.word is None:
            raise CheckFailed("the pack ends before its seal")
        if self._lines.word != word:
            raise CheckFailed(f"a line that begins with `{word.decode()}` belongs here")
        return msgspec.json.decode(self._lines.value, type=kind)

    def _check_log(self) -> None:
        note, pack = self._decode_line(b"checkpoint", str), self._pack
        signed = open_checkpoint(note, pack.keys)
        if signed.origin != f"{pack.header.ledger}/{signed.log}" or signed.log in pack.entries:
            raise CheckFailed(f"the checkpoint of {signed.origin} is another ledger's, or comes twice")
        if len(pack.entries) == MAX_LOGS:
            raise CheckFailed(f"the pack holds more than the limit of {MAX_LOGS:,} logs")
        pack.checkpoints[signed.log], pack.entries[signed.log] = signed, 0
        try:
            self._check_entries(signed, note)
        except CheckFailed as error:
            raise CheckFailed(f"log {signed.log}: {error}") from None

    def _check_entries(self, signed: Checkpoint, note: str) -> None:
        lines, log, prove = self._lines, signed.log, self._prove
        pending = sorted(self._external.pop(signed.origin, []), key=lambda each: -each[0].size)
        tree = CompactRange(_path_nodes(prove, signed.size) if prove is not None else ())
        marked, requested_leaf = 0, None
        while tree.size < signed.size:
            lines.advance()
            if lines.word == b"entry":
                index, _, leaf = lines.value.partition(b" ")
                if int(index) != tree.size:
                    raise CheckFailed(
                        f"entry {int(index)} stands in the place of {tree.size}: a line was removed or moved"
                    )
                self._check_entry(log, tree.size, leaf)
                if tree.size == prove:
                    requested_leaf = leaf
                tree.add(0, sha256(b"\x00" + leaf).digest())
            elif lines.word == b"hash":
                level, _, text = lines.value.partition(b" ")
                root = b64decode(text, validate=True)
                if len(root) != HASH_BYTES or not 0 <= int(level) < (signed.size - tree.size).bit_length():
                    raise CheckFailed(f"the hash for entries from {tree.size} does not fit the log")
                tree.add(int(level), root)
            elif lines.word == b"mark" and marked < tree.size:
                if b64decode(lines.value, validate=True) != tree.root:
                    raise CheckFailed(f"entries {marked} to {tree.size - 1} hold a change")
                marked = tree.size
                self._progress()
            else:
                raise CheckFailed(f"its lines stop at entry {tree.size}, of {signed.size} that were signed")
            while pending and pending[-1][0].size <= tree.size:
                self._check_external(*pending.pop(), tree)
        if tree.root != signed.root:
            raise CheckFailed(
                f"entries {marked} to {tree.size - 1}, or some before, differ from those signed"
            )
        self._check_past_end(pending, signed.size)
        if prove is not None and requested_leaf is not None:
            hashes = prove_inclusion(prove, signed.size, lambda *node: tree.seen[node])
            self._pack.proofs[log] = InclusionProof(requested_leaf, hashes, note)
        lines.advance()

    def _check_entry(self, log: str, index: int, leaf: bytes) -> None:
        pack, header = self._pack, self._pack.header
        pack.entries[log] += 1
        try:
            if log == ADMIN_LOG:
                action = msgspec.json.decode(leaf, type=AdminEntry[PolicyApplied]).event
                kind, version = "policy", action.version
                pack.whole_policies.add(version)
            else:
                entry = decode_outline(leaf)
                if header.entity not in entry.parties or not header.start <= entry.event.at < header.end:
                    raise CheckFailed(f"entry {index} is not of the pack's entity and period")
                kind, version = entry.event.kind, entry.policy
        except msgspec.DecodeError:
            raise CheckFailed(f"entry {index} is damaged") from None
        pack.kinds[kind] += 1
        self._policies_named.add(version)
        if len(self._policies_named) > MAX_POLICIES:
            raise CheckFailed(f"its entries name more than the limit of {MAX_POLICIES:,} policies")

    def _check_external(
        self, checkpoint: Checkpoint, external: ExternalCheckpoint, tree: CompactRange
    ) -> None:
        if checkpoint.size < tree.size:
            raise CheckFailed(
                f"the pack has no proof that it extends {external.source}, of {checkpoint.size} entries; "
                "ask for one made with `pack --checkpoint` and that file"
            )
        if checkpoint.root != tree.root:
            raise CheckFailed(f"entries 0 to {tree.size - 1} differ from those that {external.source} signed")
        self._pack.external_extended += 1

    def _check_past_end(self, larger: Sequence[tuple[Checkpoint, ExternalCheckpoint]], size: int) -> None:
        """A checkpoint past the log's end means truncation, unless it was deposited after the pack."""
        for checkpoint, external in larger:
            if (external.deposited_at or 0) <= self._pack.header.made_at:
                raise CheckFailed(
                    f"it ends after {size} entries, but {external.source} was signed for {checkpoint.size} "
                    f"of log {checkpoint.log}: the log was cut short, unless that file is newer than the pack"
                )
            self._pack.external_later += 1


def _path_nodes(index: int, size: int) -> list[tuple[int, int]]:
    """The subtrees that an entry's inclusion proof is made from."""
    nodes = []

    def record_node(level: int, number: int) -> bytes:
        nodes.append((level, number))
        return b""

    prove_inclusion(index, size, record_node)
    return nodes
