import logging

from cacheledger.outages import OutageLog


def test_an_outage_is_logged_once_for_each_cause_and_once_when_it_ends(caplog):
    caplog.set_level(logging.INFO)
    outage = OutageLog(logging.getLogger("work"), "not working", "working again")
    outage.succeeded()
    for cause in ("down", "down", "full"):
        outage.failed(OSError(cause))
    assert outage.cause == "full"
    outage.succeeded()
    outage.succeeded()
    outage.failed("full")
    assert caplog.messages == ["not working: down", "not working: full", "working again", "not working: full"]
