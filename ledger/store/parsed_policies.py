"""Parses each version of the policy once. Decoding the saved result is some hundred times faster."""

from contextlib import suppress
from hashlib import sha256
from pathlib import Path

import msgspec
from sqlalchemy import Connection

from cacheledger.core.entries import PolicyApplied
from cacheledger.core.policy.model import Policy, PolicyHistory, PolicyVersion
from cacheledger.core.policy.parser import parse_policy
from cacheledger.files import write_private
from ledger.store import admin_log

_DIGEST_BYTES = 32


class ParsedPolicies:
    """Safe to share between threads. The files in `folder` are derived data, and may be deleted."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._known: tuple[bytes | None, PolicyHistory] = (None, PolicyHistory())

    def read(self, connection: Connection) -> PolicyHistory:
        """Returns every version. The log's root at the newest one tells whether they have changed."""
        root, (known_root, history) = admin_log.root_at_last(connection, PolicyApplied), self._known
        if root != known_root:
            history = PolicyHistory(
                PolicyVersion(each.act.version, each.act.effective, self._parse(each.act.text))
                for each in admin_log.read(connection, PolicyApplied)
            )
            self._known = root, history
        return history

    def _parse(self, text: str) -> Policy:
        """A file is named for the text's digest, and holds a checksum and then the policy as JSON."""
        digest = sha256(text.encode()).digest()
        path = self._folder / digest.hex()
        with suppress(OSError, msgspec.DecodeError):
            saved = path.read_bytes()
            checksum, encoded = saved[:_DIGEST_BYTES], saved[_DIGEST_BYTES:]
            if checksum == sha256(digest + encoded).digest():
                return msgspec.json.decode(encoded, type=Policy)
        policy = parse_policy(text)[0]
        encoded = msgspec.json.encode(policy)
        with suppress(OSError, msgspec.DecodeError):  # The home may be read-only.
            if msgspec.json.decode(encoded, type=Policy) == policy:  # JSON has no `inf`, which TOML has.
                self._folder.mkdir(mode=0o700, exist_ok=True)
                write_private(path, sha256(digest + encoded).digest() + encoded)
        return policy
