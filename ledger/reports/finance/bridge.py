"""Reconciles the tokens that the ledger charges with the counters of SGLang and vLLM, step by step."""

from collections.abc import Sequence
from typing import NamedTuple

from cacheledger.core.errors import BadInput, Forbidden, NotFound
from ledger.analytics.coverage import coverage
from ledger.analytics.coverage_gaps import IN_FLIGHT_MS
from ledger.analytics.projections.tables import BILLED_HITS, SOFTWARE_SQL
from ledger.analytics.reader import Filters, LedgerReader
from ledger.reports.catalogue.arguments import parse_period
from ledger.reports.model import Column, Figure, Report, Table
from ledger.services.closing.close import closed_months


class EngineCounters(NamedTuple):
    """How much each of the engine's counters grew in the period. None means that it was not given."""

    requests: int | None = None
    prompt_tokens: int | None = None
    cached_tokens: int | None = None
    output_tokens: int | None = None


class _BridgeStep(NamedTuple):
    key: str
    description: str
    basis: str
    where: str
    sums: tuple[str, str, str, str]


_CHARGED = ("requests", "prompt_tokens", "cached", "output_tokens")
_STEPS = (
    _BridgeStep("ledger", "Charged by the ledger", "counted", "inside AND NOT late", _CHARGED),
    _BridgeStep("late", "Arrived after the month closed", "counted", "inside AND late", _CHARGED),
    _BridgeStep(
        "excess",
        "Cached tokens beyond the prompt, never charged",
        "counted",
        "inside",
        ("0", "0", "coalesce(cached_tokens, 0) - cached", "0"),
    ),
    # Each extra prompt finds all whole pages but the last token.
    _BridgeStep(
        "samples",
        "Several answers to one request, which the engine counts apart",
        "expected",
        "inside AND samples > 1 AND status = 'finished'",
        (
            "extra_prompts",
            "extra_prompts * prompt_tokens",
            "extra_prompts * (greatest(prompt_tokens - 1, 0) // page * page)",
            "0",
        ),
    ),
    _BridgeStep(
        "aborted",
        "Stopped before any answer, which the engine does not count",
        "expected",
        "inside AND status = 'aborted' AND output_tokens = 0 AND samples = 1",
        ("-requests", "-prompt_tokens", "-coalesce(cached_tokens, 0)", "0"),
    ),
    _BridgeStep(
        "unfinished",
        "Stopped while answering: vLLM counts the tokens, but not the request",
        "expected",
        "inside AND on_vllm AND status = 'aborted' AND (output_tokens > 0 OR samples > 1)",
        ("-requests", "0", "0", "0"),
    ),
)
_LEADS = (
    _BridgeStep(
        "aborted_later",
        "Stopped while answering, or with several answers",
        "The engine counts each answer that it began. SGLang omits requests that it had retracted, and vLLM "
        "the tokens made after the caller left.",
        "inside AND status = 'aborted' AND (output_tokens > 0 OR samples > 1)",
        _CHARGED,
    ),
    _BridgeStep(
        "edges",
        "Admitted in the ten minutes before the period's start or end",
        "The ledger dates a request when it is admitted, and the engine counts it later.",
        f"NOT inside OR at_ms >= $end_ms - {IN_FLIGHT_MS}",
        _CHARGED,
    ),
    _BridgeStep(
        "unreported",
        "With no cached count",
        "The ledger charges them as uncached.",
        "inside AND cached_tokens IS NULL",
        _CHARGED,
    ),
)
# With several samples, the ledger's hit is a hidden warm-up on SGLang, and the first sample on vLLM.
_HITS = f"""
SELECT *, at_ms >= $start_ms AS inside, greatest(coalesce(page_size, 1), 1) AS page,
    coalesce(software LIKE 'vllm %', false) AS on_vllm, samples - on_vllm::BIGINT AS extra_prompts,
    least(coalesce(cached_tokens, 0), prompt_tokens) AS cached,
    $closed AND entry >= coalesce(($sizes::BIGINT[])[list_position($logs::VARCHAR[], log)], 0) AS late
FROM {BILLED_HITS}
LEFT JOIN (
    SELECT boot, max(page_size) AS page_size, max({SOFTWARE_SQL}) AS software FROM starts GROUP BY boot
) USING (boot)
WHERE at_ms >= $start_ms - {IN_FLIGHT_MS} AND at_ms < $end_ms AND list_contains($engines::VARCHAR[], engine)
"""
_COUNT_COLUMNS = (
    Column("requests", "Requests", "count"),
    Column("prompt_tokens", "Prompt tokens", "tokens"),
    Column("cached_tokens", "Cached tokens", "tokens"),
    Column("output_tokens", "Output tokens", "tokens"),
)
_STEP_COLUMNS = (
    Column(
        "step",
        "Step",
        "text",
        "The row's key. From ledger to engine, the steps are late (arrived after the close), excess (cached "
        "tokens beyond the prompt), samples (n > 1), aborted (during prefill), unfinished (aborted later, "
        "on vLLM) and unexplained.",
        True,
    ),
    Column("words", "What"),
)
_BASIS = Column("basis", "Basis", "text", "Counted in the ledger, or expected from how the engine works.")


def bridge_report(
    reader: LedgerReader,
    engines: Sequence[str],
    start: str | None = None,
    end: str | None = None,
    month: str | None = None,
    zone: str | None = None,
    **growth: int | None,
) -> Report:
    """Covers the named engines, or all self-hosted ones. Any difference left over is unexplained.

    `growth` holds the fields of `EngineCounters`.
    """
    if reader.viewer.entities is not None:
        raise Forbidden("an engine's counters cover every entity, so the bridge needs access to all of them")
    counters, closes = EngineCounters(**growth), closed_months(reader.ledger)
    zone = zone or (closes[0].zone if closes else "UTC")
    period = parse_period(start, end, month, zone)
    if all(each is None for each in counters):
        raise BadInput("give the engine's counters: its saved /metrics, or at least one number")
    known = sorted({boot.engine for boot in reader.boots if boot.origin != "provider"})
    if unknown := set(engines) - set(known):
        raise NotFound(f"the ledger knows no engine {min(unknown)!r}; it knows: {', '.join(known) or 'none'}")
    engines = list(engines or known)
    close = next((each for each in closes if each.coverage.period == period), None)
    sizes = close.sizes if close else {}
    sums = ", ".join(
        f"coalesce(sum({term}) FILTER ({step.where}), 0) AS {step.key}_{name}"
        for step in (*_STEPS, *_LEADS)
        for name, term in zip(EngineCounters._fields, step.sums, strict=True)
    )
    if period.start < reader.snapshot.expiry.before:
        raise BadInput("the bridge reads single requests, and some of this period's entries have expired")
    with reader.scan_between(period.start - IN_FLIGHT_MS, period.end):
        found = reader.row(
            f"SELECT {sums} FROM ({_HITS})",
            Filters(period),
            engines=engines,
            closed=close is not None,
            logs=list(sizes),
            sizes=list(sizes.values()),
        )

    def counts(step: _BridgeStep) -> list[int]:
        return [found[f"{step.key}_{name}"] for name in EngineCounters._fields]

    explained = [sum(each) for each in zip(*map(counts, _STEPS), strict=True)]
    unexplained = [
        None if given is None else given - ours for given, ours in zip(counters, explained, strict=True)
    ]
    steps = [_row(*step[:3], counts(step)) for step in _STEPS if step.key == "ledger" or any(counts(step))]
    steps += [
        _row("unexplained", "Unexplained", None, unexplained),
        _row("engine", "The engine's counters", "given", counters),
    ]
    leads = [_row(*step[:3], counts(step)) for step in _LEADS if any(counts(step))]
    if starts := sum(boot.engine in engines and boot.first_at in period for boot in reader.boots):
        why = "An engine's counters restart at zero. SGLang also counts a warm-up, which the ledger does not."
        leads.append(_row("starts", f"Engine starts: {starts:,}", why, [None] * 4))
    covered = coverage(reader, Filters(period))
    if gaps := sum(gap.engine in (None, *engines) for gap in covered.holes):
        leads.append(_row("holes", f"Coverage gaps: {gaps:,}", "Events may be missing.", [None] * 4))
    definition = "The engine's counter, less the ledger's count and every step."
    return Report(
        f"Bridge to the counters of {', '.join(engines)}",
        covered,
        [
            Figure("reconciled", "Reconciled", not any(unexplained), "flag"),
            *(
                Figure(
                    f"unexplained_{each.key}",
                    f"Unexplained {each.label.lower()}",
                    value,
                    each.kind,
                    definition,
                )
                for each, value in zip(_COUNT_COLUMNS, unexplained, strict=True)
            ),
        ],
        [
            Table("steps", "Steps", (*_STEP_COLUMNS, *_COUNT_COLUMNS, _BASIS), steps),
            Table(
                "leads",
                "Where to look for what is unexplained",
                (*_STEP_COLUMNS, *_COUNT_COLUMNS, Column("basis", "Why")),
                leads,
                "The ledger suggests no cause.",
                detail=not any(unexplained),
            ),
        ],
        ["Neither side counts health checks, or requests that were refused or aborted in the queue."],
        zone=zone,
    )


def _row(key: str, description: str, basis: str | None, counts: Sequence[int | None]) -> dict[str, object]:
    return {
        "step": key,
        "words": description,
        "basis": basis,
        **dict(zip(EngineCounters._fields, counts, strict=True)),
    }
