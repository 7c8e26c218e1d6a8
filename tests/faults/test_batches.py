"""Batches that come twice, out of order, on any partition, or never."""

from contextlib import closing

from kafka import KafkaProducer

from cacheledger.transport.kafka import connect
from cacheledger.transport.kafka.messages import to_message
from cacheledger.transport.spool import SpoolSource
from tests.faults import scale
from tests.faults.audit import audit
from tests.faults.fleet import ENGINES


def test_batches_are_duplicated_reordered_and_dropped(served):
    fleet, draw = served, served.random
    fleet.consumer(), fleet.consumer()
    engines = [fleet.engine(name, forwards=False) for name in ENGINES]
    for engine in engines:
        engine.load()
    batches = 300 if scale.ALL else 20
    fleet.wait(lambda: all(len(each.journal) > batches for each in engines), "the batches")

    mangled = []
    for engine in engines:
        engine.stop()
        with closing(SpoolSource(engine.spool, lambda *_: None)) as spool:
            deliveries = [each for some in iter(lambda: spool.poll(0), []) for each in some]
        copies = [draw.choice((0, 1, 1, 1, 2, 3)) for _ in deliveries]
        copies[0], copies[1], copies[-1] = engine is not engines[0], 2, 1  # one boot loses its start
        for batch, delivery, times in zip(engine.journal, deliveries, copies, strict=True):
            mangled += [delivery] * times
            if not times:
                fleet.lost.add(batch)
    draw.shuffle(mangled)
    with closing(connect(KafkaProducer, fleet.url, acks="all")) as producer:
        for each in mangled:
            partition = draw.randrange(fleet.url.partitions)
            producer.send(fleet.url.topic, partition=partition, **to_message(each)).get(120)

    assert audit(fleet, gap_kinds={"gap"})["missing_events"] == sum(each.events for each in fleet.lost)
