"""The admin actions that a restore records."""

from cacheledger.core.entries import AdminAction


class ActionLost(AdminAction, frozen=True, tag="act_lost"):
    """A placeholder for an action that the backup lacks. Engines may have acknowledged its index."""


class Restored(AdminAction, frozen=True, tag="restored"):
    taken_at: int
    sizes: dict[str, int]
    """The size of each log in the backup. Earlier checkpoints of more entries no longer match."""
    journal_at: int | None = None
    """The time up to which erasures were known, or None if there was no journal."""
