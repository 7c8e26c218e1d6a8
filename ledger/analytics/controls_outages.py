"""The requests that enforcing engines decided while the ledger was not confirming their controls."""

from typing import Literal

from msgspec import Struct

from cacheledger.core.times import to_datetime
from ledger.analytics.reader import Filters, LedgerReader

_CONSEQUENCES = {
    "grace": "under the last known controls, so a pause of reuse, purge or revocation may have come late",
    "stale": "with caching off, for lack of up-to-date controls",
}


class ControlsOutage(Struct, frozen=True):
    engine: str
    status: Literal["grace", "stale"]
    requests: int
    since: int
    until: int
    """The first and the last such request. There may have been several outages between them."""


def describe_outages(outages: list[ControlsOutage]) -> list[str]:
    """Returns one sentence for each status, since an outage usually reaches a whole fleet."""
    sentences = []
    for status, consequence in _CONSEQUENCES.items():
        if found := [each for each in outages if each.status == status]:
            since, until = min(each.since for each in found), max(each.until for each in found)
            engines = found[0].engine if len(found) == 1 else f"{len(found)} engines"
            count = sum(each.requests for each in found)
            requests = "1 request" if count == 1 else f"{count:,} requests"
            first, last = (f"{to_datetime(at):%H:%M on %-d %B %Y}" for at in (since, until))
            when = f"Between {first} and {last} (UTC)"
            sentences.append(f"{when}, {engines} decided {requests} {consequence}.")
    return sentences


def controls_outages(reader: LedgerReader, filters: Filters) -> list[ControlsOutage]:
    """Counts only the requests that the viewer may see."""
    found = reader.rows(
        f"""SELECT engine, status, count(*) AS requests, min(at_ms) AS since, max(at_ms) AS until
        FROM outage_decisions WHERE {filters.where()} GROUP BY ALL ORDER BY ALL""",
        filters,
    )
    return [ControlsOutage(**row) for row in found]
