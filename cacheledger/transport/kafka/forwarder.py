"""Ships a spool folder to Kafka from a background thread."""

import logging
import threading
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from kafka import KafkaProducer

from cacheledger.clock import SYSTEM_CLOCK, Clock
from cacheledger.outages import OutageLog
from cacheledger.transport.kafka import internals
from cacheledger.transport.kafka.clients import client_settings, connect, ensure_topic
from cacheledger.transport.kafka.messages import to_message
from cacheledger.transport.kafka.url import KafkaUrl
from cacheledger.transport.record import Delivery
from cacheledger.transport.spool import SpoolBusy, SpoolSource, layout
from cacheledger.transport.spool.source import BOOKMARK_FILE, SOURCE_PREFIX

logger = logging.getLogger(__name__)

RETRY_S = 0.5
# Kept short: a record's send time is stamped once, so a long wait in the producer looks like clock skew.
DELIVERY_TIMEOUT_MS = 15_000


class Forwarder:
    """Sends every record at least once, and deletes only what Kafka has acknowledged.

    Several may run on one folder: one forwards, and another takes over when it stops or dies. Raises BadInput
    for a bad URL.
    """

    def __init__(self, folder: Path, url: str | KafkaUrl, *, clock: Clock = SYSTEM_CLOCK) -> None:
        self._clock = clock
        self._folder = folder
        self._url = KafkaUrl.parse(url)
        client_settings(self._url)  # Raises for an unusable certificate now, not later on the thread.
        self._outage = OutageLog(
            logger,
            f"events wait in {folder}, unsent to {self._url}",
            f"events are reaching {self._url} again",
        )
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="cacheledger-forwarder", daemon=True)

    @property
    def problem(self) -> str | None:
        """Why nothing is being sent, or None."""
        return self._outage.cause

    def start(self) -> None:
        """Returns at once, whether or not Kafka is up."""
        self._thread.start()

    def stop(self, drain_s: float = 5.0) -> bool:
        """Waits up to `drain_s` for everything to be sent, and returns whether it was. The rest stays on
        disk.
        """
        deadline = self._clock.monotonic() + drain_s
        while (
            (waiting := self.waiting_bytes())
            and self._thread.is_alive()
            and self._clock.monotonic() < deadline
        ):
            self._clock.sleep(0.02)
        self._stopping.set()
        if self._thread.is_alive():
            self._thread.join(1.0)
        return not waiting

    def waiting_bytes(self) -> int:
        """Returns the size of the records in the folder that Kafka has not acknowledged."""
        return sum(
            layout.unread_bytes(files, layout.resume_position(files, _read_bookmark(stream)))
            for stream in layout.list_streams(self._folder)
            if (files := layout.list_files(stream))
        )

    def _run(self) -> None:
        while not self._stopping.is_set():
            try:
                with closing(SpoolSource(self._folder, self._claim, clock=self._clock)) as spool:
                    self._forward(spool)
            except SpoolBusy:
                self._outage.cause = None  # Another forwarder has the folder, and reports on it.
            except Exception as error:  # the records are still on disk, so any failure means "try again"
                self._outage.failed(f"{type(error).__name__}: {error}")
            self._clock.wait(self._stopping, RETRY_S)

    def _forward(self, spool: SpoolSource) -> None:
        ensure_topic(self._url)
        producer = connect(
            KafkaProducer,
            self._url,
            acks="all",
            linger_ms=2,
            batch_size=256 * 1024,
            delivery_timeout_ms=DELIVERY_TIMEOUT_MS,
            max_block_ms=5000,
            allow_auto_create_topics=False,
            metrics_enabled=False,
        )
        try:
            while not self._stopping.is_set():
                if deliveries := spool.poll(0.1):
                    if not self._send(producer, deliveries):
                        return
                    self._save_bookmarks(deliveries)
                    spool.done(deliveries)
                self._outage.succeeded()
        finally:
            internals.close_without_flush(producer)

    def _send(self, producer: Any, deliveries: Sequence[Delivery]) -> bool:
        """Returns True once Kafka has them all, or False if it was stopped first. Raises if a send fails."""
        futures = [producer.send(self._url.topic, **to_message(each, self._clock)) for each in deliveries]
        deadline = self._clock.monotonic() + DELIVERY_TIMEOUT_MS / 1000
        for future in futures:
            while not future.is_done and self._clock.monotonic() < deadline:
                if self._clock.wait(self._stopping, 0.005):
                    return False
            future.get(timeout=0)
        return True

    def _claim(self, source: str, log: str) -> int | None:
        return _read_bookmark(self._folder / source.removeprefix(SOURCE_PREFIX))

    def _save_bookmarks(self, deliveries: Sequence[Delivery]) -> None:
        for source, position in {each.source: each.position for each in deliveries}.items():
            with suppress(OSError):  # a lost bookmark only means repeats, which the ledger ignores
                (self._folder / source.removeprefix(SOURCE_PREFIX) / BOOKMARK_FILE).write_text(str(position))


def _read_bookmark(stream: Path) -> int | None:
    try:
        return int((stream / BOOKMARK_FILE).read_bytes())
    except (OSError, ValueError):
        return None
