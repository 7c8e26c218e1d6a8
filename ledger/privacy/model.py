"""The acts about a person or a document. Each names them by vault handle alone."""

from typing import Literal

from ledger.controls.model import Aim, Reasoned
from ledger.core.entries import Act

Kind = Literal["person", "document"]


class LookedUp(Act, frozen=True, kw_only=True, tag="look_up"):
    """Someone asked which handles a person has. The aim names none where the vault held none."""

    aim: Aim
    purpose: str
