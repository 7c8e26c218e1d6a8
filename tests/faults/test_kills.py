"""kill -9 of consumers under load: 100 on each transport in the full run."""

import time
from collections import Counter

from tests.faults import scale
from tests.faults.audit import audit
from tests.faults.fleet import ENGINES
from tests.faults.moments import expel_members, freeze_in_a_write, group, is_rebalancing


def shuffled(fleet, moments):
    plan = [*moments] * (100 // len(moments)) if scale.ALL else sorted(set(moments))
    fleet.random.shuffle(plan)
    print("kills:", dict(Counter(plan)))
    return plan


def test_killing_consumers_of_kafka_during_rebalances_too(served, admin):
    fleet = served
    for name in ENGINES[:3]:
        fleet.engine(name).load()
    alive = [fleet.consumer()]
    plan = shuffled(fleet, ("rebalancing", "rebalancing", "running", "writing", "writing"))
    for number, moment in enumerate(plan):
        if number == len(plan) // 2:
            admin.create_partitions({fleet.url.topic: 7})
        fleet.wait_for_progress()
        alive.append(fleet.consumer())
        if moment == "rebalancing":
            # A rebalance can pass between two looks, and then another is provoked.
            while not fleet.wait(lambda: len(group(fleet, admin)["members"]) > 1, "the newcomer") or (
                not is_rebalancing(fleet, admin)
            ):
                expel_members(fleet, admin)
        elif moment == "running":
            time.sleep(fleet.random.uniform(0, 2))
        victim = freeze_in_a_write(fleet, alive) if moment == "writing" else fleet.random.choice(alive)
        victim.kill()
        alive.remove(victim)
        if number % 10 != 9:
            expel_members(fleet, admin)
    audit(fleet)


def test_killing_the_consumer_of_the_spool(embedded):
    fleet = embedded
    for name in ENGINES[:2]:
        fleet.engine(name).load()
    for moment in shuffled(fleet, ("starting", "running", "running", "writing", "writing")):
        consumer = fleet.consumer()
        if moment != "starting":
            fleet.wait_for_progress()
        time.sleep(fleet.random.uniform(0, 0.6))
        if moment == "writing":
            freeze_in_a_write(fleet, [consumer])
        consumer.kill()
    audit(fleet)
