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
    """Returns a summary segment with the labels that it inherits from `sources`.

    `alone` is the labels that the policy gives a summary by itself, and `after_sources` those of one that
    follows the sources. A scope that a source has only because of its type is not inherited, since the
    purpose of a commit is to outlive that scope.
    """
    declared = {each.scope for each in sources}
    # A label overrides the policy's scope, so use a long-lived one only if the policy shares among users.
    among_users = scope_allows(alone.scope, "project")
    candidates = (*_SHORT_LIVED_SCOPES, *(_LONG_LIVED_SCOPES if among_users else ()))
    scope = next((each for each in candidates if each in declared), None)
    # The summary may be used where a missing id is present, so a scope that only stands in is no substitute.
    if scope and scope_allows(scope, alone.scope) and not alone.missing_ids:
        scope = None
    source_labels: list[Label] = []
    for each in sources:
        own = Label(owner=each.owner, document=each.document, version=each.version, subjects=each.subjects)
        source_labels += each.origin.sources if each.origin else [own]
    return Segment(
        "summary",
        text,
        scope=scope,
        sensitivity=after_sources.sensitivity,
        ttl_s=after_sources.ttl_s,
        origin=SummaryOrigin(record, tuple(dict.fromkeys(each for each in source_labels if each != Label()))),
    )
