"""Reads a number as people type it, with either decimal mark and with grouped digits."""

import re
from decimal import Decimal

_UNIT = r"([$€£¥₹]|[A-Za-z]{3})?"
_AMOUNT = re.compile(rf"{_UNIT}\s*([-+]?[\d.,'\u2019\s]*\d(?:[eE][-+]?\d{{1,2}})?)\s*{_UNIT}", re.ASCII)


def number_candidates(text: str) -> tuple[dict[str, Decimal], list[str]]:
    """Returns the value under each decimal mark that fits the text, and the units written beside it."""
    match = _AMOUNT.fullmatch(" ".join(text.split())) if len(text) < 64 else None
    if not match:
        return {}, []
    candidates = {}
    for mark, other in (".,", ",."):
        groups = rf"[{other}'\u2019 ]"
        whole = rf"\d*|[1-9]\d{{0,2}}(?:{groups}\d{{3}})+|[1-9]\d?(?:,\d\d)+,\d{{3}}(?=\.|$)"
        if parts := re.fullmatch(rf"([-+]?(?:{whole}))(?:[{mark}](\d+))?([eE].*)?", match[2]):
            digits = re.sub(r"[^-\d]", "", parts[1])
            candidates[mark] = Decimal(f"{digits}.{parts[2] or ''}{parts[3] or ''}")
    return candidates, [unit for unit in (match[1], match[3]) if unit]
