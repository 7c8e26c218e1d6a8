"""Kafka to a PostgreSQL ledger: beside kafka-python feeding `eventsourcing`, and two consumers beside one.

Each of the three is a consumer group of its own, in processes of its own, with a database of its own.
They take turns over the same records of one topic.
"""

import logging
import multiprocessing
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from itertools import islice
from multiprocessing.connection import Connection
from pathlib import Path

from kafka import KafkaConsumer, KafkaProducer

from benchmarks import peer, servers, workload
from benchmarks.ingest import new_home
from benchmarks.timing import Spent, rate, ratio, spent
from ingest.consuming.consumer import Consumer
from ingest.sending.emitter import BATCH_EVENTS
from ingest.transport.kafka import KafkaSource, KafkaUrl, connect, ensure_topic
from ingest.transport.kafka.messages import to_message
from ingest.transport.record import Claim, Delivery, Record, Source
from ledger.core.batches import Batch, pack
from ledger.core.entries import ADMIN_LOG
from ledger.home import Home
from ledger.ledger import Ledger

PARTITIONS = len(workload.ENGINES)
ROUNDS = 8
BATCHES_PER_PARTITION = 8
EVENTS_PER_ROUND = PARTITIONS * BATCHES_PER_PARTITION * BATCH_EVENTS
PATIENCE_S = 300


def run(scratch: Path) -> None:
    if wanted := servers.missing():
        print(f"skipped: {wanted}")
        return
    with servers.running(scratch) as (kafka, postgres), ExitStack() as stack:
        topic = kafka.topic_url(partitions=PARTITIONS)
        ensure_topic(topic)
        # One folder, so that both ledgers hold the key that authenticates the batches.
        one, two = (
            replace(new_home(scratch / "home", postgres.create_database()), kafka_url=f"{topic}&group={name}")
            for name in ("one", "two")
        )
        groups = {
            "peer": [_start(stack, _peer, f"{topic}&group=peer", postgres.create_database())],
            "one": [_start(stack, _ours, one, PARTITIONS)],
            "two": [_start(stack, _ours, two, PARTITIONS // 2) for _ in range(2)],
        }
        for members in groups.values():
            for member in members:
                _answer(member)
        producer = stack.enter_context(closing(connect(KafkaProducer, KafkaUrl.parse(topic), acks="all")))
        engines = [_engine(one, producer, KafkaUrl.parse(topic).topic, n) for n in range(PARTITIONS)]
        rounds: dict[str, list[Spent]] = {name: [] for name in groups}
        for number in range(ROUNDS):
            for send_batch in engines * BATCHES_PER_PARTITION:
                send_batch()
            for name in sorted(groups, reverse=bool(number % 2)):
                rounds[name].append(_turn(groups[name]))
        count = ROUNDS * EVENTS_PER_ROUND
        for home in (one, two):
            with Ledger(home) as ledger:
                assert sum(size for log, size in ledger.sizes().items() if log != ADMIN_LOG) == count
    print(f"kafka-python and eventsourcing on PostgreSQL: {rate(count, rounds['peer'])}")
    print(f"one consumer: {rate(count, rounds['one'])}")
    print(f"  beside eventsourcing (target: 3x): {ratio(rounds['one'], rounds['peer'])}")
    print(f"two consumers: {rate(count, rounds['two'])}")
    print(f"  beside one: {ratio(rounds['two'], rounds['one'])}")


def _engine(home: Home, producer: KafkaProducer, topic: str, partition: int) -> Callable[[], None]:
    """Each call sends the next batch. The partition is named, so that all get an equal share."""
    name, boot = workload.ENGINES[partition], f"{partition + 1:016x}"
    key, count = home.engine_keys(name).batch, ROUNDS * BATCHES_PER_PARTITION * BATCH_EVENTS
    events, firsts = workload.generate(count, boot, partition), iter(range(0, count, BATCH_EVENTS))

    def send_batch() -> None:
        packed = pack(Batch(name, 0, boot, next(firsts), list(islice(events, BATCH_EVENTS))), key)
        message = to_message(Delivery("", "", 0, Record(name, packed.headers, packed.data)))
        producer.send(topic, partition=partition, **message).get(PATIENCE_S)

    return send_batch


def _start(stack: ExitStack, work: Callable[..., None], *arguments: object) -> Connection:
    """The process answers once it has joined its group, and then after each number of events it is sent."""
    context = multiprocessing.get_context("spawn")
    ours, its = context.Pipe()
    process = context.Process(target=work, args=(its, *arguments))
    process.start()
    its.close()
    stack.callback(process.join)
    stack.callback(process.kill)
    return ours


def _answer(member: Connection) -> Spent:
    if not member.poll(PATIENCE_S):
        raise TimeoutError(f"a consumer gave no answer in {PATIENCE_S} s")
    return member.recv()


def _turn(members: Sequence[Connection]) -> Spent:
    started = time.perf_counter()
    for member in members:
        member.send(EVENTS_PER_ROUND // len(members))
    processor_s = sum(_answer(member).processor_s for member in members)
    return Spent(time.perf_counter() - started, processor_s)


def _ours(orders: Connection, home: Home, partitions: int) -> None:
    claimed: list[str] = []

    def open_source(claim: Claim) -> Source:
        return KafkaSource(home.kafka_url, lambda source, log: claimed.append(source) or claim(source, log))

    def fold(events: int) -> None:
        goal = consumer.counts["events"] + events
        while consumer.counts["events"] < goal:
            consumer.step(0.1)
        consumer.sign()

    with Ledger(home) as ledger, Consumer(ledger, open_source) as consumer:
        logging.disable(logging.WARNING)  # A poll that does not wait warns of a broker not yet reached.
        while len(claimed) != partitions:
            claimed.clear()
            consumer.step()
            time.sleep(0.05)
        logging.disable(logging.NOTSET)
        orders.send(None)
        while True:
            orders.send(spent(partial(fold, orders.recv())))


def _peer(orders: Connection, topic: str, database: str) -> None:
    url, store = KafkaUrl.parse(topic), peer.postgres_store(database)
    consumer = connect(
        KafkaConsumer, url, group_id=url.group, enable_auto_commit=False, auto_offset_reset="earliest"
    )
    consumer.subscribe([url.topic])

    def put(events: int) -> None:
        while events > 0:
            for messages in consumer.poll(100).values():
                events -= sum(peer.put_message(store, message) for message in messages)

    while not consumer.assignment():
        consumer.poll(5000)
    orders.send(None)
    while True:
        orders.send(spent(partial(put, orders.recv())))
