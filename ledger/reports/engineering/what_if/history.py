"""What-if on the ledger's own history, compared with what the engines really did."""

from collections.abc import Mapping, Sequence
from typing import Any

from cacheledger.core.scopes import SharingMode
from ledger.analytics.costing.cost import rate_book
from ledger.analytics.coverage import coverage
from ledger.analytics.reader import NO_FILTERS, Filters, LedgerReader
from ledger.reports.engineering.projects import ProjectFilters, narrow_to_project, whole_entity
from ledger.reports.engineering.what_if.observed_cost import observed_cost
from ledger.reports.engineering.what_if.recorded_requests import RecordedRequest, load_newest_requests
from ledger.reports.engineering.what_if.scenarios import run_scenarios, scenario_row, scenario_table
from ledger.reports.engineering.what_if.simulator import HistorySimulator
from ledger.reports.engineering.what_if.span_cache import SimulatedReplica, load_replicas
from ledger.reports.model import Figure, Report

_SHARING_PHRASES = {
    "segment": "sharing by each segment's scope",
    "entity": "sharing within an entity",
    "conversation": "sharing within a conversation",
    "global": "sharing with everyone",
}
_ESTIMATE_NOTES = (
    "These are estimates. Compare the observed row with the scenario that you run today: the gap is the "
    "model's error on this traffic.",
    "Why they may be too low: each cache starts empty at the first of these requests, and a match of only "
    "part of a segment counts only if an engine really reused it. So wider sharing than today's may hit "
    "more, and leak more, than is shown. The same holds for an erased segment, which has no fingerprint. The "
    "model has one cache tier, so 'as deployed' leaves out host memory and storage.",
    "Why they may be too high: the model ignores times to live, flushes, purges, paused reuse, residency, "
    "document versions, callers' own salts and the memory of running requests.",
    "Why they may err either way: the model evicts the least recently used segments one by one, where an "
    "engine drops a whole leaf of its tree or uses another order. Output takes the scope of the prompt's "
    "last segment.",
    "A scenario's storage is what its cache holds, at the device's price, until its replica was last heard "
    "or the period ends. It is too high where times to live, flushes or sliding windows free memory sooner.",
    "Each request stays on the replica that served it, whose cache is empty after a restart. A hit ends on a "
    "page, before the prompt's last token. Costs and out-of-scope tokens follow the rates and policy of each "
    "request's time. Hosted requests, and those with no cached count, are left out.",
)


def what_if(
    reader: LedgerReader,
    filters: Filters = NO_FILTERS,
    sharing: Sequence[SharingMode] = (),
    capacities: Sequence[int] = (),
    requests: int | None = None,
    project: str | None = None,
) -> Report:
    """Simulates that many of the newest requests. The first row is what really happened to them."""
    senders = narrow_to_project(reader, filters, project)
    filters = whole_entity(senders)
    recorded, total = load_newest_requests(reader, senders, requests)
    replicas = load_replicas(reader)
    simulator = HistorySimulator(recorded, replicas, reader.policies, rate_book(reader), filters.period.end)
    capacity_known = any(replicas.get(each.boot, SimulatedReplica()).capacity_tokens for each in recorded)
    scenarios = run_scenarios(simulator, sharing, capacities, deployed=capacity_known)
    prompt = sum(each.prompt_tokens for each in recorded)
    cached = sum(each.cached_tokens for each in recorded)
    out_of_scope = sum(each.out_of_scope_tokens for each in recorded)
    paid = observed_cost(reader, filters, recorded)
    observed = scenario_row("observed", "deployed", prompt, cached, out_of_scope, paid.cost, paid.storage)
    return Report(
        "What if",
        coverage(reader, filters),
        [
            Figure(
                "requests", "Requests", len(recorded), "count", "The requests that each scenario simulates."
            ),
            Figure("prompt_tokens", "Prompt tokens", prompt, "tokens"),
            Figure(
                "observed_hit_rate",
                "Observed hit rate",
                observed["hit_rate"],
                "share",
                "The real hit rate of the same requests.",
            ),
            Figure(
                "requests_left_out",
                "Older requests left out",
                total - len(recorded),
                detail=total == len(recorded),
            ),
            Figure("approximate", "Approximate", True, "flag", detail=True),
        ],
        [scenario_table(scenarios if recorded else {}, [observed] if recorded else [], storage=True)],
        [*paid.notes, *_notes(reader, senders, recorded, total)] if recorded else (),
    )


def compare_sharing(rows: Sequence[Mapping[str, Any]], capacities: Sequence[int] = ()) -> list[str]:
    """The answer for each capacity that was asked for. With none, it is for today's, or else unbounded."""
    conditions = {f"{each:,}": f"With {each:,} tokens of cache on each server" for each in capacities}
    if not conditions and any(
        row["capacity"] == "as deployed" for row in rows if row["sharing"] != "observed"
    ):
        conditions = {"as deployed": "At today's capacity"}
    answers = []
    for capacity, condition in (conditions or {"unbounded": "With no bound on the cache"}).items():
        found = {
            row["sharing"]: row for row in rows if row["capacity"] == capacity and row["hit_rate"] is not None
        }
        if not (mode := next((each for each in _SHARING_PHRASES if each in found), None)):
            continue
        answer = f"{condition}, {_describe_scenario(found[mode])}."
        if mode != "global" and "global" in found:
            answer += f" {_describe_scenario(found['global']).capitalize()}."
        answers.append(answer)
    return answers


def _describe_scenario(row: Mapping[str, Any]) -> str:
    outside = row["out_of_scope_tokens"]
    leak = f", and serve {outside:,} tokens out of scope" if outside or row["sharing"] == "global" else ""
    return f"{_SHARING_PHRASES[row['sharing']]} would hit {row['hit_rate']:.1%}{leak}"


def _notes(
    reader: LedgerReader, filters: Filters, requests: Sequence[RecordedRequest], total: int
) -> list[str]:
    notes = list(_ESTIMATE_NOTES)
    if total > len(requests):
        notes.insert(0, f"These are the newest {len(requests):,} of the period's {total:,} requests.")
    if without_fingerprint := sum(
        any(segment.tokens and not segment.fingerprint for segment in each.segments) for each in requests
    ):
        notes.append(
            f"Requests with a segment that has no fingerprint, as after an erasure: {without_fingerprint:,}."
        )
    if without_conversation := sum(each.identity.conversation is None for each in requests):
        notes.append(
            f"Requests that name no conversation, and so reuse nothing within one: {without_conversation:,}."
        )
    if isinstance(filters, ProjectFilters):
        notes.append("Other projects' requests are left out, so they neither fill the cache nor share it.")
    elif filters.entities or reader.viewer.entities is not None:
        notes.append("Other entities' requests are left out, so they neither fill the cache nor share it.")
    return notes
