"""The reports of the three sizing calculators: KV memory, reload or recompute, and cache or retrieval."""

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


def memory_report(reader: LedgerReader, **texts: str) -> Report:
    return _calculator_report(reader, "memory", texts)


def reload_report(reader: LedgerReader, **texts: str) -> Report:
    return _calculator_report(reader, "reload", texts)


def retrieval_report(reader: LedgerReader, **texts: str) -> Report:
    return _calculator_report(reader, "retrieval", texts)


def _calculator_report(reader: LedgerReader, calculator: str, texts: Mapping[str, str]) -> Report:
    """`texts` are the fields as the user typed them. A missing field takes its default."""
    inputs = parse_inputs(calculator, texts)
    title, figures, note = CALCULATORS[calculator]
    rows = [
        {"field": each.key, "label": each.label, "value": inputs[each.key]}
        for each in CALCULATOR_FIELDS[calculator]
    ]
    return Report(
        title, coverage(reader), figures(inputs), [Table("given", "From", _INPUT_COLUMNS, rows)], [note]
    )


def _memory_figures(inputs: CalculatorInputs) -> list[Figure]:
    each = context_bytes(inputs)
    return [
        Figure("total_bytes", "KV memory", each * int(inputs["concurrency"]), "bytes", "For all requests."),
        Figure("context_bytes", "For one request", each, "bytes", "A GB is 10^9 bytes."),
    ]


def _reload_figures(inputs: CalculatorInputs) -> list[Figure]:
    size = context_bytes(inputs)
    reload_ms = inputs["delay_ms"] + size / inputs["bandwidth"] / 10**6
    recompute_ms = inputs["context_tokens"] / inputs["prefill_rate"] * 1000
    spare_ms = recompute_ms - inputs["delay_ms"]
    needed = round(size * 1000 / spare_ms) if spare_ms > 0 else None
    return [
        Figure("faster", "Faster", "reload" if reload_ms < recompute_ms else "recompute", "text"),
        Figure(
            "reload_ms", "Reload", round(reload_ms), "duration", "The delay, plus bytes divided by bandwidth."
        ),
        Figure(
            "recompute_ms",
            "Recompute",
            round(recompute_ms),
            "duration",
            "Tokens divided by the prefill rate.",
        ),
        Figure("context_bytes", "To reload", size, "bytes"),
        Figure(
            "break_even_bytes_per_s",
            "Break-even, per second",
            needed,
            "bytes",
            "The bandwidth at which both take the same time.",
            detail=needed is None,
        ),
    ]


def _retrieval_figures(inputs: CalculatorInputs) -> list[Figure]:
    millions, questions = inputs["context_tokens"] / 10**6, inputs["questions"]
    first = millions * inputs["cache_write"] + inputs["storage_cost"]
    later = millions * inputs["cache_read"]
    searched = inputs["retrieved_tokens"] / 10**6 * inputs["input"] + inputs["search_cost"]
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
        "This assumes that requests share no prefix. Weights and activations need memory too.",
    ),
    "reload": (
        "Reload or recompute",
        _reload_figures,
        "An estimate. Prefill slows as a context grows, so give the rate measured at this length.",
    ),
    "retrieval": (
        "Cached context or retrieval",
        _retrieval_figures,
        "An estimate, in the prices' currency. Neither side counts the questions and answers.",
    ),
}
