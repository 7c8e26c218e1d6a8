"""Inputs and formulas of the sizing calculators. Each field is a command's flag and a page's input."""

import re
from collections.abc import Mapping
from decimal import Decimal
from typing import NamedTuple

from cacheledger.core.errors import BadInput


class CalculatorField(NamedTuple):
    key: str
    label: str
    default: str
    whole: bool = True
    may_be_zero: bool = False

    def read(self, text: str) -> Decimal:
        pattern = r"[0-9]{1,12}|[0-9]{1,3}(,[0-9]{3}){1,3}" if self.whole else r"[0-9]{1,12}(\.[0-9]{1,9})?"
        if not re.fullmatch(pattern, text.strip()):
            kind = "a whole number" if self.whole else "a number with a decimal point and no comma"
            raise BadInput(f"{self.label}: write {kind}, such as {self.default}, not {text!r}")
        value = Decimal(text.strip().replace(",", ""))
        if not value and not self.may_be_zero:
            raise BadInput(f"{self.label} must be above zero")
        return value


_CONTEXT = CalculatorField("context_tokens", "Tokens of context", "128000")
_MODEL_SHAPE = (
    CalculatorField("layers", "Layers", "80"),
    CalculatorField("kv_heads", "KV heads", "8"),
    CalculatorField("head_width", "Head width", "128"),
    CalculatorField("element_bytes", "Bytes per element", "2", whole=False),
    CalculatorField("latent_width", "MLA latent width (0 if none)", "0", may_be_zero=True),
    CalculatorField("window_layers", "Layers with a sliding window", "0", may_be_zero=True),
    CalculatorField("window_tokens", "Tokens in that window", "4096"),
)
CALCULATOR_FIELDS = {
    "memory": (_CONTEXT, CalculatorField("concurrency", "Requests at once", "1"), *_MODEL_SHAPE),
    "reload": (
        _CONTEXT,
        CalculatorField("bandwidth", "Tier bandwidth, GB per second", "10", whole=False),
        CalculatorField("delay_ms", "Delay before the first byte, ms", "0", whole=False, may_be_zero=True),
        CalculatorField("prefill_rate", "Tokens prefilled per second", "10000"),
        *_MODEL_SHAPE,
    ),
    "retrieval": (
        _CONTEXT,
        CalculatorField("retrieved_tokens", "Tokens retrieved for a question", "20000"),
        CalculatorField("questions", "Questions while it stays cached", "50"),
        CalculatorField("input", "Input, per million", "1.00", whole=False, may_be_zero=True),
        CalculatorField("cache_write", "Cache write, per million", "1.25", whole=False, may_be_zero=True),
        CalculatorField("cache_read", "Cache read, per million", "0.10", whole=False, may_be_zero=True),
        CalculatorField("storage_cost", "Cost of keeping it cached", "0", whole=False, may_be_zero=True),
        CalculatorField("search_cost", "Cost of one search", "0", whole=False, may_be_zero=True),
    ),
}

CalculatorInputs = Mapping[str, Decimal]


def parse_inputs(calculator: str, texts: Mapping[str, str]) -> CalculatorInputs:
    return {
        field.key: field.read(texts.get(field.key) or field.default)
        for field in CALCULATOR_FIELDS[calculator]
    }


def context_bytes(inputs: CalculatorInputs) -> int:
    """Returns the KV memory of one context.

    For each token that it keeps, a layer holds a key and a value per head, or one latent vector with MLA.
    """
    tokens, windowed = inputs["context_tokens"], inputs["window_layers"]
    if windowed > inputs["layers"]:
        raise BadInput("more layers have a sliding window than the model has layers")
    elements = inputs["latent_width"] or 2 * inputs["kv_heads"] * inputs["head_width"]
    kept = (inputs["layers"] - windowed) * tokens + windowed * min(tokens, inputs["window_tokens"])
    return int(kept * elements * inputs["element_bytes"])


def break_even_uses(write: Decimal, read: Decimal, uncached: Decimal = Decimal(1)) -> Decimal | None:
    """Returns how many uses, counting the write, make caching as cheap as plain input. None means never."""
    if read >= uncached:
        return None
    return max((write - read) / (uncached - read), Decimal(1))
