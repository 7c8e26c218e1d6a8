"""The recorded traffic that a target matches.

A vault link is no evidence of traffic: a hold or a switch on an unseen id makes one too.
"""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from cacheledger.core.times import END_OF_TIME_MS
from ledger.analytics.reader import LedgerReader
from ledger.services.controls.actions import LoggedTarget

NOTHING_MATCHES = "Nothing matches yet"

_HANDLE_COLUMNS = (
    (("hits", "[person]"), ("segments", "[person, document] || coalesce(subjects, [])")),
    (
        ("stores", "[person, document] || coalesce(subjects, [])"),
        ("reuses", "[person, consumer_person, document] || coalesce(subjects, [])"),
        ("evictions", "[person, document] || coalesce(subjects, [])"),
    ),
)
"""The second group is read only for handles that no request names, as when its hit was lost."""


class MatchedTraffic(NamedTuple):
    requests: int
    tokens: int
    last_seen_ms: int | None
    """None if nothing matches."""


def first_seen(reader: LedgerReader, handles: Collection[str]) -> dict[str, int]:
    """When each handle first appeared in any entity's traffic. One that never did is left out."""
    found: dict[str, int] = {}
    if not handles:
        return found
    with reader.unrestricted() as whole:
        for group in _HANDLE_COLUMNS:
            if wanted := sorted(set(handles) - found.keys()):
                mentions = " UNION ALL ".join(
                    f"SELECT at_ms, unnest({columns}) AS handle FROM {table}" for table, columns in group
                )
                rows = whole.rows(
                    f"""SELECT handle, min(at_ms) AS at_ms FROM ({mentions})
                    WHERE handle IN (SELECT unnest($wanted::VARCHAR[])) GROUP BY handle""",
                    wanted=wanted,
                )
                found |= {row["handle"]: row["at_ms"] for row in rows}
    return found


def matched_traffic(reader: LedgerReader, target: LoggedTarget) -> MatchedTraffic:
    """What the viewer may see of the target's traffic. No conversation id is held to narrow it by."""
    sources = list(_sources(target))
    for group in filter(None, (sources[:2], sources[2:])):
        row = reader.row(
            f"""SELECT count(DISTINCT request) AS requests, coalesce(sum(tokens), 0) AS tokens,
                max(at_ms) AS last_seen_ms FROM ({" UNION ALL ".join(group)})""",
            **_parameters(target),
        )
        if row["requests"]:
            break
    return MatchedTraffic(**row)


class TargetMatcher:
    """Tells whether each of a list's targets matches any traffic, with few queries for all of them."""

    def __init__(self, reader: LedgerReader, targets: Collection[LoggedTarget]) -> None:
        self._reader = reader
        self._first_seen = first_seen(reader, {handle for each in targets for handle in each.holders})
        self._answers: dict[tuple[LoggedTarget, int], bool] = {}

    def matches(self, target: LoggedTarget, until_ms: int = END_OF_TIME_MS) -> bool:
        if target == LoggedTarget():
            return True
        if target.holders:
            if all(self._first_seen.get(each, END_OF_TIME_MS) >= until_ms for each in target.holders):
                return False
            narrowed = target.engine or target.model or target.project or target.type
            if not narrowed and not (target.people and target.documents):
                return True
        if (target, until_ms) not in self._answers:
            self._answers[target, until_ms] = any(
                self._reader.rows(f"{sql} AND at_ms < $until LIMIT 1", until=until_ms, **_parameters(target))
                for sql in _sources(target)
            )
        return self._answers[target, until_ms]


def _parameters(target: LoggedTarget) -> dict[str, object]:
    named = {name: getattr(target, name) for name in ("engine", "model", "entity", "project", "type")}
    return named | {"people": list(target.people), "documents": list(target.documents)}


def _sources(target: LoggedTarget) -> Iterator[str]:
    """Queries of `request`, `tokens` and `at_ms`: requests and their segments, then the cache's events."""

    def where(**conditions: str) -> str:
        return " AND ".join(["true", *(sql for name, sql in conditions.items() if getattr(target, name))])

    request = {"engine": "engine = $engine", "model": "model = $model", "project": "project = $project"}
    user = "list_contains($people::VARCHAR[], person)"
    labels = {
        "engine": "engine = $engine",
        "type": "type = $type",
        "people": f"({user} OR list_has_any($people::VARCHAR[], subjects))",
        "documents": "list_contains($documents::VARCHAR[], document)",
    }
    # The output is no segment of the prompt, so the request itself stands for it.
    sent = where(
        **request, entity="entity = $entity", people=user, type="$type = 'output'", documents="false"
    )
    yield f"SELECT request, output_tokens AS tokens, at_ms FROM hits WHERE {sent}"
    segments = where(**labels, entity="$entity IN (entity, owner)")
    if target.model or target.project:
        segments += f" AND request IN (SELECT request FROM hits WHERE {where(**request)})"
    yield f"SELECT request, tokens, at_ms FROM segments WHERE {segments}"
    if not (target.model or target.project):
        stored = where(**labels, entity="$entity IN (owner, writer_entity)")
        yield f"SELECT writer AS request, tokens, at_ms FROM stores WHERE {stored}"
        reused = where(**labels, entity="$entity IN (owner, consumer)")
        yield f"SELECT request, tokens, at_ms FROM reuses WHERE {reused}"
