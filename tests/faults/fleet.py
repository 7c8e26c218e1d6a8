"""Engines and consumers as real processes around one ledger, and ways to inject faults into them."""

import math
import multiprocessing
import os
import random
import resource
import signal
import threading
from contextlib import contextmanager, suppress

from ledger.ledger import Ledger
from tests.faults import children, scale
from tests.support import events, servers

ENGINES = ("dubai", "sharjah", "ajman", "fujairah")
TIMEOUT_S = 300

# Each child is forked from one process that has done the imports, which cost more than all else in a start.
_processes = multiprocessing.get_context("forkserver")
_processes.set_forkserver_preload(
    [
        "tests.faults.children",
        "ingest.consumer.service",
        "ledger.services.evidence.deposits",
        "sqlalchemy.dialects.postgresql.psycopg",
        "psycopg",
    ]
)


class ChildProcess:
    def __init__(self, log, target, *arguments):
        self.log = log
        log.touch()
        self.process = _processes.Process(target=children.run, args=(log, target, *arguments))
        self.process.start()
        self.ended = False

    def count_in_log(self, words):
        return self.log.read_text(errors="replace").count(words)

    def signal(self, number):
        os.kill(self.process.pid, number)

    def limit_files(self, size=resource.RLIM_INFINITY):
        """The kernel then refuses each of its writes past that offset in a file."""
        resource.prlimit(self.process.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    def kill(self):
        self.process.kill()
        self.join(-signal.SIGKILL)

    def stop(self):
        self.process.terminate()
        self.join()

    def join(self, status=0):
        self.process.join(TIMEOUT_S)
        assert self.process.exitcode == status, self.log.read_text(errors="replace")[-3000:]
        self.ended = True


class EngineProcess(ChildProcess):
    def __init__(self, log, keys, boot, spool, kafka_url, skew_ms):
        self.boot, self.spool, self.journal = boot, spool, []
        self._pipe, its = _processes.Pipe()
        super().__init__(log, children.engine, its, keys, boot, spool, kafka_url, skew_ms)
        its.close()
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()
        self._allowed = 0
        servers.wait_until(lambda: self.journal, "the engine to start", TIMEOUT_S)

    def send(self, batches):
        """Returns once the spool has taken or refused them. Not for an engine that is under load."""
        self._allowed += batches
        self._pipe.send(self._allowed)
        last = self._allowed - 1
        servers.wait_until(lambda: any(each.number == last for each in self.journal), "batches", TIMEOUT_S)

    def load(self):
        self._pipe.send(math.inf)

    def stop(self):
        self._pipe.send(children.STOP)
        self.join()

    def join(self, status=0):
        super().join(status)
        self._listener.join()

    def _listen(self):
        with suppress(EOFError, ConnectionError):
            while True:
                self.journal.append(self._pipe.recv())


class Fleet:
    """`lost` is where a test puts the acknowledged batches that it has destroyed."""

    def __init__(self, folder, home):
        self.folder, self.home = folder, home
        self.random = random.Random(scale.SEED)
        self.engines, self.consumers, self.lost = [], [], set()
        self.ledger = Ledger(home)
        self.ledger.apply_policy(events.POLICY, "policy", "ana")
        self.ledger.sign()

    def engine(self, name=ENGINES[0], *, spool=None, forwards=True, skew_ms=0):
        kafka_url = self.home.kafka_url if forwards else None
        spool = spool or (self.folder / f"spool-{name}" if self.home.kafka_url else self.home.spool)
        boot, keys = self.random.randbytes(8).hex(), self.home.engine_keys(name)
        self.engines.append(
            EngineProcess(self.folder / f"engine-{boot}.log", keys, boot, spool, kafka_url, skew_ms)
        )
        return self.engines[-1]

    def consumer(self, *arguments):
        """`cacheledger consume`. PostgreSQL knows its connections by its log's stem."""
        name = f"consumer-{len(self.consumers)}"
        ours = {"HOME": self.home.folder, "DATABASE_URL": self.home.database_url}
        ours["KAFKA_URL"] = self.home.kafka_url
        variables = {f"CACHELEDGER_{key}": str(value) for key, value in ours.items() if value}
        variables["PGAPPNAME"] = name
        self.consumers.append(
            ChildProcess(self.folder / f"{name}.log", children.command, variables, ["consume", *arguments])
        )
        return self.consumers[-1]

    def wait(self, condition, what):
        """Fails at once if a process has ended by itself."""

        def met():
            for each in self._running():
                assert each.process.is_alive(), f"{each.log.name}:\n{each.log.read_text()[-3000:]}"
            return condition()

        return servers.wait_until(met, what, TIMEOUT_S)

    def wait_for_progress(self):
        before = self._reached()
        self.wait(lambda: self._reached() != before, "the ledger to grow")

    def wait_for_all_sent(self):
        """Until the ledger has come to the last of what should arrive from each engine so far."""
        ends = {each.boot: each.first + each.events for each in self.delivered()}
        self.wait(lambda: all(self._reached().get(boot, 0) >= ends[boot] for boot in ends), "every batch")

    def delivered(self):
        sent = [each for engine in self.engines for each in list(engine.journal)]
        return [each for each in sent if each.kept and each not in self.lost]

    def finish(self):
        """Stops everything cleanly, and folds whatever is left, repeats too."""
        for engine in self.engines:
            if not engine.ended:
                engine.stop()
        if running := [each for each in self.consumers if not each.ended]:
            self.wait_for_all_sent()
        for consumer in running:
            self.wait(
                lambda consumer=consumer: consumer.count_in_log("consuming into"), "the consumer to start"
            )
            consumer.stop()
        self.consumer("--once").join()

    def close(self):
        for each in self._running():
            each.process.kill()
            each.process.join()
        self.ledger.database.close()

    def _running(self):
        return [each for each in (*self.engines, *self.consumers) if not each.ended]

    def _reached(self):
        return {each.boot: each.next_sequence for each in self.ledger.boots()}


@contextmanager
def running(folder, home):
    fleet = Fleet(folder, home)
    try:
        yield fleet
    finally:
        fleet.close()
