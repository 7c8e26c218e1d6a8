"""The labels that a summary inherits from its sources."""

from collections.abc import Sequence

from cacheledger.client.segments import Segment, SummaryOrigin
from cacheledger.core.application_records import ApplicationRecord
from cacheledger.core.context import Label
from cacheledger.core.events import SegmentLabels
from cacheledger.core.scopes import DeclaredScope, scope_allows

_SHORT_LIVED_SCOPES: tuple[DeclaredScope, ...] = ("none", "turn", "conversation")
_LONG_LIVED_SCOPES: tuple[DeclaredScope, ...] = ("user", "project", "entity")


def build_summary(
    text: str,
    sources: Sequence[Segment],
    record: ApplicationRecord,
    alone: SegmentLabels,
    after_sources: SegmentLabels,
) -> Segment:
    """`alone` is what policy gives a summary by itself, and `after_sources` one that follows these.

    A scope that a source only has by its type is left behind: outliving it is what a commit is for.
    """
    declared = {each.scope for each in sources}
    # A label replaces the policy's scope, so a lasting one may only where policy shares among users.
    among_users = scope_allows(alone.scope, "project")
    candidates = (*_SHORT_LIVED_SCOPES, *(_LONG_LIVED_SCOPES if among_users else ()))
    scope = next((each for each in candidates if each in declared), None)
    named: list[Label] = []
    for each in sources:
        own = Label(owner=each.owner, document=each.document, version=each.version, subjects=each.subjects)
        named += each.origin.sources if each.origin else [own]
    return Segment(
        "summary",
        text,
        scope=scope if scope and not scope_allows(scope, alone.scope) else None,
        sensitivity=after_sources.sensitivity,
        ttl_s=after_sources.ttl_s,
        origin=SummaryOrigin(record, tuple(dict.fromkeys(each for each in named if each != Label()))),
    )
