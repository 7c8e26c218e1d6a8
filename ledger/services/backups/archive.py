"""The backup file: a ZIP of the tables' rows and the archive's files, the same from SQLite and PostgreSQL."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from hashlib import sha256
from pathlib import Path
from typing import Any
from zipfile import ZIP_STORED, BadZipFile, ZipFile

import msgspec
from sqlalchemy import Connection, Table, delete, insert, select

from cacheledger.core.errors import BadInput, CheckFailed, Unavailable
from cacheledger.files import open_atomically
from ledger.services.journal import restored_at
from ledger.store import archive_files, checkpoints, expiries, logs, tables
from ledger.store.database import REVISION
from ledger.store.expiries import StoredFile
from ledger.store.rebuild import copy_engine_events
from ledger.store.storage import Storage

MAX_MEMBER_BYTES = 64 * 2**20
_FORMAT = 1
_SCHEMAS = ("0001", "0002", "0003", "0004", "0005", "0006")
"""The revisions whose backups load as they are. A table that an older one lacks stays empty."""
_TABLES = [
    table
    for table in tables.metadata.tables.values()
    if table.name not in ("sign_ins", "idempotency_keys", "manifests", "removal_gates")
]
"""Sign-ins stay out, because a restore would bring back those ended since. Manifests are derived."""
_FILE_NAME = re.compile(rf"{archive_files.FOLDER}/\w[\w.%~-]*")
_MANIFEST = "manifest.json"
_MEMBER_BYTES = 4 * 2**20
_ROWS_PER_READ = {"bundles": 32, "set_aside": 32}


class BackupManifest(msgspec.Struct, frozen=True):
    format: int
    schema: str
    ledger: str
    taken_at: int
    sizes: dict[str, int]
    members: dict[str, int]
    """How many ZIP members hold each table. They are named `TABLE/N.msgpack`, from 0."""
    restored_at: int = 0
    files: list[StoredFile] = []
    """The archive's files that it holds, each as a ZIP member of the same name."""
    files_left_out: int = 0

    @property
    def entries(self) -> int:
        return sum(self.sizes.values())


def write_archive(connection: Connection, path: Path, at: int, with_files: bool = True) -> BackupManifest:
    """Writes the file atomically and durably, readable by its owner only."""
    if path.exists():
        raise BadInput(f"{path} exists, and a backup replaces nothing; name a new file")
    writing = ExitStack()
    try:
        file = writing.enter_context(open_atomically(path))
    except OSError as error:
        raise BadInput(f"cannot write {path}: {error.strerror}") from None
    try:
        with writing, ZipFile(file, "w") as archive:
            members = {table.name: _write_table(connection, table, archive) for table in _TABLES}
            sizes = {log: tree.size for log, tree in logs.heads(connection).items()}
            name = checkpoints.ledger_name(connection)
            needed = expiries.stored_files(connection)
            files = needed if with_files else []
            for each in files:
                storage = archive_files.storage_of(connection)
                archive.writestr(each.name, archive_files.read_checked(storage, each.name, each.sha256))
            manifest = BackupManifest(
                _FORMAT,
                REVISION,
                name,
                at,
                sizes,
                members,
                restored_at(connection),
                files,
                len(needed) - len(files),
            )
            archive.writestr(_MANIFEST, msgspec.json.encode(manifest))
    except OSError as error:
        raise Unavailable(f"cannot write {path}: {error.strerror}") from None
    return manifest


class BackupArchive:
    """An open backup file. Get one from `open_archive`."""

    def __init__(self, path: Path, archive: ZipFile) -> None:
        self._path, self._archive = path, archive
        with _reporting_damage(path):
            self.manifest = msgspec.json.decode(self._read(_MANIFEST), type=BackupManifest)
        if self.manifest.format != _FORMAT or self.manifest.schema not in _SCHEMAS:
            raise BadInput(f"{path} was written by a newer cacheledger")

    def put_files(self, storage: Storage) -> None:
        """Writes the archive's files to the storage, one at a time, and reads each back."""
        for file in self.manifest.files:
            with _reporting_damage(self._path):
                content = self._read(file.name, self._path.stat().st_size)
                if sha256(content).hexdigest() != file.sha256 or not _FILE_NAME.fullmatch(file.name):
                    raise BadZipFile
            archive_files.write_checked(storage, file.name, content)

    def load(self, connection: Connection) -> None:
        """Inserts every row into a database whose logs are empty."""
        for table in (tables.identity, tables.vault, tables.logs, tables.positions):
            connection.execute(delete(table))
        for table in _TABLES:
            names = table.c.keys()
            for rows in self._rows(table):
                connection.execute(insert(table), [dict(zip(names, row, strict=True)) for row in rows])
        if tables.engine_events.name not in self.manifest.members:
            with suppress(CheckFailed):  # The verification that follows a restore reports a damaged log.
                copy_engine_events(connection)

    def _rows(self, table: Table) -> Iterator[list[tuple[Any, ...]]]:
        kinds = [each.type.python_type | None if each.nullable else each.type.python_type for each in table.c]
        decoder = msgspec.msgpack.Decoder(list[tuple[*kinds]])  # type: ignore[valid-type]
        with _reporting_damage(self._path):
            for number in range(self.manifest.members.get(table.name, 0)):
                yield decoder.decode(self._read(f"{table.name}/{number}.msgpack"))

    def _read(self, name: str, max_bytes: int | None = None) -> bytes:
        member = self._archive.getinfo(name)
        if member.compress_type != ZIP_STORED or member.file_size > (max_bytes or MAX_MEMBER_BYTES):
            raise BadZipFile
        return self._archive.read(member)


@contextmanager
def open_archive(path: Path) -> Iterator[BackupArchive]:
    try:
        file = path.open("rb")
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from None
    with file:
        with _reporting_damage(path):
            archive = ZipFile(file)
        yield BackupArchive(path, archive)


@contextmanager
def _reporting_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except (BadZipFile, KeyError, EOFError, OSError, RuntimeError, ValueError, msgspec.DecodeError):
        raise BadInput(f"{path} is damaged, or is not a file that `cacheledger backup` wrote") from None


def _write_table(connection: Connection, table: Table, archive: ZipFile) -> int:
    """Returns the number of ZIP members written."""
    members = 0
    for rows in _chunk_rows(connection, table):
        archive.writestr(f"{table.name}/{members}.msgpack", msgspec.msgpack.encode(rows))
        members += 1
    return members


def _chunk_rows(connection: Connection, table: Table) -> Iterator[list[msgspec.Raw]]:
    rows, size = [], 0
    query = select(table).execution_options(yield_per=_ROWS_PER_READ.get(table.name, 2000))
    with connection.execute(query) as found:
        for row in found:
            encoded = msgspec.msgpack.encode(tuple(row))
            rows.append(msgspec.Raw(encoded))
            size += len(encoded)
            if size >= _MEMBER_BYTES:
                yield rows
                rows, size = [], 0
    if rows:
        yield rows
