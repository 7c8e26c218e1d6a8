"""A pack is gzipped lines, each a keyword and its value. docs/formats.md gives their order."""

from base64 import b64encode
from typing import Annotated, Any

from msgspec import Meta, Struct

from cacheledger.core.events import Count, Instant, Name
from cacheledger.core.times import END_OF_TIME_MS

FIRST_LINE = b"cacheledger-pack 1\n"
ENTRIES_PER_MARK = 256

MAX_LINE_BYTES = 32 * 2**20
MAX_PLAIN_BYTES = 256 * 2**30
MAX_EXPANSION = 200
MAX_LOGS = 4096
MAX_POLICIES = 100_000
MAX_SUCCESSIONS = 1000

_Bound = Annotated[int, Meta(ge=0, le=END_OF_TIME_MS)]


class PackCoverage(Struct, frozen=True):
    """What the ledger knew to be missing from the period when the pack was made."""

    complete: bool
    headline: str
    holes: list[str]
    caveats: list[str]


class PackHeader(Struct, frozen=True, forbid_unknown_fields=True):
    ledger: Name
    entity: Name
    start: _Bound
    end: _Bound
    made_at: Instant
    coverage: PackCoverage
    successions: Annotated[list[str], Meta(max_length=MAX_SUCCESSIONS)]


class PolicyExtract(Struct, frozen=True, forbid_unknown_fields=True):
    version: Count
    effective: int
    entry: Count
    """The policy's index in the admin log. The pack holds that entry's hash, or the entry itself."""
    rules: dict[str, Any]


class PackContents(Struct, frozen=True, forbid_unknown_fields=True):
    entries: dict[str, int]
    """How many entries the pack holds from each log."""
    policies: list[int]


def seal_text(digest: bytes) -> str:
    """What the seal signs, given the SHA-256 of every line before it."""
    return f"{FIRST_LINE.decode()}sha256 {b64encode(digest).decode()}\n"
