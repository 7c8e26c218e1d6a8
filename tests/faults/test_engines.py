"""Engines that are killed, and engines whose clocks are wrong."""

from cacheledger.core.events import Acknowledgement
from tests.faults import scale
from tests.faults.audit import audit
from tests.faults.fleet import ENGINES
from tests.support import command
from tests.support.events import T0, send, start

DAY_MS = 86_400_000


def test_what_a_killed_engine_had_spooled_arrives_and_its_tail_is_unknown(either):
    fleet = either
    fleet.consumer()
    killed = set()
    for _ in range(10 if scale.ALL else 2):
        engine = fleet.engine()
        engine.send(fleet.random.randrange(1, 15))
        engine.kill()
        killed.add(engine.boot)
    fleet.engine().send(1)
    assert {gap["boot"] for gap in audit(fleet, gap_kinds={"unknown_tail"})["holes"]} == killed


def test_a_clock_that_is_a_day_out_is_flagged_and_boots_keep_their_true_order(served):
    fleet = served
    fleet.consumer()
    skews = {ENGINES[0]: DAY_MS, ENGINES[1]: -DAY_MS, ENGINES[2]: 0}
    for engine in [fleet.engine(name, skew_ms=skew) for name, skew in skews.items()]:
        engine.send(3)
        engine.stop()
    fleet.wait_for_all_sent()

    def flagged():
        rows = command.answer(fleet.home, "report", "engines")["replicas"]
        return {row["engine"]: round((row["skew_ms"] or 0) / DAY_MS, 2) for row in rows}

    assert flagged() == {ENGINES[0]: 1, ENGINES[1]: -1, ENGINES[2]: 0}
    fleet.engine(ENGINES[0]).send(3)
    fleet.engine(ENGINES[2], skew_ms=-DAY_MS).send(3)
    audit(fleet)
    assert flagged() == {ENGINES[0]: 0, ENGINES[1]: -1, ENGINES[2]: -1}


def test_a_restarted_tracker_is_the_newest_boot_though_it_repeats_an_old_acknowledgement(ledger):
    boots = ["f" * 16, "0" * 16, "a" * 16]
    for number, boot in enumerate(boots, 1):
        send(ledger, [start(T0 + 1000 * number), Acknowledgement(T0, 1)], boot=boot)
    assert [each.boot for each in ledger.boots()] == boots
