"""A live probe's result, as the admin log holds it. It has counts and our own words, and no prompt."""

from decimal import Decimal
from typing import Literal

from ledger.core.entries import Act
from ledger.core.events import Part

PROBE_AGENT = "cacheledger-probe"
"""The agent and the project in a probe's contexts. The cold slice leaves its requests alone."""

Result = Literal["passed", "failed", "not_checked"]


class Check(Part, frozen=True):
    name: str
    result: Result
    seen: str


class Arm(Part, frozen=True):
    """One side of an A/B, summed over its prompts."""

    arm: Literal["cold", "warm"]
    requests: int
    prompt_tokens: int
    cached_tokens: int
    output_tokens: int
    tool_calls: int
    latency_ms: int
    """The median, to the end of the answer."""
    cost: Decimal | None = None
    currency: str | None = None


class Probed(Act, frozen=True, kw_only=True, tag="probe"):
    probe: str
    route: str
    url: str
    model: str
    tenants: tuple[str, ...]
    started: int
    result: Result
    checks: tuple[Check, ...]
    arms: tuple[Arm, ...] = ()
    requests: int
    tokens: int
    request_id: str | None = None
    """Of its first answer, by which the ledger's own events show who served it."""


def overall(checks: tuple[Check, ...]) -> Result:
    results = {check.result for check in checks}
    return "failed" if "failed" in results else "passed" if results == {"passed"} else "not_checked"
