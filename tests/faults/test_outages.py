"""Kafka and PostgreSQL go away under load, and Kafka forgets what was not yet read."""

import pytest
from kafka import TopicPartition
from kafka.admin import ConfigResource, OffsetSpec

from tests.faults import scale
from tests.faults.audit import audit
from tests.faults.fleet import ENGINES


def let_retention_pass(fleet, admin):
    """The broker's own cleaner deletes all that the topic holds."""
    partitions = [TopicPartition(fleet.url.topic, number) for number in range(fleet.url.partitions)]

    def offsets(which):
        found = admin.list_partition_offsets(dict.fromkeys(partitions, which))
        return [found[each].offset for each in partitions]

    def retain(ms):
        admin.alter_configs([ConfigResource("TOPIC", fleet.url.topic, {"retention.ms": str(ms)})])

    fleet.wait(lambda: sum(offsets(OffsetSpec.LATEST)) >= len(sent(fleet)), "Kafka to hold every batch")
    retain(1)
    fleet.wait(lambda: offsets(OffsetSpec.EARLIEST) == offsets(OffsetSpec.LATEST), "retention")
    retain(-1)
    resource = ConfigResource("TOPIC", fleet.url.topic)
    fleet.wait(
        lambda: admin.describe_configs([resource])["topic"][fleet.url.topic]["retention.ms"]["value"] == "-1",
        "retention to end",
    )


def sent(fleet):
    return [each for engine in fleet.engines for each in engine.journal]


def test_retention_passes_the_read_position_and_a_partition_that_was_never_read(served, admin):
    fleet = served
    known = fleet.engine(ENGINES[0])
    consumer = fleet.consumer()
    known.send(5)
    fleet.wait_for_all_sent()
    consumer.stop()
    read = set(sent(fleet))

    known.send(5)
    unheard = fleet.engine(ENGINES[1])
    unheard.send(3)
    unheard.stop()
    let_retention_pass(fleet, admin)
    fleet.lost = set(sent(fleet)) - read
    known.send(5)

    report = audit(fleet, gap_kinds={"gap", "set_aside"})
    # No later event reveals the boot that was lost whole, so its partition must.
    assert report["set_aside_records"] == 2


@pytest.mark.parametrize("how", ["kill", "stop"] if scale.ALL else ["kill"])
def test_kafka_and_then_postgresql_go_down_under_load(served, kafka, postgres, how):
    fleet = served
    consumers = [fleet.consumer() for _ in range(2)]
    engines = [fleet.engine(name) for name in ENGINES[:2]]
    for each in engines:
        each.load()
    fleet.wait_for_all_sent()

    def outage(server, noticed):
        fleet.wait_for_progress()
        getattr(server, how)()
        try:
            fleet.wait(noticed, "the outage to be noticed")
            before = len(sent(fleet))
            fleet.wait(lambda: len(sent(fleet)) > before + 40, "the engines to go on")
        finally:
            server.start()
        fleet.wait_for_all_sent()

    def everyone_waits():
        """In the full run, the outage outlasts the time for which a producer retries by itself."""
        return all(each.count_in_log("waiting for Kafka") for each in consumers) and (
            not scale.ALL or all(each.count_in_log("events wait in") for each in engines)
        )

    fleet.wait(
        lambda: all(each.count_in_log("consuming into") for each in consumers), "the consumers to start"
    )
    outage(kafka, everyone_waits)
    assert not any(each.count_in_log("Connection failed") for each in consumers), "a line for every attempt"
    outage(postgres, lambda: any(each.count_in_log("trying again") for each in consumers))
    audit(fleet)
