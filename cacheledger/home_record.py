"""What a home remembers of its ledger, so that a lost key or database is not mistaken for a first use."""

from pathlib import Path

import msgspec
from msgspec.structs import replace

from cacheledger.core.errors import BadInput
from cacheledger.files import open_atomically, read_bytes


class HomeRecord(msgspec.Struct, frozen=True):
    keys: dict[str, tuple[str, ...]] = {}
    """The names of the keys in use for each purpose, the newest last."""
    ledgers: dict[str, str] = {}
    """The ledger that each database held. The home's own `ledger.db` is under the empty name."""

    def with_key(self, purpose: str, name: str) -> "HomeRecord":
        return replace(self, keys=self.keys | {purpose: (*self.keys.get(purpose, ()), name)})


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
