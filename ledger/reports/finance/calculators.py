"""The calculators' answers."""

from collections.abc import Callable, Mapping
from decimal import Decimal

from cacheledger.core.money.calculators import (
    CALCULATOR_FIELDS,
    CalculatorInputs,
    break_even_uses,
    context_bytes,
    parse_inputs,
)
from ledger.analytics.coverage import coverage
from ledger.analytics.reader import LedgerReader
from ledger.reports.model import Column, Figure, Report, Table

_INPUT_COLUMNS = (
    Column("field", "Field", detail=True),
    Column("label", "Given"),
    Column("value", "Value", "money"),
)


def calculator_report(reader: LedgerReader, calculator: str, texts: Mapping[str, str]) -> Report:
    """`texts` are the fields as typed. One that is missing has its default."""
    given = parse_inputs(calculator, texts)
    title, figures, note = CALCULATORS[calculator]
    rows = [
        {"field": each.key, "label": each.label, "value": given[each.key]}
        for each in CALCULATOR_FIELDS[calculator]
    ]
    return Report(
        title, coverage(reader), figures(given), [Table("given", "From", _INPUT_COLUMNS, rows)], [note]
    )


def _memory_figures(given: CalculatorInputs) -> list[Figure]:
    each = context_bytes(given)
    return [
        Figure("total_bytes", "KV memory", each * int(given["concurrency"]), "bytes", "For all requests."),
        Figure("context_bytes", "For one request", each, "bytes", "A GB is 10^9 bytes."),
    ]


def _reload_figures(given: CalculatorInputs) -> list[Figure]:
    size = context_bytes(given)
    reload_ms = given["delay_ms"] + size / given["bandwidth"] / 10**6
    recompute_ms = given["context_tokens"] / given["prefill_rate"] * 1000
    spare_ms = recompute_ms - given["delay_ms"]
    needed = round(size * 1000 / spare_ms) if spare_ms > 0 else None
    return [
        Figure("faster", "Faster", "reload" if reload_ms < recompute_ms else "recompute", "text"),
        Figure(
            "reload_ms", "Reload", round(reload_ms), "duration", "The delay, and the bytes over bandwidth."
        ),
        Figure("recompute_ms", "Recompute", round(recompute_ms), "duration", "Tokens over the prefill rate."),
        Figure("context_bytes", "To reload", size, "bytes"),
        Figure(
            "break_even_bytes_per_s",
            "Break-even, per second",
            needed,
            "bytes",
            "The bandwidth at which both take as long.",
            detail=needed is None,
        ),
    ]


def _retrieval_figures(given: CalculatorInputs) -> list[Figure]:
    millions, questions = given["context_tokens"] / 10**6, given["questions"]
    first = millions * given["cache_write"] + given["storage_cost"]
    later = millions * given["cache_read"]
    searched = given["retrieved_tokens"] / 10**6 * given["input"] + given["search_cost"]
    cached, retrieved = first + later * (questions - 1), searched * questions
    even = break_even_uses(first, later, searched)
    return [
        Figure("cheaper", "Cheaper", "cached context" if cached < retrieved else "retrieval", "text"),
        Figure(
            "cached_cost",
            "Cached context",
            _to_four_places(cached),
            "money",
            "One write, storage, and the reads.",
        ),
        Figure(
            "retrieval_cost",
            "Retrieval",
            _to_four_places(retrieved),
            "money",
            "A search and input each time.",
        ),
        Figure(
            "break_even_questions",
            "Break-even questions",
            even and float(f"{even:.3f}"),
            "count",
            "Past this many, the cached context is cheaper. Never, if a read costs more than retrieval.",
            detail=even is None,
        ),
    ]


def _to_four_places(amount: Decimal) -> Decimal:
    return Decimal(f"{amount:.4f}")


CALCULATORS: dict[str, tuple[str, Callable[[CalculatorInputs], list[Figure]], str]] = {
    "memory": (
        "KV memory",
        _memory_figures,
        "Requests are taken to share no prefix. Weights and activations need memory too.",
    ),
    "reload": (
        "Reload or recompute",
        _reload_figures,
        "An estimate. Prefill slows as a context grows, so give the rate measured at this length.",
    ),
    "retrieval": (
        "Cached context or retrieval",
        _retrieval_figures,
        "An estimate, in the prices' currency. Questions and answers are left out of both.",
    ),
}
