"""Disks that refuse writes, and a record that was half written."""

import os

from cacheledger.transport.spool import layout
from cacheledger.transport.spool.frames import HEADER_BYTES
from tests.faults import disks
from tests.faults.audit import audit
from tests.faults.fleet import ChildProcess


def test_an_engine_that_cannot_write_reports_what_it_dropped(embedded):
    disks.starve_the_engine(embedded, None, lambda engine: engine.limit_files(100), ChildProcess.limit_files)


def test_a_consumer_that_cannot_write_waits_and_loses_nothing(embedded):
    # The limit leaves room for its log, and for no commit.
    disks.starve_the_consumer(embedded, lambda consumer: consumer.limit_files(8192), ChildProcess.limit_files)


def test_the_spools_last_record_is_torn(either):
    fleet = either
    for cut in (1, fleet.random.randrange(2, 10 * HEADER_BYTES)):
        engine = fleet.engine(forwards=False)
        engine.send(4)
        engine.kill()
        (stream,) = engine.spool.glob(f"{engine.boot}-*")
        last = [each for each in layout.list_files(stream) if each.size][-1]
        os.truncate(stream / last.name, last.size - cut)
        fleet.lost.add(engine.journal[-1])
    fleet.engine().send(4)
    report = audit(fleet, gap_kinds={"set_aside", "unknown_tail"})
    assert report["set_aside_records"] == 2
    assert "torn record" in report["holes"][0]["explanation"]
