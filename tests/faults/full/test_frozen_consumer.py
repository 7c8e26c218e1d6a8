"""A consumer that hangs in the middle of a write, as on a host that has lost its network or its power."""

import signal

from tests.faults.audit import audit
from tests.faults.fleet import ENGINES
from tests.faults.moments import freeze_in_a_write


def test_another_takes_over_and_the_frozen_one_writes_nothing_twice_when_it_resumes(served):
    fleet = served
    for name in ENGINES[:3]:
        fleet.engine(name).load()
    sleeper = fleet.consumer()
    fleet.wait_for_progress()
    freeze_in_a_write(fleet, [sleeper])
    fleet.consumer()
    fleet.wait_for_all_sent()
    sleeper.signal(signal.SIGCONT)
    fleet.wait(lambda: sleeper.count_in_log("trying again"), "the sleeper to find its transaction ended")
    fleet.wait_for_all_sent()
    audit(fleet)
