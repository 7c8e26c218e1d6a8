"""Splits each segment of a request's lineage into reused, computed and blocked tokens."""

from collections import Counter

from ledger.reports.model import Report

_BLOCKING_CAUSES = ("out_of_scope", "kill_switch")


def segment_token_split(lineage: Report) -> dict[int, dict[str, int]]:
    """Each segment's tokens by outcome. They add up to its length, and none is zero."""
    blocked_segments = [step["segment"] for step in lineage.table("decision").rows if not step["kept"]]
    withheld: Counter[int] = Counter()
    for miss in lineage.table("misses").rows:
        withheld[miss["segment"]] += miss["tokens"] if miss["cause"] in _BLOCKING_CAUSES else 0
    found = {}
    for row in lineage.table("segments").rows:
        segment, computed = row["segment"], row["computed"]
        if row["reused"] is None:
            split = {"unknown": row["tokens"]}
        else:
            blocked = (
                computed
                if blocked_segments and segment >= min(blocked_segments)
                else min(computed, withheld[segment])
            )
            split = {"reused": row["reused"], "blocked": blocked, "computed": computed - blocked}
        found[segment] = {outcome: tokens for outcome, tokens in split.items() if tokens > 0}
    return found
