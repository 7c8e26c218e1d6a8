"""The admin actions about a person or a document. Each names them by vault handle alone."""

from cacheledger.core.entries import AdminAction
from ledger.services.controls.actions import LoggedTarget, TargetedAction


class HoldPlaced(TargetedAction, frozen=True, kw_only=True, tag="hold"):
    """On a person, a document or, if `aim` names neither, on the whole entity."""


class HoldLifted(TargetedAction, frozen=True, kw_only=True, tag="hold_lifted"):
    hold: int


class ErasureRequested(TargetedAction, frozen=True, kw_only=True, tag="erasure"):
    """An erasure's id is the index of this action in the admin log."""

    purge: int
    known: bool
    """Whether any traffic named the subject when the erasure was requested."""


class LinkDestroyed(AdminAction, frozen=True, kw_only=True, tag="link_destroyed"):
    aim: LoggedTarget
    erasure: int
    switches_ended: tuple[int, ...] = ()


class ErasureReceipt(AdminAction, frozen=True, kw_only=True, tag="erasure_receipt"):
    """This host's files were scrubbed. The fields say what remained at that moment."""

    aim: LoggedTarget
    erasure: int
    kafka: bool
    spool_bytes: int
    set_aside: int
    pending: tuple[tuple[str, int], ...]
    """Each engine replica that had not reported the state gone."""
