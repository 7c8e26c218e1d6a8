"""The wire format: an authenticated CloudEvent in binary mode, whose data is a batch from one engine."""

import hmac
import re
from collections.abc import Mapping
from hashlib import sha256
from typing import Annotated, NamedTuple

import msgspec
import zstandard
from msgspec import Meta, Struct

from cacheledger.core.events import Count, Event, Name
from cacheledger.core.handles import find_pseudonyms
from cacheledger.core.keys import Key, compute_mac, derive_batch_key

BATCH_TYPE = "cacheledger.batch.v1"
MAX_BATCH_EVENTS = 10_000
MAX_BATCH_BYTES = 16 * 1024 * 1024
"""The limit on a batch's size after decompression."""


class Batch(Struct, forbid_unknown_fields=True):
    """Consecutive events of one boot, from sequence number `first`. It never changes once it is sent."""

    engine: Name
    replica: Annotated[int, Meta(ge=0, lt=2**16)]
    boot: Annotated[str, Meta(pattern=r"\A[0-9a-f]{16}\Z")]
    first: Count
    events: Annotated[list[Event], Meta(min_length=1, max_length=MAX_BATCH_EVENTS)]

    @property
    def last(self) -> int:
        return self.first + len(self.events) - 1


class UnreadableBatch(Exception):
    """A record that must become a dead letter. The message gives the reason, and never quotes the record."""


class EncodedBatch(NamedTuple):
    headers: dict[str, str]
    data: bytes
    plain_bytes: int


_decoder = msgspec.json.Decoder(Batch)


def encode_batch(batch: Batch, key: Key) -> EncodedBatch:
    plain = msgspec.json.encode(batch)
    data = zstandard.compress(plain, 1)
    headers = {
        "ce_specversion": "1.0",
        "ce_type": BATCH_TYPE,
        "ce_source": f"urn:cacheledger:boot:{batch.boot}",
        "ce_id": str(batch.first),
        "ce_mac": compute_mac(key, data),
        "content-type": "application/zstd",
    }
    return EncodedBatch(headers, data, len(plain))


def decode_batch(
    engine: str, headers: Mapping[str, str], data: bytes, masters: Mapping[str, Key]
) -> tuple[Batch, str]:
    """Returns the batch and its digest. Nothing is decompressed or parsed until the MAC is verified."""
    kind = headers.get("ce_type", "")
    if kind != BATCH_TYPE:
        if version := re.fullmatch(r"cacheledger\.batch\.v([0-9]{1,4})", kind):
            raise UnreadableBatch(f"this version cannot read batch format {version[1]}; upgrade cacheledger")
        raise UnreadableBatch("not a cacheledger batch")
    mac = headers.get("ce_mac", "")
    master = masters.get(mac.partition(":")[0])
    if master is None:
        raise UnreadableBatch("not authenticated by a batch key that this ledger holds")
    if not hmac.compare_digest(mac.encode(), compute_mac(derive_batch_key(master, engine), data).encode()):
        raise UnreadableBatch("its authentication code does not match its engine and data")
    try:
        if not 0 <= zstandard.frame_content_size(data) <= MAX_BATCH_BYTES:
            raise UnreadableBatch(
                f"its size is not declared, or is past the limit of {MAX_BATCH_BYTES} bytes"
            )
        plain = zstandard.decompress(data)
        batch = _decoder.decode(plain)
    except msgspec.ValidationError as error:
        path = re.search(r" - at `(\$[\w.\[\]]{0,200})`\Z", str(error))
        raise UnreadableBatch(
            f"a value is missing, unknown or invalid at {path[1] if path else '$'}"
        ) from None
    except (msgspec.DecodeError, zstandard.ZstdError, UnicodeError, RecursionError):
        raise UnreadableBatch("its data is not compressed JSON") from None
    if batch.engine != engine:
        raise UnreadableBatch("it speaks for another engine than the one that authenticated it")
    if rb"\u0000" in plain and "\0" in "".join((engine, *find_pseudonyms(batch.events))):
        raise UnreadableBatch(
            "its engine's name or a pseudonym holds U+0000"
        )  # PostgreSQL could not store it.
    return batch, sha256(plain).hexdigest()[:32]
