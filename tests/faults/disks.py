"""A full disk, by whichever means: `fill` and `free` take the process whose disk it is."""

from tests.faults.audit import audit


def starve_the_engine(fleet, spool, fill, free):
    engine = fleet.engine(spool=spool, forwards=False)  # A forwarder would make room as it sends.
    engine.send(5)
    fill(engine)
    engine.send(15)
    free(engine)
    engine.send(5)
    assert sum(not each.kept for each in engine.journal) >= 10
    engine.stop()
    fleet.engine(spool=spool)
    report = audit(fleet, gap_kinds={"gap", "dropped"})
    assert report["missing_events"] == report["dropped_events"]


def starve_the_consumer(fleet, fill, free):
    """The engine's disk has room, so nothing at all may be lost."""
    consumer, engine = fleet.consumer(), fleet.engine()
    engine.load()
    fleet.wait_for_progress()
    fill(consumer)
    fleet.wait(lambda: consumer.count_in_log("trying again"), "the consumer to find the disk full")
    before = len(engine.journal)
    fleet.wait(lambda: len(engine.journal) > before + 40, "the engine to go on")
    free(consumer)
    audit(fleet)
