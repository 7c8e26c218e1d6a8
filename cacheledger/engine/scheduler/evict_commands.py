"""Runs a tracker's evict commands in the scheduler, on every rank."""

from typing import Protocol

from cacheledger.core.events import EvictionCause
from cacheledger.engine.messages import EvictAck, EvictCommand, EvictTarget
from cacheledger.engine.scheduler.reporter import ReplicaReporter


class EvictableCache(Protocol):
    """What an adapter provides so that purges and expiry can evict from its engine's cache."""

    def evict(self, target: EvictTarget) -> None:
        """Evicts as much of the target as no running request holds and no other prefix needs."""

    def flush_if_idle(self) -> None:
        """Empties the cache, unless a request is running or waiting."""

    def report_events(self, cause: EvictionCause) -> None:
        """Reports the cache events since the last report, with this cause for any eviction among them."""


def run_evict_command(command: EvictCommand, cache: EvictableCache, reporter: ReplicaReporter | None) -> None:
    """Evicts the targets and acknowledges the command. Only the rank that reports has a `reporter`."""
    cache.report_events("pressure")  # Earlier evictions are not this command's.
    if command.flush:
        cache.flush_if_idle()
    for target in command.targets:
        cache.evict(target)
        cache.report_events(target.cause)
    cache.report_events("pressure")
    if reporter:
        reporter.send(EvictAck())
