"""Three brokers, and a leader that is killed under load."""

from contextlib import closing

from kafka import KafkaAdminClient, TopicPartition
from kafka.admin import ConfigResource

from cacheledger.home import Home
from cacheledger.transport.controls.receiver import ControlsReceiver
from cacheledger.transport.kafka import KafkaUrl, connect, ensure_topic
from tests.faults import scale
from tests.faults.audit import audit
from tests.faults.fleet import ENGINES, running
from tests.support.controls import add_control


def describe(url, topic):
    with closing(connect(KafkaAdminClient, KafkaUrl.parse(url))) as admin:
        return admin.describe_topics([topic])[0]["partitions"]


def lead_both_topics(url, leader):
    """Makes one broker the leader of every partition, so that its death interrupts events and controls."""
    order = [leader, *({1, 2, 3} - {leader})]
    partitions = [TopicPartition("events", each["partition_index"]) for each in describe(url, "events")]
    with closing(connect(KafkaAdminClient, KafkaUrl.parse(url))) as admin:
        admin.alter_partition_reassignments(dict.fromkeys(partitions, order))
        admin.elect_leaders(0, {"events": [each.partition for each in partitions]})


def test_each_event_counts_once_and_controls_still_arrive(three_brokers, postgres_url, tmp_path):
    servers = ",".join(each.bootstrap for each in three_brokers.values())
    url = f"kafka://{servers}/events?partitions=2&replication=3"
    ensure_topic(url)
    with closing(connect(KafkaAdminClient, KafkaUrl.parse(url))) as admin:
        settings = admin.describe_configs([ConfigResource("topic", "events")])["topic"]["events"]
    assert settings["min.insync.replicas"]["value"] == "2"

    with running(tmp_path, Home(tmp_path / "home", postgres_url, url)) as fleet:
        receiver = ControlsReceiver(fleet.home, fleet.home.engine_keys(ENGINES[0]))

        def deliver_a_switch(entity):
            """It is only recorded, so a consumer has to publish it."""
            switch = add_control(fleet.ledger, "switch_off", entity=entity)
            fleet.wait(lambda: (held := receiver.state().controls) and held.version > switch, "the switch")
            assert receiver.state().controls.switches[-1].target.entity == entity

        def leaders():
            return {
                each["leader_id"] for name in ("events", "events.controls") for each in describe(url, name)
            }

        def in_sync():
            return all(len(each["isr_nodes"]) == 3 for each in describe(url, "events"))

        fleet.consumer()
        for name in ENGINES[:2]:
            fleet.engine(name).load()
        receiver.start()
        try:
            deliver_a_switch("before")
            for number in range(3 if scale.ALL else 1):
                if number:
                    for each in three_brokers.values():
                        each.start()
                fleet.wait(in_sync, "three copies")
                leader = describe(url, "events.controls")[0]["leader_id"]
                lead_both_topics(url, leader)
                fleet.wait(lambda leader=leader: leaders() == {leader}, "one leader")
                fleet.wait_for_progress()
                three_brokers[leader].kill()
                deliver_a_switch(f"during-{number}")
                fleet.wait_for_all_sent()
                fleet.wait_for_progress()
                assert leader not in leaders()
        finally:
            receiver.stop()
        audit(fleet)
