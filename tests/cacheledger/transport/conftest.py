import time
from contextlib import ExitStack, closing

import pytest

from cacheledger.clock import Clock
from cacheledger.transport.kafka import Forwarder, KafkaSource
from cacheledger.transport.spool import SpoolSource, SpoolWriter
from tests.support.clock import FakeClock


class ShiftedClock(Clock):
    """Real time, which a real broker needs, plus an offset that lets a test skip a timeout."""

    offset_s = 0

    def now_ms(self):
        return super().now_ms() + self.offset_s * 1000

    def monotonic(self):
        return super().monotonic() + self.offset_s


class Pipe:
    """A spool folder, Kafka behind it if there is a URL, and a dict in place of the ledger's positions."""

    def __init__(self, folder, url, stack):
        self.folder, self.url, self._stack = folder, url, stack
        self.clock = ShiftedClock() if url else FakeClock()
        self.positions, self.claims, self.database_is_up = {}, [], True

    def claim(self, source, log):
        if not self.database_is_up:
            raise ConnectionError("the database is down")
        self.claims.append((source, log))
        return self.positions.get(source)

    def writer(self, stream="boot", **options):
        return self._stack.enter_context(
            closing(SpoolWriter(self.folder, stream, clock=self.clock, **options))
        )

    def forwarder(self):
        forwarder = Forwarder(self.folder, self.url, clock=self.clock)
        forwarder.start()
        self._stack.callback(forwarder.stop, 0)
        return forwarder

    def source(self):
        source = (
            KafkaSource(self.url, self.claim)
            if self.url
            else SpoolSource(self.folder, self.claim, clock=self.clock)
        )
        return self._stack.enter_context(closing(source))

    def send(self, records, stream="boot"):
        writer = self.writer(stream)
        assert all(writer.append(record) for record in records)
        writer.close()
        if self.url:
            assert self.forwarder().stop(60)

    def commit(self, source, deliveries):
        self.positions.update({each.source: each.position for each in deliveries})
        source.done(deliveries)

    def read(self, source, count, commit=True):
        deliveries, deadline = [], time.monotonic() + 90
        while len(deliveries) < count:
            assert time.monotonic() < deadline, f"only {len(deliveries)} of {count} deliveries came"
            deliveries += (polled := source.poll(0.05))
            if commit:
                self.commit(source, polled)
        return deliveries


@pytest.fixture
def spool(tmp_path):
    with ExitStack() as stack:
        yield Pipe(tmp_path / "spool", None, stack)


@pytest.fixture
def topic(tmp_path, kafka):
    with ExitStack() as stack:
        yield Pipe(tmp_path / "spool", kafka.topic_url(group=tmp_path.name), stack)


@pytest.fixture(params=["spool", pytest.param("topic", marks=pytest.mark.kafka)])
def pipe(request):
    return request.getfixturevalue(request.param)
