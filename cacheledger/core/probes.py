"""The result of a live probe, as stored in the admin log. It has counts and fixed phrases, but no prompt."""

from decimal import Decimal
from typing import Literal

from cacheledger.core.entries import AdminAction
from cacheledger.core.events import FrozenValue

PROBE_AGENT = "cacheledger-probe"
"""The agent and the project in a probe's contexts. The cold slice never includes its requests."""

ProbeOutcome = Literal["passed", "failed", "not_checked"]


class ProbeCheck(FrozenValue, frozen=True):
    name: str
    result: ProbeOutcome
    seen: str


class ProbeArm(FrozenValue, frozen=True):
    """The cold or the warm side of an A/B probe, summed over its prompts."""

    arm: Literal["cold", "warm"]
    requests: int
    prompt_tokens: int
    cached_tokens: int
    output_tokens: int
    tool_calls: int
    latency_ms: int
    """The median time to the end of the answer."""
    cost: Decimal | None = None
    currency: str | None = None


class ProbeRecorded(AdminAction, frozen=True, kw_only=True, tag="probe"):
    probe: str
    route: str
    url: str
    model: str
    tenants: tuple[str, ...]
    started: int
    result: ProbeOutcome
    checks: tuple[ProbeCheck, ...]
    arms: tuple[ProbeArm, ...] = ()
    requests: int
    tokens: int
    request_id: str | None = None
    """The id of the first response, which lets the ledger's events show which engine served it."""


def overall_outcome(checks: tuple[ProbeCheck, ...]) -> ProbeOutcome:
    results = {check.result for check in checks}
    if "failed" in results:
        return "failed"
    return "passed" if results == {"passed"} else "not_checked"
