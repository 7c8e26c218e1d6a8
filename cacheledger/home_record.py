"""What a home remembers of its ledger, so that a lost key or database is not mistaken for a first use."""

from pathlib import Path

import msgspec
from msgspec.structs import replace

from cacheledger.core.errors import BadInput
from cacheledger.core.keys import Key
from cacheledger.files import open_atomically, read_bytes


class HomeRecord(msgspec.Struct, frozen=True):
    keys: dict[str, tuple[str, ...]] = {}
    """The `checked_name` of each key in use for a purpose, the newest last."""
    ledgers: dict[str, str] = {}
    """The ledger that each database held. The home's own `ledger.db` is under the empty name."""
    lost: tuple[str, ...] = ()
    """The purposes whose keys version 0.1.0 had used, and that were gone before their names were recorded."""

    def with_key(self, purpose: str, key: Key) -> "HomeRecord":
        return replace(self, keys=self.keys | {purpose: (*self.keys.get(purpose, ()), checked_name(key))})

    def is_damaged(self, purpose: str, key: Key) -> bool:
        """Whether it has the name of a recorded key and another secret, or the reverse."""
        name, _, check = checked_name(key).rpartition(":")
        recorded = (each.rpartition(":") for each in self.keys.get(purpose, ()))
        return any((each[0] == name) != (each[2] == check) for each in recorded)


def checked_name(key: Key) -> str:
    """The key's name and a check value, which shows a changed secret and does not reveal it."""
    return f"{key.name}:{key.digest('check', size=8).hex()}"


def plain_name(checked: str) -> str:
    return checked.rpartition(":")[0]


def read_record(path: Path) -> HomeRecord:
    try:
        return msgspec.json.decode(read_bytes(path), type=HomeRecord)
    except (FileNotFoundError, NotADirectoryError):
        return HomeRecord()
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from None
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        raise BadInput(f"{path} is damaged; delete it, and the next command writes it again") from None


def write_record(path: Path, record: HomeRecord) -> None:
    """It holds no secret, and whoever may read a key must be able to read it."""
    with open_atomically(path, 0o644) as file:
        file.write(msgspec.json.encode(record))
