"""The main conclusion of an engineering report, which its page shows above the tables."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from ledger.reports.display_names import DisplayNames
from ledger.reports.engineering.miss_causes import UNAVOIDABLE_CAUSES
from ledger.reports.model import Report


def largest_avoidable_cause(misses: Report) -> Mapping[str, Any] | None:
    """The row of the cause with the most uncached tokens, among those that an operator can avoid."""
    causes = misses.table("causes").rows
    return next((row for row in causes if row["cause"] not in UNAVOIDABLE_CAUSES), None)


def worst_project(misses: Report) -> Mapping[str, Any] | None:
    """The row of the named project with the lowest hit rate, if there are several to compare."""
    named = [row for row in misses.table("projects").rows if row["project"] and row["hit_rate"] is not None]
    return named[0] if len(named) > 1 else None


def detected_violations(lineage: Report) -> list[Mapping[str, Any]]:
    """A request's findings that violated the policy and were not prevented."""
    findings = lineage.table("findings").rows
    return [row for row in findings if row["certainty"] == "violation" and row["outcome"] == "detected"]


def describe_noisiest_neighbour(neighbours: Report, names: DisplayNames) -> str:
    """Names the entity whose evictions made another entity recompute the most tokens."""
    rows = neighbours.table("evictions").rows
    across = [row for row in rows if row["entity"] and row["displaced_by"] not in (None, row["entity"])]
    if not across:
        return "No entity is known to have evicted another's state."
    worst = max(across, key=lambda row: (row["recomputed_tokens"], row["evicted_tokens"]))
    evictor, owner, engine = (names.words(key, "text", worst) for key in ("displaced_by", "entity", "engine"))
    return (
        f"The noisiest neighbour is {evictor}. On {engine} it evicted {worst['evicted_tokens']:,} tokens of "
        f"{owner}, and {worst['recomputed_tokens']:,} had to be computed again."
    )


def describe_replica_states(engines: Report, names: DisplayNames) -> str:
    rows = engines.table("replicas").rows
    states = Counter(names.words("state", "text", row).lower() for row in rows)
    if not states:
        return "No engine is known."
    if len(states) == 1:
        return f"Every server is {states.popitem()[0]}."
    counts = ", ".join(f"{count:,} {state}" for state, count in states.most_common())
    return f"{len(rows):,} servers: {counts}."


def describe_contract_drift(contracts: Report) -> str:
    """A sentence that follows `describe_replica_states`."""
    rows = contracts.table("replicas").rows
    if routes := sorted({row["route"] for row in rows if row["state"] == "drifted"}):
        return f"The declared contract is not kept on {', '.join(routes)}."
    if all(row["state"] == "not_declared" for row in rows):
        return "The policy declares no contract for them, so drift cannot be seen."
    return "None is known to have drifted from its contract."
