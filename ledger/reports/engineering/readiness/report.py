"""The readiness report, and the report of shared prompts, which is one part of it."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from cacheledger.core.money.rates import RateBook
from cacheledger.core.times import to_datetime
from ledger.analytics.costing.cost import rate_book
from ledger.analytics.coverage import coverage
from ledger.analytics.reader import NO_FILTERS, Filters, LedgerReader
from ledger.reports.engineering.projects import ProjectFilters, narrow_to_project
from ledger.reports.engineering.readiness import columns
from ledger.reports.engineering.readiness.candidates import MIN_TOKENS, find_candidates
from ledger.reports.engineering.readiness.changes import approve_prompt, proposed_changes
from ledger.reports.engineering.readiness.gains import (
    ChangeGain,
    ChangeGains,
    amount_in,
    group_by_project,
    measure_change,
    only_currency,
    price_hits,
)
from ledger.reports.engineering.readiness.prediction import EnforcementModel, PredictedHit
from ledger.reports.engineering.what_if.recorded_requests import load_newest_requests
from ledger.reports.engineering.what_if.span_cache import load_replicas
from ledger.reports.export import format_value
from ledger.reports.model import Column, Figure, Report, Table
from ledger.services.controls.actions import PublicPromptApproved, PublicPromptRemoved

MAX_CANDIDATES = 10
"""Each takes a simulation of its own."""

_NO_REQUESTS = "No engine served a request in observe mode in this period."
_METHOD_NOTES = (
    "These are predictions. Each request is decided as an enforcing engine would decide it under policy "
    "version {version}. It hits what an earlier request in the same scope stored on the same replica.",
    "The prediction cannot see credentials in prompts, attempts to widen a scope, paused reuse or purges.",
    "Evictions are modelled as least recently used, and only for an engine with one cache tier. Enforcement "
    "keeps a copy for each scope, so a cache that is nearly full may lose more than is shown. An engine "
    "staggers expiry by a secret, so the effect of a time to live is right only on average.",
    "Each change is measured alone. Keys for unlabelled requests are measured as one key for all of them, "
    "and user ids as one user for each conversation. Costs exclude storage, and price a refused request as "
    "uncached.",
)
_CANDIDATE_NOTE = (
    f"A shared prompt is {MIN_TOKENS} or more tokens of a system message or tool set that several entities "
    "sent to one replica. The ledger has no text: find it by the example's id in your application's logs. "
    "That several entities send a text does not make it public. Only approving it as a public prompt does."
)


class _SharedPrompts(NamedTuple):
    table: Table
    gains: list[ChangeGains]
    notes: list[str]


def readiness(
    reader: LedgerReader,
    filters: Filters = NO_FILTERS,
    requests: int | None = None,
    project: str | None = None,
    all_engines: bool = False,
) -> Report:
    """Predicts what enforcing the policy now in force would do to that many of the newest requests.

    With `all_engines`, the requests of engines that already enforce are decided again too.
    """
    model, sample_notes = _load_model(
        reader, narrow_to_project(reader, filters, project), requests, all_engines
    )
    book, everything = rate_book(reader), range(len(model.requests))
    prompts = _shared_prompts(model, book)
    gains = [*(measure_change(model, book, each) for each in proposed_changes(model)), *prompts.gains]
    observed = [
        PredictedHit(each.cached_tokens, each.prompt_tokens - each.cached_tokens) for each in model.requests
    ]

    projects: list[dict[str, Any]] = []
    for (entity, project), indexes in group_by_project(model, everything).items():
        own = (each.by_project[entity, project] for each in gains if (entity, project) in each.by_project)
        row = _totals(model, book, observed, indexes)
        best = max(own, key=lambda each: each.rank, default=None)
        projects.append(_gain_row(best, row) | row | {"entity": entity, "project": project})
    projects.sort(
        key=lambda row: (-row["refused"], -row["lost_tokens"], row["entity"] or "", row["project"] or "")
    )
    changes = [
        each.total._asdict() | {"projects": len(each.by_project)}
        for each in sorted(gains, key=lambda each: each.total.rank, reverse=True)
        if each.by_project
    ]

    total = _totals(model, book, observed, everything)
    version = reader.policies.at(reader.now).version
    figures = [_figure(column, total) for column in columns.TOTALS]
    figures.append(Figure("policy", "Policy", version, "id", "The version now in force.", detail=True))
    tables = [
        Table("projects", "By project", columns.PROJECTS, projects, _NO_REQUESTS),
        Table(
            "best_changes",
            "The change that wins most back for each project",
            columns.BEST_CHANGES,
            [row for row in projects if row["change"]],
            "No change that was tried wins anything back." if projects else _NO_REQUESTS,
        ),
        Table("changes", "Each change, over all projects", columns.CHANGES, changes, detail=True),
        prompts.table,
    ]
    notes = [*sample_notes, *(note.format(version=version) for note in _METHOD_NOTES), *prompts.notes]
    if total["unpriced_tokens"]:
        notes.append(f"Costs leave out {total['unpriced_tokens']:,} tokens that no rate covers.")
    elif projects and total["currency"] is None:
        notes.append("A cost that would mix currencies is left blank.")
    warnings = _approval_warnings(reader, model)
    notes = [*warnings, *notes] if projects else []
    covered = coverage(reader, filters)
    return Report("Readiness to enforce", covered, figures, tables, notes, file_warnings=warnings)


def shared_prompts(
    reader: LedgerReader, filters: Filters = NO_FILTERS, requests: int | None = None
) -> Report:
    """Lists the candidates for approval as public prompts among that many of the newest requests."""
    model, sample_notes = _load_model(reader, filters, requests)
    prompts = _shared_prompts(model, rate_book(reader))
    figures = [Figure.of(columns.REQUESTS, {"requests": len(model.requests)})]
    notes = [*_approval_warnings(reader, model), *sample_notes, *prompts.notes]
    return Report("Shared prompts", coverage(reader, filters), figures, [prompts.table], notes)


def summarize_readiness(report: Report) -> str:
    """The report's result in a sentence or two."""
    if not report.value("requests"):
        return _NO_REQUESTS
    refused, requests = report.value("refused"), report.value("requests")
    refusals = f"refuse {refused:,} of {requests:,} requests" if refused else "refuse no request"
    if report.value("hit_rate_after") is None:
        return f"Enforcing the policy would {refusals}."
    before, after = (format_value(report.value(f"hit_rate_{each}"), "share") for each in ("before", "after"))
    change = (
        f"leave the hit rate at {before}"
        if before == after
        else f"take the hit rate from {before} to {after}"
    )
    return f"Enforcing the policy would {change}, and {refusals}."


def _approval_warnings(reader: LedgerReader, model: EnforcementModel) -> list[str]:
    """The ledger has no text, so it cannot tell which earlier requests an approval would have covered."""
    kinds = (PublicPromptApproved, PublicPromptRemoved)
    changed_at = max((each.at for kind in kinds for each in reader.ledger.admin_actions(kind)), default=0)
    if not (earlier := sum(each.at < changed_at for each in model.requests)):
        return []
    since = f"{to_datetime(changed_at + 999):%Y-%m-%dT%H:%M:%S}Z"
    return [
        f"{earlier:,} of these requests came before a public prompt was approved or removed, and are "
        f"predicted without that change. To include it, choose a period from {since}."
    ]


def _load_model(
    reader: LedgerReader, filters: Filters, limit: int | None, all_engines: bool = False
) -> tuple[EnforcementModel, list[str]]:
    """Returns the model, and notes on which requests it holds."""
    requests, total = load_newest_requests(reader, filters, limit, observed_only=not all_engines)
    all_entities = not filters.entities and reader.viewer.entities is None
    notes = []
    if total > len(requests):
        mode = "" if all_engines else " in observe mode"
        notes.append(f"These are the newest {len(requests):,} of the period's {total:,} requests{mode}.")
    if isinstance(filters, ProjectFilters):
        notes.append(
            "Other projects' requests are left out, so they neither fill the cache nor share a prompt."
        )
    elif not all_entities:
        notes.append(
            "Other entities' requests are left out, so they neither fill the cache nor share a prompt."
        )
    if erased := sum(any(each.tokens and not each.fingerprint for each in one.segments) for one in requests):
        notes.append(f"Requests whose fingerprints and ids were erased, and so may hit more: {erased:,}.")
    flushes = reader.rows(
        """SELECT boot, list(DISTINCT at_ms ORDER BY at_ms) AS times FROM evictions
        WHERE cause = 'flush' AND at_ms >= $since GROUP BY boot""",
        since=requests[0].at if requests else reader.now,
    )
    model = EnforcementModel(
        requests,
        load_replicas(reader),
        {each["boot"]: each["times"] for each in flushes},
        reader.policies,
        reader.now,
        all_entities=all_entities,
    )
    return model, notes


def _totals(
    model: EnforcementModel, book: RateBook, observed: Sequence[PredictedHit], indexes: Sequence[int]
) -> dict[str, Any]:
    requests, predicted = model.requests, model.hits
    prompt = sum(requests[index].prompt_tokens for index in indexes)
    served = sum(requests[index].prompt_tokens for index in indexes if not predicted[index].refused)
    before, after = (sum(hits[index].cached for index in indexes) for hits in (observed, predicted))
    costs = [price_hits(book, requests, hits, indexes) for hits in (observed, predicted)]
    currency = only_currency(*costs)
    refusals = Counter(_refusal_reason(model, index) for index in indexes if predicted[index].refused)
    return {
        "requests": len(indexes),
        "prompt_tokens": prompt,
        "hit_rate_before": before / prompt if prompt else None,
        "hit_rate_after": after / served if served else None,
        "lost_tokens": before - after,
        "cost_before": amount_in(currency, costs[0]),
        "cost_after": amount_in(currency, costs[1]),
        "currency": currency,
        "unpriced_tokens": costs[0].unpriced_tokens,
        "refused": refusals.total(),
        **{column.key: refusals[column.key] for column in columns.REFUSALS},
    }


def _figure(column: Column, total: dict[str, Any]) -> Figure:
    """A reason for refusals shows only if it has any. The other details never do."""
    figure = Figure.of(column, total)._replace(unit=total["currency"] if column.kind == "money" else None)
    return figure if column in columns.REFUSALS else figure._replace(detail=column.detail)


def _refusal_reason(model: EnforcementModel, index: int) -> str:
    entity = model.requests[index].identity.entity
    if entity is None:
        return "refused_unlabelled"
    return "refused_residency" if entity in model.policy.entities else "refused_unknown_entity"


def _gain_row(gain: ChangeGain | None, totals: dict[str, Any]) -> dict[str, Any]:
    if gain is None:
        return dict.fromkeys(ChangeGain._fields)
    return gain._asdict() | {"saving": gain.saving if gain.currency == totals["currency"] else None}


def _shared_prompts(model: EnforcementModel, book: RateBook) -> _SharedPrompts:
    candidates = find_candidates(model.requests, model.paths)
    rows, gains = [], []
    for number, candidate in enumerate(candidates[:MAX_CANDIDATES], 1):
        gains.append(measure_change(model, book, approve_prompt(model, candidate, number)))
        example = model.requests[
            max(index for index in candidate.members if model.requests[index].identity.entity)
        ]
        rows.append(
            gains[-1].total._asdict()
            | {
                "prompt": number,
                "types": " and ".join(candidate.types),
                "tokens": candidate.private_tokens,
                "entities": sorted(candidate.entities),
                "requests": len(candidate.members),
                "entity": example.identity.entity,
                "request": example.request,
                "request_id": example.request_id,
            }
        )
    notes = [_CANDIDATE_NOTE] if rows else []
    if len(candidates) > MAX_CANDIDATES:
        notes.append(
            f"These are the {MAX_CANDIDATES} of {len(candidates):,} shared prompts with the most tokens sent."
        )
    empty = (
        "No prompt that is still private was sent by several entities." if model.requests else _NO_REQUESTS
    )
    table = Table("shared_prompts", "Prompts that several entities send", columns.SHARED_PROMPTS, rows, empty)
    return _SharedPrompts(table, gains, notes)
