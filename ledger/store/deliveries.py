"""Authenticates and decodes what a transport delivered, into the form that `LogWriter` takes."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

import msgspec

from cacheledger.core.batches import Batch, UnreadableBatch, decode_batch
from cacheledger.core.keys import Key
from cacheledger.transport.record import Delivery


class DecodedBatch(NamedTuple):
    batch: Batch
    digest: str
    record: Callable[[], bytes]
    """Encodes the original record, in case it conflicts with another and becomes a dead letter."""
    skew_ms: int | None = None


class UnreadableRecord(NamedTuple):
    """A record that could not be decoded, or a range of a source that was lost and so has no bytes."""

    source: str
    position: int
    reason: str
    record: bytes | None


def decode_delivery(delivery: Delivery, batch_keys: Mapping[str, Key]) -> DecodedBatch | UnreadableRecord:
    record, source, position = delivery.record, delivery.source, delivery.position
    if record is None:
        return UnreadableRecord(source, position, delivery.damage or "lost in transport", None)
    encode_record = partial(msgspec.msgpack.encode, record)
    try:
        batch, digest = decode_batch(record.key, record.headers, record.data, batch_keys)
    except UnreadableBatch as error:
        return UnreadableRecord(source, position, str(error), encode_record())
    return DecodedBatch(batch, digest, encode_record, delivery.skew_ms)
