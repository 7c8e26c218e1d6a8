"""The labels that a summary inherits from its sources."""

from collections.abc import Sequence

from cacheledger.client.segments import Origin, Segment
from ledger.core.context import Label
from ledger.core.events import Labels
from ledger.core.records import Record
from ledger.core.scopes import DeclaredScope, admits

_NARROWEST_FIRST: tuple[DeclaredScope, ...] = ("none", "turn", "conversation")
_LASTING: tuple[DeclaredScope, ...] = ("user", "project", "entity")


def summary_of(
    text: str, sources: Sequence[Segment], record: Record, alone: Labels, after_sources: Labels
) -> Segment:
    """`alone` is what policy gives a summary by itself, and `after_sources` one that follows these.

    A scope that a source only has by its type is left behind: outliving it is what a commit is for.
    """
    declared = {each.scope for each in sources}
    # A label replaces the policy's scope, so a lasting one may only where policy shares among users.
    among_users = admits(alone.scope, "project")
    candidates = (*_NARROWEST_FIRST, *(_LASTING if among_users else ()))
    scope = next((each for each in candidates if each in declared), None)
    named: list[Label] = []
    for each in sources:
        own = Label(owner=each.owner, document=each.document, version=each.version, subjects=each.subjects)
        named += each.origin.sources if each.origin else [own]
    return Segment(
        "summary",
        text,
        scope=scope if scope and not admits(scope, alone.scope) else None,
        sensitivity=after_sources.sensitivity,
        ttl_s=after_sources.ttl_s,
        origin=Origin(record, tuple(dict.fromkeys(each for each in named if each != Label()))),
    )
