import os
import signal
import subprocess
import sys

from cacheledger.core.events import Hit
from cacheledger.home import Home
from cacheledger.transport.kafka import Forwarder
from ledger.ledger import Ledger
from tests.support.command import answer, run
from tests.support.events import entries, hit, record, spool
from tests.support.monitoring import get, scrape
from tests.support.servers import free_ports, wait_until


def test_consume_once_folds_the_spool_and_ends(ledger, home):
    spool(home, [record(home, [hit("r1"), hit("r2")])])
    assert "Folded 2 events" in run(home, "consume", "--once").stdout
    before = answer(home, "report", "summary")
    run(home, "rebuild")
    after = answer(home, "report", "summary")
    assert before["requests"] == after["requests"] == 2


def test_the_service_waits_out_a_database_outage_and_stops_cleanly(tmp_path, kafka, postgres, postgres_url):
    home = Home(tmp_path / "home", postgres_url, kafka.topic_url(partitions=2))

    def ship(number):
        spool(home, [record(home, [hit(f"r{number}")], number)])
        forwarder = Forwarder(home.spool, home.kafka_url)
        forwarder.start()
        assert forwarder.stop(30)

    def requests():
        with Ledger(home) as ledger:
            found = [each for log in ledger.sizes() if log != "admin" for each in entries(ledger, log)]
        return sorted(each.event.request for each in found if isinstance(each.event, Hit))

    ship(0)
    urls = {"CACHELEDGER_DATABASE_URL": home.database_url, "CACHELEDGER_KAFKA_URL": home.kafka_url}
    (port,) = free_ports(1)
    command = [sys.executable, "-m", "cacheledger", "consume", "--home", home.folder, "--listen", str(port)]
    with subprocess.Popen(command, env=os.environ | urls, stdout=subprocess.PIPE, text=True) as consumer:
        try:
            wait_until(lambda: requests() == ["r0"], "the first event", 60)
            postgres.stop()
            try:
                ship(1)
                wait_until(lambda: "database" in get(port, "/readyz")[1], "word of the outage")
                assert [get(port, path)[0] for path in ("/healthz", "/readyz")] == [200, 503]
            finally:
                postgres.start()
            wait_until(lambda: requests() == ["r0", "r1"], "the second event", 60)
            well = {"consumer_ready": 1, "consumer_lag_records 0": 0, "consumer_lag_records 1": 0}
            wait_until(lambda: scrape(port).items() >= well.items(), "no lag")
        finally:
            consumer.send_signal(signal.SIGTERM)
        assert "Folded 2 events" in consumer.communicate(timeout=30)[0]
    assert consumer.returncode == 0
    assert [each["signed"] for each in answer(home, "verify")["logs"] if each["log"] != "admin"] == [2]
