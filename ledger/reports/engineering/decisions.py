"""What an enforcing engine decided for one request, and how its reuse key differs from the one before."""

import json
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

import msgspec

from cacheledger.core.enforcement.explanation import (
    explain_decision,
    explain_grace_period,
    explain_missing_ids,
)
from cacheledger.core.events import KeyFork, SegmentRestriction
from cacheledger.core.times import HOUR_MS
from ledger.analytics.reader import LedgerReader
from ledger.reports import columns
from ledger.reports.model import Column, Table

NEAR_ADMISSION = f"at_ms BETWEEN $admitted - {HOUR_MS} AND $admitted + {HOUR_MS}"
"""Where to look for the decision on a request that was admitted at `$admitted`."""

_RECENT_MS = 600_000
_KEY_COLUMNS = "request, boot, model, reuse_key"

_STEPS = (
    Column("segment", "From segment", "id", "One past the prompt's last is the output."),
    Column("kept", "Kept", "flag", "Whether these segments could be reused and stored."),
    Column("explanation", "Explanation"),
    Column("cause", "Cause", detail=True),
    Column("expires_ms", "Expires", "time", "When these segments stop being reusable.", detail=True),
)
_MISSING_IDS = (
    Column("segment", "From segment", "id"),
    Column("missing", "Missing", "text", "The ids that the declared scope needs.", detail=True),
    Column("scope", "Scope used", "text", detail=True),
    Column("explanation", "Explanation"),
)
_CHANGES = (
    Column(
        "part",
        "Part",
        "text",
        "The part of the reuse key that changed, such as the model or the tool schemas.",
    ),
    Column("before", "Before", "id"),
    Column("after", "Now", "id"),
    Column("against", "Against", "text", "The previous request of the conversation, or else on the engine."),
    columns.REQUEST,
)


def find_decision(reader: LedgerReader, hit: Mapping[str, Any]) -> dict[str, Any] | None:
    with reader.scan_between(hit["at_ms"] - HOUR_MS, hit["at_ms"] + HOUR_MS):
        found = reader.rows(
            f"FROM decisions WHERE request = $request AND {NEAR_ADMISSION} LIMIT 1",
            request=hit["request"],
            admitted=hit["at_ms"],
        )
    return found[0] if found else None


def decision_table(decision: Mapping[str, Any] | None, segments: Sequence[Mapping[str, Any]]) -> Table:
    rows = []
    if decision:
        steps = explain_decision(
            decision["outcome"] == "refused",
            msgspec.json.decode(decision["forks"] or "[]", type=list[KeyFork]),
            msgspec.json.decode(decision["restrictions"] or "[]", type=list[SegmentRestriction]),
            {row["segment"]: row["scope"] for row in segments},
        )
        rows = [step._asdict() for step in steps]
        if rows and decision["unconfirmed_since_ms"]:
            rows[0]["explanation"] += f" {explain_grace_period(decision['unconfirmed_since_ms'])}"
    return Table(
        "decision", "Decision", _STEPS, rows, "No decision is recorded, as when the engine only observes."
    )


def missing_ids_table(segments: Sequence[Mapping[str, Any]]) -> Table:
    """Lists where the nearest id took the place of a missing one, in either mode."""
    rows = []
    for (missing, scope), run in groupby(segments, lambda row: (row["missing_ids"], row["scope"])):
        if missing:
            rows.append(
                {"segment": next(run)["segment"], "missing": ", ".join(missing), "scope": scope}
                | {"explanation": explain_missing_ids(missing, scope)}
            )
    return Table("missing_ids", "Missing ids", _MISSING_IDS, rows, "No missing id was replaced by another.")


def reuse_key_changes_table(reader: LedgerReader, hit: Mapping[str, Any]) -> Table:
    rows = []
    if previous := _previous_request(reader, hit):
        against, earlier = previous
        starts = reader.rows(
            "SELECT boot, contract -> 'reuse_key' AS parts FROM starts WHERE boot IN ($one, $other)",
            one=earlier["boot"],
            other=hit["boot"],
        )
        before, after = _reuse_key(starts, earlier), _reuse_key(starts, hit)
        rows = [
            {"part": part, "before": before.get(part), "after": after.get(part)}
            | {"against": against, "request": earlier["request"]}
            for part in sorted(before.keys() | after.keys())
            if before.get(part) != after.get(part)
        ]
    empty = "The reuse key did not change." if previous else "There is no earlier request to compare with."
    return Table("reuse_key_changes", "Reuse key changes", _CHANGES, rows, empty)


def _previous_request(reader: LedgerReader, hit: Mapping[str, Any]) -> tuple[str, dict[str, Any]] | None:
    """Finds the conversation's previous request, or else the same application's on the same engine."""
    if hit["status"] == "refused":
        return None
    earlier = """at_ms <= $at_ms AND (at_ms < $at_ms OR request < $request)
        AND entity IS NOT DISTINCT FROM $entity::VARCHAR"""
    newest = "ORDER BY at_ms DESC, request DESC LIMIT 1"
    searches = {
        "conversation": "request, at_ms FROM private WHERE conversation = $conversation",
        "engine": f"""{_KEY_COLUMNS} FROM hits WHERE engine = $engine
            AND project IS NOT DISTINCT FROM $project::VARCHAR
            AND agent IS NOT DISTINCT FROM $agent::VARCHAR""",
    }
    for against, source in searches.items():
        # On an engine it is nearly always recent, and a time limit avoids reading older files.
        bounds = (hit["at_ms"] - _RECENT_MS, 0) if against == "engine" else (0,)
        for since in bounds if hit[against] else ():
            with reader.scan_between(since, hit["at_ms"]):
                found = reader.rows(f"SELECT {source} AND at_ms >= {since} AND {earlier} {newest}", **hit)
            if found and against == "conversation":
                with reader.scan_between(found[0]["at_ms"], found[0]["at_ms"]):
                    this = "request = $request AND at_ms = $at_ms LIMIT 1"
                    found = reader.rows(f"SELECT {_KEY_COLUMNS} FROM hits WHERE {this}", **found[0])
            if found:
                return against, found[0]
    return None


def _reuse_key(starts: Sequence[Mapping[str, Any]], hit: Mapping[str, Any]) -> dict[str, str]:
    parts = {"model": hit["model"]}
    for text in (*(row["parts"] for row in starts if row["boot"] == hit["boot"]), hit["reuse_key"]):
        parts |= json.loads(text or "null") or {}
    return parts
