"""Who may place legal holds and erase."""

from cacheledger.core.errors import Forbidden
from ledger.access import Principal, Viewer


def erasable_entities(principal: Principal) -> Viewer | None:
    """The entities whose people and documents the principal may hold and erase, or None if there are none."""
    return principal.with_all("compliance", "operate")


def require_erasure_rights(principal: Principal) -> Viewer:
    """As `erasable_entities`, but raises Forbidden if there are none."""
    viewer = erasable_entities(principal)
    if viewer is None:
        raise Forbidden("holding and erasing need both the 'compliance' and the 'operate' right")
    return viewer
