"""Ships a spool folder to Kafka from a background thread."""

import logging
import threading
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from kafka import KafkaProducer

from cacheledger.transport.kafka import internals
from cacheledger.transport.kafka.clients import client_settings, connect, ensure_topic
from cacheledger.transport.kafka.messages import to_message
from cacheledger.transport.kafka.url import KafkaUrl
from cacheledger.transport.record import Delivery
from cacheledger.transport.spool import SpoolBusy, SpoolSource, layout
from cacheledger.transport.spool.source import BOOKMARK_FILE, SOURCE_PREFIX

logger = logging.getLogger(__name__)

RETRY_S = 0.5
# Kept short because a record's send time is stamped once: waiting in the producer reads as clock skew.
DELIVERY_TIMEOUT_MS = 15_000


class Forwarder:
    """Sends every record at least once, and deletes only what Kafka has acknowledged.

    Any number may run on one folder: one forwards, and another takes over when it stops or dies.
    `problem` says why nothing is being sent, and is None otherwise. Raises BadInput for a bad URL.
    """

    def __init__(self, folder: Path, url: str | KafkaUrl) -> None:
        self.problem: str | None = None
        self._folder = folder
        self._url = KafkaUrl.parse(url)
        client_settings(self._url)  # an unusable certificate is the caller's to hear of, now
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="cacheledger-forwarder", daemon=True)

    def start(self) -> None:
        """Returns at once, whether or not Kafka is up."""
        self._thread.start()

    def stop(self, drain_s: float = 5.0) -> bool:
        """Wait up to `drain_s` for the folder to be sent, and say whether it was. The rest stays on disk."""
        deadline = time.monotonic() + drain_s
        while (waiting := self.waiting_bytes()) and self._thread.is_alive() and time.monotonic() < deadline:
            time.sleep(0.02)
        self._stopping.set()
        if self._thread.is_alive():
            self._thread.join(1.0)
        return not waiting

    def waiting_bytes(self) -> int:
        """What the folder holds that Kafka has not acknowledged."""
        return sum(
            layout.unread_bytes(held, layout.resume_position(held, _read_bookmark(stream)))
            for stream in layout.list_streams(self._folder)
            if (held := layout.list_files(stream))
        )

    def _run(self) -> None:
        while not self._stopping.is_set():
            try:
                with closing(SpoolSource(self._folder, self._claim)) as spool:
                    self._forward(spool)
            except SpoolBusy:
                self.problem = None
            except Exception as error:  # the records are still on disk, so any failure means "try again"
                problem = f"{type(error).__name__}: {error}"
                if problem != self.problem:
                    logger.warning("events wait in %s, unsent to %s. %s", self._folder, self._url, problem)
                self.problem = problem
            self._stopping.wait(RETRY_S)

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
                if self.problem:
                    logger.info("events flow to %s again", self._url)
                    self.problem = None
        finally:
            internals.close_without_flush(producer)

    def _send(self, producer: Any, deliveries: Sequence[Delivery]) -> bool:
        """True once Kafka holds them all; False if told to stop first. Raises if one fails."""
        futures = [producer.send(self._url.topic, **to_message(each)) for each in deliveries]
        deadline = time.monotonic() + DELIVERY_TIMEOUT_MS / 1000
        for future in futures:
            while not future.is_done and time.monotonic() < deadline:
                if self._stopping.wait(0.005):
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
