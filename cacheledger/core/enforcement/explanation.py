"""Explains a decision in sentences: what was cached, what was not, and why."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from cacheledger.core.events import KeyFork, RestrictionCause, SegmentRestriction
from cacheledger.core.scopes import Scope, required_ids
from cacheledger.core.times import to_datetime

_REASONS: dict[RestrictionCause, str] = {
    "no_context": "the request had no valid credential",
    "widening": "the caller asked for more than it may, or set one of our parameters",
    "stale_controls": "the engine had no up-to-date controls",
    "fault": "cacheledger failed to decide",
    "missing_id": "the context lacks an id that the segment's scope needs",
    "scope_none": "the segment's scope is none",
    "no_lifetime": "the segment's time to live is zero",
    "other_owner": "no permission lets {owner} share {sensitivity} data with this caller, where it is",
    "secret": "the segment is secret",
    "credential": "the segment looks like a credential ({rule})",
    "residency": "policy does not show that {sensitivity} data of {owner} may be on this engine",
    "tier": "the engine has a tier in which {sensitivity} data may not sit",
    "kill_switch": "reuse was paused (pause {control})",
    "exposure_limit": "reuse was paused at an exposure limit (pause {control})",
    "cold_slice": "the request fell in the share that policy serves cold, for comparison",
}
_NARROWEST_FIRST = ("turn", "conversation", "user", "project", "entity")


class ExplanationStep(NamedTuple):
    """The explanation that applies from `segment` up to the next step's segment."""

    segment: int
    kept: bool
    cause: RestrictionCause | None
    expires_ms: int | None
    explanation: str


def explain_decision(
    refused: bool,
    forks: Sequence[KeyFork],
    restrictions: Sequence[SegmentRestriction],
    scopes: Mapping[int, Scope],
) -> Iterator[ExplanationStep]:
    """`scopes` is keyed by segment, and may lack the output. Forks with the same explanation are merged."""
    last = None
    for fork in forks:
        words = f"Kept for {_audience(scopes.get(fork.segment))}"
        if fork.expires_at:
            words += f", until {to_datetime(fork.expires_at):%Y-%m-%d %H:%M:%S} UTC"
        if fork.purge is not None:
            words += f"; nothing from before purge {fork.purge} is reused"
        if words != last:
            yield ExplanationStep(fork.segment, True, None, fork.expires_at, f"{words}.")
        last = words
    for number, each in enumerate(restrictions):
        opening = "Not reused or stored from here on" if number == 0 else "Also"
        if refused:
            opening = "Refused" if each.cause in ("residency", "no_context") else "Also"
        reason = _REASONS[each.cause].format(
            owner=each.owner, sensitivity=each.sensitivity, rule=each.rule, control=each.control
        )
        yield ExplanationStep(each.segment, False, each.cause, None, f"{opening}: {reason}.")


def explain_missing_ids(missing: Sequence[str], scope: Scope) -> str:
    """Says what a scope became for lack of these ids."""
    return f"The request has no {' or '.join(missing)} id, so the scope from here on is {_audience(scope)}."


def explain_grace_period(unconfirmed_since: int) -> str:
    return (
        "Decided under the last known controls, which the ledger had not confirmed since "
        f"{to_datetime(unconfirmed_since):%Y-%m-%d %H:%M:%S} UTC."
    )


def _audience(scope: Scope | None) -> str:
    if scope is None:
        return "the scope that output has"
    if scope == "public":
        return "everyone"
    if scope == "api_key":
        return "the same API key"
    named = [name for name in _NARROWEST_FIRST if name in required_ids(scope) and name in scope.split("+")]
    return "the same " + " and ".join(named)
