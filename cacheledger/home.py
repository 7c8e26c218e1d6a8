"""The home folder: the keys, the spool and, unless URLs say otherwise, the database and the storage.

This module loads no database library, so that an engine on the same host can use it.
"""

import os
import secrets
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import msgspec
from filelock import FileLock

from cacheledger.core.errors import BadInput
from cacheledger.core.keys import ApplicationKeys, BatchSigner, EngineKeys, Key, KeyPurpose, derive_batch_key
from cacheledger.files import write_private
from cacheledger.home_record import HomeRecord, checked_name, plain_name, read_record, write_record
from cacheledger.key_files import read_keys


@dataclass(frozen=True)
class Home:
    folder: Path
    database_url: str | None = None
    kafka_url: str | None = None
    storage_url: str | None = None
    trino_url: str | None = None

    @classmethod
    def from_environment(cls, folder: Path | None = None) -> "Home":
        folder = folder or Path(os.environ.get("CACHELEDGER_HOME") or Path.home() / ".cacheledger")
        return cls(
            folder.expanduser().absolute(),
            os.environ.get("CACHELEDGER_DATABASE_URL") or None,
            os.environ.get("CACHELEDGER_KAFKA_URL") or None,
            os.environ.get("CACHELEDGER_STORAGE_URL") or None,
            os.environ.get("CACHELEDGER_TRINO_URL") or None,
        )

    @property
    def database(self) -> str:
        return self.database_url or f"sqlite:///{self.folder / 'ledger.db'}"

    @property
    def spool(self) -> Path:
        return self.folder / "spool"

    @property
    def projections(self) -> Path:
        return self.folder / "projections"

    @property
    def parsed_policies(self) -> Path:
        return self.folder / "parsed-policies"

    @property
    def journal(self) -> Path:
        return self.folder / "journal"

    def make(self) -> None:
        try:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise BadInput(f"cannot use {self.folder} as the home folder: {error.strerror}") from None

    def key_file(self, purpose: KeyPurpose) -> Path:
        return self.folder / "keys" / f"{purpose}.json"

    @property
    def record_file(self) -> Path:
        return self.folder / "home.json"

    def record(self) -> HomeRecord:
        return read_record(self.record_file)

    def update_record(self, change: Callable[[HomeRecord], HomeRecord]) -> None:
        if change(known := self.record()) != known:
            with FileLock(self.folder / ".lock"):
                write_record(self.record_file, change(self.record()))

    def held_keys(self, purpose: KeyPurpose) -> list[Key]:
        """Returns what the key file holds, if there is one, whether or not those keys are the ledger's.

        Raises BadInput if one of them has changed since it was recorded.
        """
        path = self.key_file(purpose)
        held, record = read_keys(path) if path.exists() else [], self.record()
        if damaged := next((key for key in held if record.is_damaged(purpose, key)), None):
            raise BadInput(
                f"the key {damaged.name!r} in {path} is damaged; copy that file from a backup. If there is "
                "none, remove the key from the file, and treat it as lost"
            )
        return held

    def keys(self, purpose: KeyPurpose) -> list[Key]:
        """Returns every key for a purpose, the current one last. The first key is created on first use.

        Raises BadInput if the keys that were in use are gone: a new one would match nothing that they made.
        """
        record, held = self.record(), self.held_keys(purpose)
        names = record.keys.get(purpose)
        if names and not any(checked_name(key) in names for key in held):
            raise missing_key_error(self, purpose, names[-1])
        if purpose in record.lost and not held:
            raise missing_key_error(self, purpose, None)
        return held or self._add_key(purpose, only_first=True)

    def key(self, purpose: KeyPurpose) -> Key:
        return self.keys(purpose)[-1]

    def rotate(self, purpose: KeyPurpose) -> Key:
        """Creates a new current key. Earlier keys are kept, to read and verify what they made."""
        return self._add_key(purpose, only_first=False)[-1]

    def batch_signer(self, engine: str) -> BatchSigner:
        return BatchSigner(engine, derive_batch_key(self.key("batch"), engine))

    def engine_keys(self, engine: str) -> EngineKeys:
        return EngineKeys(
            engine,
            derive_batch_key(self.key("batch"), engine),
            self.key("pseudonym"),
            self.key("fingerprint"),
            self.key("fork"),
            {key.name: key.public() for key in self.keys("context")},
            {key.name: key.public() for key in self.keys("control")},
        )

    def application_keys(self) -> ApplicationKeys:
        verifiers = {key.name: key.public() for key in self.keys("control")}
        return ApplicationKeys(self.key("context"), self.key("pseudonym"), verifiers)

    def _add_key(self, purpose: KeyPurpose, *, only_first: bool) -> list[Key]:
        path = self.key_file(purpose)
        self.make()
        path.parent.mkdir(mode=0o700, exist_ok=True)
        with FileLock(path.parent / ".lock"):
            keys = self.held_keys(purpose)
            if not (keys and only_first):
                keys.append(Key(secrets.token_hex(3), secrets.token_bytes(32)))
                write_private(path, msgspec.json.encode(keys))
                self.update_record(lambda known: known.with_key(purpose, keys[-1]))
        return keys


def missing_key_error(home: Home, purpose: KeyPurpose, checked: str | None) -> BadInput:
    known = f"'s {purpose} key is {plain_name(checked)}" if checked else f" has used a {purpose} key"
    state = "lacks it" if home.key_file(purpose).exists() else "is missing"
    advice = (
        "" if purpose == "checkpoint" else f". If it is lost, run `cacheledger keys rotate {purpose} --lost`"
    )
    return BadInput(
        f"the ledger{known}, and {home.key_file(purpose)} {state}; "
        f"copy that file from the home that made or last rotated it, or from a backup{advice}"
    )
