"""Names the engines and the times in a gap's explanation, for a reader who knows no ids."""

from collections import Counter
from zoneinfo import ZoneInfo

from cacheledger.core.times import to_datetime
from ledger.analytics.ledger_state import LedgerState


class GapWording:
    def __init__(self, state: LedgerState, zone: ZoneInfo) -> None:
        self._zone = zone
        self._names: dict[str, str] = {}
        servers = {(boot.engine, boot.replica) for boot in state.boots}
        for policy in (version.policy for version in state.policies.versions):
            self._names |= {key: each.name or key for key, each in policy.engines.items()}
            self._names |= {key: each.name or key for key, each in policy.providers.items()}
            servers |= {(key, n) for key, each in policy.engines.items() for n in range(each.replicas)}
        self._server_counts = Counter(engine for engine, _ in servers)

    def engine(self, engine: str, replica: int | None = None) -> str:
        """The engine's display name, with the server's number only if it has several."""
        name = self._names.get(engine, engine)
        is_one_of_several = replica is not None and self._server_counts[engine] > 1
        return f"{name} (server {replica})" if is_one_of_several else name

    def moment(self, at: int) -> str:
        return f"{self._day_and_time(at)} ({self._zone.key})"

    def span(self, since: int | None, until: int) -> str:
        """A phrase such as "between 14:05 and 14:20 on 2 April 2026 (UTC)"."""
        if since is None:
            return f"before {self.moment(until)}"
        if self._day_and_time(since) == self._day_and_time(until):
            return f"at {self.moment(until)}"
        first, last = to_datetime(since, self._zone), to_datetime(until, self._zone)
        start = f"{first:%H:%M}" if first.date() == last.date() else self._day_and_time(since)
        return f"between {start} and {self.moment(until)}"

    def _day_and_time(self, at: int) -> str:
        return f"{to_datetime(at, self._zone):%H:%M on %-d %B %Y}"


def plain_reason(reason: str) -> str:
    """An engine's reason for losing events."""
    return reason.replace("spool", "disk buffer")


def pluralize(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"
