"""Tiny ledgers for tests: events go through the real spool, consumer and store."""

import secrets

import msgspec

from cacheledger.core.batches import Batch, encode_batch
from cacheledger.core.entries import Entry
from cacheledger.core.events import (
    CacheContract,
    Caller,
    EngineStart,
    Eviction,
    Exposure,
    Hit,
    HitSegment,
    SegmentLabels,
    Store,
)
from cacheledger.core.times import parse_instant
from cacheledger.transport.record import Record
from cacheledger.transport.spool import SpoolWriter
from ingest.consumer.pipeline import drain_spool
from ledger.store import logs

T0 = parse_instant("2026-03-10T12:00:00Z")
BOOT = "00000000000000aa"

POLICY = """
effective = 2026-01-01

[jurisdictions]
ae = { name = "UAE (onshore)" }
difc = { name = "DIFC" }
de = { name = "Germany" }

[entities]
alpha = { name = "Alpha", jurisdiction = "ae" }
beta = { name = "Beta", jurisdiction = "ae" }
gamma = { name = "Gamma", jurisdiction = "de" }

[engines]
dubai = { jurisdiction = "ae" }
"""


def labels(type="user", scope="entity", sensitivity="confidential", owner="alpha", **more):
    return SegmentLabels(type, scope, sensitivity, owner, **more)


def start(at=T0, model="m", **more):
    return EngineStart(
        at, **{"origin": "engine", "mode": "observe", "contract": CacheContract(model), **more}
    )


def hit(request="r1", entity="alpha", prompt=100, cached=0, at=T0, project=None, person=None, **more):
    more.setdefault("segments", (HitSegment(labels(owner=entity, person=person), prompt, cached or 0),))
    return Hit(
        at, request, more.pop("model", "m"), Caller(entity, project, person=person), prompt, cached, **more
    )


def store(writer="r1", tokens=100, at=T0, of=None, segment=0, **more):
    return Store(at, writer, segment, 0, tokens, of or labels(), **more)


def eviction(
    writer="r1", tokens=100, at=T0 + 1000, of=None, segment=0, cause="pressure", written_at=T0, **more
):
    return Eviction(at, writer, segment, 0, tokens, of or labels(), cause, written_at, **more)


def exposure(request="r2", consumer="alpha", writer="r1", tokens=64, at=T0, of=None, **more):
    of = of or labels()
    defaults = {"writer_entity": of.owner, "writer_segment": 0, "written_at": T0}
    defaults["shared"] = "entity" if consumer == more.get("writer_entity", of.owner) else "public"
    return Exposure(at, request, 0, 0, tokens, of, consumer, writer, **{**defaults, **more})


def record(home, events, first=0, boot=BOOT, engine="dubai", replica=0):
    packed = encode_batch(Batch(engine, replica, boot, first, list(events)), home.engine_keys(engine).batch)
    return Record(engine, packed.headers, packed.data)


def spool(home, records):
    writer = SpoolWriter(home.spool, secrets.token_hex(8))
    for each in records:
        assert writer.append(each)
    writer.close()


def deliver(ledger, records):
    spool(ledger.home, records)
    return drain_spool(ledger, ledger.home.spool)


def send(ledger, events, first=None, boot=BOOT, **where):
    """Folds one batch, by default the boot's next."""
    if first is None:
        known = ledger.boot(boot)
        first = known.next_sequence if known else 0
    return deliver(ledger, [record(ledger.home, events, first, boot, **where)])


def leaves(ledger, log="local"):
    with ledger.database.reading() as connection:
        return [leaf for bundle in logs.bundles(connection, log) for leaf in bundle.leaves()]


def entries(ledger, log="local"):
    return [msgspec.json.decode(leaf, type=Entry) for leaf in leaves(ledger, log)]
