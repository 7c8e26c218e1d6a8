"""Reads the token counters of SGLang or vLLM from the saved text of its /metrics endpoint."""

import re
from collections import Counter
from collections.abc import Sequence
from math import isfinite
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from cacheledger.core.errors import BadInput
from cacheledger.files import read_text

MAX_BYTES = 50_000_000
_COUNTERS = {
    "sglang:num_requests_total": "requests",
    "sglang:prompt_tokens_total": "prompt_tokens",
    "sglang:cached_tokens_total": "cached_tokens",
    "sglang:generation_tokens_total": "output_tokens",
    "vllm:request_success_total": "requests",
    "vllm:prompt_tokens_total": "prompt_tokens",
    "vllm:prompt_tokens_cached_total": "cached_tokens",
    "vllm:generation_tokens_total": "output_tokens",
}
_PREFIX = re.compile(r"^(sglang|vllm)[:_]")
"""A scraper may have turned the colon into an underscore."""
_UNFINISHED_REASONS = ("abort", "error")
"""vLLM counts no request that its caller stopped, so those that it stopped itself are left out too."""


def read_counter_growth(before: Sequence[Path], after: Sequence[Path]) -> dict[str, int]:
    """Returns how much each counter grew between two sets of scrapes, summed over the files."""
    growth: Counter[str] = Counter()
    for path in after:
        growth.update(parse_counters(read_text(path, MAX_BYTES), str(path)))
    for path in before:
        growth.subtract(parse_counters(read_text(path, MAX_BYTES), str(path)))
    if any(count < 0 for count in growth.values()):
        raise BadInput("a counter fell, so a server restarted; add --metrics from just before each restart")
    return dict(growth)


def parse_counters(text: str, source: str) -> dict[str, int]:
    """Sums each counter over its labels.

    SGLang omits a counter until it first counts, so a missing counter is zero.
    """
    lines = [_PREFIX.sub(r"\1:", each) for each in text.splitlines()]
    if not any(map(_PREFIX.match, lines)):
        raise BadInput(
            f"{source} holds no metric of SGLang or vLLM; save /metrics of an SGLang with --enable-metrics, "
            "or of a vLLM without --disable-log-stats"
        )
    found = dict.fromkeys(_COUNTERS.values(), 0)
    seen = set()
    for number, line in enumerate(lines, 1):
        if not line.startswith(tuple(_COUNTERS)):
            continue
        try:
            [sample] = [each for family in text_string_to_metric_families(line) for each in family.samples]
        except (ValueError, IndexError):
            raise BadInput(f"{source}, line {number}: this is not a Prometheus sample") from None
        if not (isfinite(sample.value) and sample.value >= 0):
            raise BadInput(f"{source}, line {number}: {sample.value} is not a count")
        if (series := (sample.name, frozenset(sample.labels.items()))) in seen:
            raise BadInput(f"{source}, line {number}: the series comes twice; keep one scrape to a file")
        seen.add(series)
        if sample.name in _COUNTERS and sample.labels.get("finished_reason") not in _UNFINISHED_REASONS:
            found[_COUNTERS[sample.name]] += round(sample.value)
    return found
