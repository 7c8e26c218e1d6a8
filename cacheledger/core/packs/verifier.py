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
    about: PackHeader
    keys: list[Verifier]
    """Those that were given, then those that they lead to."""
    checkpoints: dict[str, Checkpoint] = field(default_factory=dict)
    entries: dict[str, int] = field(default_factory=dict)
    kinds: Counter[str] = field(default_factory=Counter)
    policies: list[int] = field(default_factory=list)
    whole_policies: set[int] = field(default_factory=set)
    kept_extended: int = 0
    kept_later: int = 0
    """Deposited after the pack was made, and past its end, so not compared."""
    proofs: dict[str, InclusionProof] = field(default_factory=dict)
    """By log, of the entry that was asked for."""


def check_pack(
    file: BinaryIO,
    trusted: Sequence[Verifier],
    kept: Sequence[ExternalCheckpoint] = (),
    prove: int | None = None,
    progress: Callable[[], object] = lambda: None,
) -> VerifiedPack:
    """Returns only once the seal is checked. Any damage is a CheckFailed that names its line."""
    lines = PackLineReader(file)
    try:
        lines.start()
        checked = _PackVerifier(lines, trusted, kept, prove, progress).run()
    except CheckFailed as error:
        raise CheckFailed(f"line {lines.number}: {error}") from None
    except (msgspec.DecodeError, ValueError, RecursionError):
        raise CheckFailed(f"line {lines.number}: it is malformed") from None
    if kept and not checked.kept_extended:
        raise CheckFailed("every checkpoint given was deposited after the pack was made; ask for a new pack")
    return checked


class _PackVerifier:
    def __init__(
        self,
        lines: PackLineReader,
        trusted: Sequence[Verifier],
        kept: Sequence[ExternalCheckpoint],
        prove: int | None,
        progress: Callable[[], object],
    ) -> None:
        self._lines, self._prove, self._progress = lines, prove, progress
        about = self._value(b"about", PackHeader)
        self._found = VerifiedPack(about, follow_successions(trusted, about.successions))
        self._kept: dict[str, list[tuple[Checkpoint, ExternalCheckpoint]]] = {}
        for each in kept:
            checkpoint = each.open(self._found.keys)
            self._kept.setdefault(checkpoint.origin, []).append((checkpoint, each))
        self._named: set[int] = set()

    def run(self) -> VerifiedPack:
        lines, found = self._lines, self._found
        lines.advance()
        while lines.word == b"checkpoint":
            self._log()
        for absent in self._kept.values():
            self._beyond(absent, 0)
        while lines.word == b"policy":
            found.policies.append(self._value(b"policy", PolicyExtract).version)
            if len(found.policies) > MAX_POLICIES:
                raise CheckFailed(f"the pack holds more than the limit of {MAX_POLICIES:,} policies")
            lines.advance()
        contents = self._value(b"contents", PackContents)
        for log in {**contents.entries, **found.entries}:
            if (held := found.entries.get(log)) != (listed := contents.entries.get(log)):
                raise CheckFailed(f"log {log}: the pack holds {held or 0} entries, and lists {listed or 0}")
        if contents.policies != found.policies or not self._named <= {0, *found.policies}:
            raise CheckFailed("a policy that the pack lists or an entry names is missing")
        lines.advance()
        if open_note(self._value(b"seal", str), found.keys, "the seal") != seal_text(lines.digest.digest()):
            raise CheckFailed(
                "the seal is for other content: the pack's entity, period, coverage, policies or choice of "
                "entries was changed"
            )
        lines.advance()
        if lines.word is not None:
            raise CheckFailed("there is more after the seal")
        return found

    def _value(self, word: bytes, kind: type[_T]) -> _T:
        if self._lines.word is None:
            raise CheckFailed("the pack ends before its seal")
        if self._lines.word != word:
            raise CheckFailed(f"a line that begins with `{word.decode()}` belongs here")
        return msgspec.json.decode(self._lines.value, type=kind)

    def _log(self) -> None:
        note, found = self._value(b"checkpoint", str), self._found
        signed = open_checkpoint(note, found.keys)
        if signed.origin != f"{found.about.ledger}/{signed.log}" or signed.log in found.entries:
            raise CheckFailed(f"the checkpoint of {signed.origin} is another ledger's, or comes twice")
        if len(found.entries) == MAX_LOGS:
            raise CheckFailed(f"the pack holds more than the limit of {MAX_LOGS:,} logs")
        found.checkpoints[signed.log], found.entries[signed.log] = signed, 0
        try:
            self._walk(signed, note)
        except CheckFailed as error:
            raise CheckFailed(f"log {signed.log}: {error}") from None

    def _walk(self, signed: Checkpoint, note: str) -> None:
        lines, log, prove = self._lines, signed.log, self._prove
        due = sorted(self._kept.pop(signed.origin, []), key=lambda each: -each[0].size)
        climb = CompactRange(_path_nodes(prove, signed.size) if prove is not None else ())
        marked, leaf_asked = 0, None
        while climb.size < signed.size:
            lines.advance()
            if lines.word == b"entry":
                index, _, leaf = lines.value.partition(b" ")
                if int(index) != climb.size:
                    raise CheckFailed(
                        f"entry {int(index)} stands in the place of {climb.size}: a line was removed or moved"
                    )
                self._admit(log, climb.size, leaf)
                leaf_asked = leaf if climb.size == prove else leaf_asked
                climb.add(0, sha256(b"\x00" + leaf).digest())
            elif lines.word == b"hash":
                level, _, text = lines.value.partition(b" ")
                root = b64decode(text, validate=True)
                if len(root) != HASH_BYTES or not 0 <= int(level) < (signed.size - climb.size).bit_length():
                    raise CheckFailed(f"the hash for entries from {climb.size} does not fit the log")
                climb.add(int(level), root)
            elif lines.word == b"mark" and marked < climb.size:
                if b64decode(lines.value, validate=True) != climb.root:
                    raise CheckFailed(f"entries {marked} to {climb.size - 1} hold a change")
                marked = climb.size
                self._progress()
            else:
                raise CheckFailed(f"its lines stop at entry {climb.size}, of {signed.size} that were signed")
            while due and due[-1][0].size <= climb.size:
                self._compare(*due.pop(), climb)
        if climb.root != signed.root:
            raise CheckFailed(
                f"entries {marked} to {climb.size - 1}, or some before, differ from those signed"
            )
        self._beyond(due, signed.size)
        if prove is not None and leaf_asked is not None:
            hashes = prove_inclusion(prove, signed.size, lambda *node: climb.seen[node])
            self._found.proofs[log] = InclusionProof(leaf_asked, hashes, note)
        lines.advance()

    def _admit(self, log: str, index: int, leaf: bytes) -> None:
        found, about = self._found, self._found.about
        found.entries[log] += 1
        try:
            if log == ADMIN_LOG:
                kind, version = (
                    "policy",
                    msgspec.json.decode(leaf, type=AdminEntry[PolicyApplied]).event.version,
                )
                found.whole_policies.add(version)
            else:
                entry = decode_outline(leaf)
                if about.entity not in entry.parties or not about.start <= entry.event.at < about.end:
                    raise CheckFailed(f"entry {index} is not of the pack's entity and period")
                kind, version = entry.event.kind, entry.policy
        except msgspec.DecodeError:
            raise CheckFailed(f"entry {index} is damaged") from None
        found.kinds[kind] += 1
        self._named.add(version)
        if len(self._named) > MAX_POLICIES:
            raise CheckFailed(f"its entries name more than the limit of {MAX_POLICIES:,} policies")

    def _compare(self, checkpoint: Checkpoint, kept: ExternalCheckpoint, climb: CompactRange) -> None:
        if checkpoint.size < climb.size:
            raise CheckFailed(
                f"the pack has no proof that it extends {kept.source}, of {checkpoint.size} entries; "
                "ask for one made with `pack --checkpoint` and that file"
            )
        if checkpoint.root != climb.root:
            raise CheckFailed(f"entries 0 to {climb.size - 1} differ from those that {kept.source} signed")
        self._found.kept_extended += 1

    def _beyond(self, larger: Sequence[tuple[Checkpoint, ExternalCheckpoint]], size: int) -> None:
        for checkpoint, kept in larger:
            if (kept.deposited_at or 0) <= self._found.about.made_at:
                raise CheckFailed(
                    f"it ends after {size} entries, but {kept.source} was signed for {checkpoint.size} "
                    f"of log {checkpoint.log}: the log was cut short, unless that file is newer than the pack"
                )
            self._found.kept_later += 1


def _path_nodes(index: int, size: int) -> list[tuple[int, int]]:
    """The subtrees that an entry's inclusion proof is made from."""
    nodes = []

    def note(level: int, number: int) -> bytes:
        nodes.append((level, number))
        return b""

    prove_inclusion(index, size, note)
    return nodes
