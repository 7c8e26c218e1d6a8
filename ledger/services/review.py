"""What a switch, purge, hold or erasure would touch, to be shown before it is confirmed."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from cacheledger.core.errors import CheckFailed, Unavailable
from ledger.access import Principal
from ledger.analytics.reader import LedgerReader
from ledger.ledger import Ledger
from ledger.services.cases.actions import count_notes_about
from ledger.services.controls.matches import NOTHING_MATCHES, MatchedTraffic, matched_traffic
from ledger.services.controls.resolver import ResolvedTarget
from ledger.services.controls.subjects import record_look_up
from ledger.services.controls.targets import pseudonym_keys
from ledger.services.privacy.erasure import holds_forbidding
from ledger.services.privacy.holds import holds_touching

UNMATCHED_WARNING = f"{NOTHING_MATCHES}: the ledger has seen no traffic of this target. Check each id."
UNCHECKED_CONVERSATION = "The ledger holds no conversation ids, so it cannot check this one."


class TargetReview(NamedTuple):
    traffic: MatchedTraffic | None
    """None if it could not be counted. It ignores a conversation, which `warnings` then says."""
    holds: list[int] | None
    """The legal holds in force on any of it. None for a principal who may not see holds."""
    warnings: list[str]

    def lines(self, format_time: Callable[[int], str]) -> Iterator[str]:
        requests, tokens, last_seen_ms = self.traffic or (0, 0, None)
        if last_seen_ms is not None:
            yield f"Requests: {requests:,}. Tokens: {tokens:,}. Last seen: {format_time(last_seen_ms)}."
        if self.holds is not None:
            yield f"Legal holds: {', '.join(map(str, self.holds)) or 'none'}."


def review_target(
    ledger: Ledger, principal: Principal, resolved: ResolvedTarget, *, erasure: bool = False
) -> TargetReview:
    """Reviews the result of a `check_` service. For a person, this is a look-up and is recorded."""
    permitted, target = principal.viewer("operate"), resolved.logged
    permitted.check(target.entity)
    if resolved.target.people:
        record_look_up(ledger, principal, target.entity, target.people, "review")
    warnings = list(_caveats(ledger, resolved))
    traffic: MatchedTraffic | None = MatchedTraffic(0, 0, None)
    try:
        with LedgerReader(ledger, permitted, wait=False) as reader:
            if resolved.matches_traffic(reader):
                traffic = matched_traffic(reader, target)
            else:
                warnings.insert(0, UNMATCHED_WARNING)
    except (Unavailable, CheckFailed) as error:  # A kill switch must not depend on the projections.
        traffic = None
        warnings.insert(0, f"What it matches could not be counted: {error}")
    holds = None
    if erasure:
        holds = holds_forbidding(ledger, resolved)
        warnings += lost_notes_warning(ledger, principal, resolved)
    elif principal.has_right("compliance", target.entity):
        holds = holds_touching(ledger, resolved)
    return TargetReview(traffic, holds, warnings)


def target_warnings(ledger: Ledger, principal: Principal, resolved: ResolvedTarget) -> list[str]:
    """A review's warnings without its figures, for a command that goes on to record the act itself."""
    permitted = principal.viewer("operate")
    permitted.check(resolved.logged.entity)
    with LedgerReader(ledger, permitted, wait=False) as reader:
        unmatched = [] if resolved.matches_traffic(reader) else [UNMATCHED_WARNING]
    return [*unmatched, *_caveats(ledger, resolved)]


def lost_notes_warning(ledger: Ledger, principal: Principal, resolved: ResolvedTarget) -> list[str]:
    """The warning, if any, that erasing the target makes notes on cases unreadable."""
    principal.require("compliance", resolved.logged.entity)
    with ledger.database.reading() as connection:
        notes = count_notes_about(connection, resolved.logged.holders)
    if not notes:
        return []
    # A limited viewer may not know of every case.
    cases = f" ({', '.join(sorted(notes))})" if principal.viewer("compliance").entities is None else ""
    return [f"It also erases notes on cases that concern them: {notes.total():,}{cases}."]


def _caveats(ledger: Ledger, resolved: ResolvedTarget) -> Iterator[str]:
    if resolved.target.conversations:
        yield UNCHECKED_CONVERSATION
    for subject in resolved.subjects:
        if subject.by_handle and len(pseudonym_keys(ledger, subject.kind)) > 1:
            yield f"A reference covers the {subject.kind} under one pseudonym key only. The id covers all."
