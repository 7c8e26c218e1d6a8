"""Each person's unfinished policy. A draft is no admin action, and only its author sees it."""

from typing import NamedTuple

from sqlalchemy import delete, select, update

from cacheledger.core.errors import BadInput
from cacheledger.core.policy.parser import MAX_POLICY_BYTES
from ledger.access import Principal
from ledger.ledger import Ledger
from ledger.services.policies import read_policy
from ledger.services.starter_policy import blank_policy
from ledger.services.transaction import validate_author
from ledger.store.database import insert_if_absent
from ledger.store.tables import policy_drafts


class PolicyDraft(NamedTuple):
    text: str
    """It need not be a valid policy."""
    based_on: int
    """The version that it started from, or 0 for the starter."""
    saved_ms: int | None = None
    """None if the author has changed nothing yet."""


def read_draft(ledger: Ledger, principal: Principal) -> PolicyDraft:
    """The author's saved draft. If there is none, the newest version, or else the starter."""
    column = policy_drafts.c
    query = select(column.text, column.base_version, column.saved_at).where(
        column.author == _owner(principal)
    )
    with ledger.database.reading() as connection:
        if saved := connection.execute(query).first():
            return PolicyDraft(*saved)
    newest = ledger.policies().newest.version
    return PolicyDraft(read_policy(ledger, principal, newest).text if newest else blank_policy(), newest)


def save_draft(ledger: Ledger, principal: Principal, text: str, based_on: int) -> None:
    """Keeps a text that has mistakes too, so that nothing typed is lost."""
    author = _owner(principal)
    if len(text.encode(errors="replace")) > MAX_POLICY_BYTES:
        raise BadInput(f"the draft is larger than the limit of {MAX_POLICY_BYTES:,} bytes")
    if any(each == "\0" or "\ud800" <= each <= "\udfff" for each in text):
        raise BadInput("the draft holds a character that is not text")
    values = {"text": text, "base_version": based_on, "saved_at": ledger.clock.now_ms()}
    with ledger.database.writing() as connection:
        connection.execute(insert_if_absent(connection, policy_drafts).values(author=author, **values))
        connection.execute(update(policy_drafts).where(policy_drafts.c.author == author).values(values))


def discard_draft(ledger: Ledger, principal: Principal, text: str) -> None:
    """Deletes the draft only if it still has this text, so that a change from another window is kept."""
    column = policy_drafts.c
    query = delete(policy_drafts).where(column.author == _owner(principal), column.text == text)
    with ledger.database.writing() as connection:
        connection.execute(query)


def _owner(principal: Principal) -> str:
    principal.require("compliance", None)
    return validate_author(principal.author).casefold()
