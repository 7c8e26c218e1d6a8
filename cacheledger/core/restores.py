"""The acts that a restore records."""

from cacheledger.core.entries import AdminAction


class ActionLost(AdminAction, frozen=True, tag="act_lost"):
    """Stands where an act was that the backup lacks. Engines may have seen its index, and answered it."""


class Restored(AdminAction, frozen=True, tag="restored"):
    taken_at: int
    sizes: dict[str, int]
    """Of each log in the backup. Checkpoints of more entries from before this act no longer match."""
    journal_at: int | None = None
    """Up to when erasures were known. None where there was no journal."""
