import logging
import threading

from cacheledger.background import run_periodically
from tests.support.clock import FakeClock


def test_a_failure_is_logged_once_while_it_lasts_and_the_work_goes_on(caplog):
    outcomes, done = ["down", "down", None, "down", "full"], threading.Event()

    def step():
        if not outcomes:
            done.set()
        elif problem := outcomes.pop(0):
            raise OSError(problem)

    with run_periodically(step, 0, logging.getLogger("work"), "not working"):
        assert done.wait(60)
    logged = [each.getMessage() for each in caplog.records if each.name == "work"]
    assert logged == ["not working: down", "not working: down", "not working: full"]


def test_steps_are_one_interval_apart_by_the_clock():
    clock, stop, times = FakeClock(), threading.Event(), []

    def step():
        times.append(clock.monotonic())
        if len(times) == 3:
            stop.set()

    with run_periodically(step, 3600, logging.getLogger("work"), "not working", stop=stop, clock=clock):
        assert stop.wait(60)
    assert times == [0, 3600, 7200]


def test_leaving_cuts_the_pause_short_and_waits_for_the_step_under_way():
    stop, began, ended = threading.Event(), threading.Event(), []

    def step():
        began.set()
        ended.append(stop.wait(60))

    with run_periodically(step, 3600, logging.getLogger("work"), "not working", stop=stop):
        assert began.wait(60)
    assert ended == [True]
