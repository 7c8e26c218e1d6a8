"""The manifest, which lists the Parquet files that make up the projections.

Each change publishes a new numbered manifest. A reader pins the one that it opened with a shared lock,
and files are deleted only once no pinned manifest names them. The lock ends with its process.
"""

import fcntl
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from zlib import crc32

import msgspec

from cacheledger.core.proofs.tree import MerkleTree
from cacheledger.files import delete_abandoned_drafts, write_private


class ParquetFile(msgspec.Struct, frozen=True):
    file: str
    rows: int
    checksum: int
    """The CRC-32 of the file, as it was written."""
    first_ms: int = 0
    last_ms: int = 0
    """The range of its rows' `at_ms`, which lets a query about one moment skip the other files."""


class ProjectedPosition(msgspec.Struct, frozen=True):
    entries: int
    edge: tuple[bytes, ...]
    """The Merkle tree of the entries that were projected, which must be that of the log's own."""

    @property
    def tree(self) -> MerkleTree:
        return MerkleTree(self.entries, self.edge)


class ProjectionManifest(msgspec.Struct):
    ledger: str = ""
    schema: int = 0
    erasures: int = 0
    positions: dict[str, ProjectedPosition] = {}
    parts: dict[str, list[ParquetFile]] = {}
    checksum: int = 0
    """Of all the other fields."""

    def entries(self, log: str) -> int:
        return self.positions[log].entries if log in self.positions else 0

    def files(self) -> set[str]:
        return {part.file for parts in self.parts.values() for part in parts}

    def compute_checksum(self) -> int:
        return crc32(msgspec.json.encode(msgspec.structs.replace(self, checksum=0)))


@contextmanager
def pin_manifest(folder: Path) -> Iterator[ProjectionManifest]:
    """Yields the newest manifest, or an empty one. Only an erasure deletes its files during the block."""
    while versions := _manifest_paths(folder):
        try:
            file = versions[-1].open("rb")
        except FileNotFoundError:
            continue
        with file:
            fcntl.flock(file, fcntl.LOCK_SH)
            if versions[-1].exists():
                yield _decode(file.read())
                return
    yield ProjectionManifest()


def publish_manifest(
    folder: Path, manifest: ProjectionManifest, *, only_current: Collection[str] = ()
) -> None:
    """Makes the manifest current, then deletes unused files. The caller must hold the build lock."""
    versions = _manifest_paths(folder)
    number = int(versions[-1].stem) + 1 if versions else 0
    manifest.checksum = manifest.compute_checksum()
    write_private(folder / f"{number:016d}.json", msgspec.json.encode(manifest))
    delete_unused_files(folder, manifest, only_current=only_current)


def delete_unused_files(
    folder: Path, current: ProjectionManifest, *, only_current: Collection[str] = ()
) -> None:
    """Deletes the files that no current or pinned manifest lists, including those left by a crash.

    Old files of the tables in `only_current` are deleted even if a reader has pinned them.
    """
    needed = current.files()
    for version in _manifest_paths(folder)[:-1]:
        with version.open("rb") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                old = _decode(file.read())
                needed |= {
                    part.file for table in old.parts if table not in only_current for part in old.parts[table]
                }
            else:
                version.unlink()
    for path in [*folder.glob("*.parquet"), *folder.glob("*.jsonl")]:
        if path.name not in needed:
            path.unlink(missing_ok=True)
    delete_abandoned_drafts(folder)


def _manifest_paths(folder: Path) -> list[Path]:
    return sorted(folder.glob(f"{'[0-9]' * 16}.json"))


def _decode(content: bytes) -> ProjectionManifest:
    """A damaged manifest reads as an empty one, so that everything is derived again."""
    with suppress(msgspec.DecodeError, UnicodeError):
        manifest = msgspec.json.decode(content, type=ProjectionManifest)
        if manifest.checksum == manifest.compute_checksum():
            return manifest
    return ProjectionManifest()
