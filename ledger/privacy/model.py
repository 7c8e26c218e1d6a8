"""The acts about a person or a document. Each names them by vault handle alone."""

from typing import Literal

from ledger.controls.model import Aim, Reasoned
from ledger.core.entries import Act

Kind = Literal["person", "document"]


class LookedUp(Act, frozen=True, kw_only=True, tag="look_up"):
    """Someone asked which handles a person has. The aim names none where the vault held none."""

    aim: Aim
    purpose: str


class HoldPlaced(Reasoned, frozen=True, kw_only=True, tag="hold"):
    """On a person, a document or, where the aim names neither, its whole entity."""


class HoldLifted(Reasoned, frozen=True, kw_only=True, tag="hold_lifted"):
    hold: int


class ErasureOrdered(Reasoned, frozen=True, kw_only=True, tag="erasure"):
    """An erasure's id is the index of this act."""

    purge: int
    known: bool
    """Whether the vault held a link before the order."""


class LinkDestroyed(Act, frozen=True, kw_only=True, tag="link_destroyed"):
    aim: Aim
    erasure: int
    switches_ended: tuple[int, ...] = ()


class ErasureReceipt(Act, frozen=True, kw_only=True, tag="erasure_receipt"):
    """This host's files were cleared. The fields say what remained at that moment."""

    aim: Aim
    erasure: int
    kafka: bool
    spool_bytes: int
    set_aside: int
    pending: tuple[tuple[str, int], ...]
    """Each engine replica that had not reported the state gone."""
