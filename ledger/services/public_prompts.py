"""Public prompts: the services that approve a text or a tool set for every entity, and undo that."""

from typing import Any, NamedTuple

import msgspec

from cacheledger.core.controls import MAX_PUBLIC_PROMPTS
from cacheledger.core.credentials import find_credentials
from cacheledger.core.errors import BadInput, NotFound
from cacheledger.core.public_prompts import text_digest, tools_digest, visible_characters
from ledger.access import Principal
from ledger.ledger import Ledger
from ledger.services.controls.actions import LoggedTarget, PublicPromptApproved, PublicPromptRemoved
from ledger.services.controls.active import active_public_prompts
from ledger.services.controls.publisher import ControlResult, try_to_publish
from ledger.services.controls.reasons import record_with_reason
from ledger.services.controls.size import require_public_prompts_fit
from ledger.services.transaction import MAX_NAME_LENGTH, AdminTransaction, admin_transaction, is_valid_name
from ledger.store.admin_log import RecordedAction

MAX_PROMPT_BYTES = 2 * 1024 * 1024
MIN_CHARACTERS = 20
"""Not counting white space. Messages would begin with a shorter text by chance."""

_NO_REASON = "Not given."


class Approval(NamedTuple):
    entry: int
    """The approval's id."""
    action: PublicPromptApproved
    new: bool
    """False if the same content was already approved, in which case nothing was recorded."""
    publish_error: str | None


def check_public_prompt(
    ledger: Ledger, principal: Principal, name: str, content: str
) -> PublicPromptApproved:
    """Returns what `approve_public_prompt` would record. Raises BadInput if that is nothing."""
    principal.require("compliance", None)
    action = _read_approval(name.strip(), content)
    with ledger.database.reading() as connection:
        if same := _same_content(active_public_prompts(connection), action):
            raise BadInput(f"this content is already approved, as {same.act.name!r}")
    return action


def approved_names(ledger: Ledger, principal: Principal) -> list[str]:
    principal.require("compliance", None)
    with ledger.database.reading() as connection:
        return sorted(each.act.name for each in active_public_prompts(connection))


def approve_public_prompt(
    ledger: Ledger, principal: Principal, name: str, content: str, reason: str | None = None
) -> Approval:
    """Lets every entity share the cached state of `content`: a text, or a tool set in JSON."""
    principal.require("compliance", None)
    action = _read_approval(name.strip(), content)
    with admin_transaction(ledger, principal) as transaction:
        if same := _same_content(active_public_prompts(transaction.connection), action):
            entry, action = same.entry, same.act
        else:
            entry = record_with_reason(transaction, action, _NO_REASON if reason is None else reason)
            require_public_prompts_fit(transaction.connection)
    return Approval(entry, action, same is None, try_to_publish(ledger))


def remove_public_prompt(
    ledger: Ledger, principal: Principal, name_or_id: str, reason: str | None = None
) -> ControlResult:
    """Ends an approval. The result's entry is the removal, which engines acknowledge in turn."""
    principal.require("compliance", None)
    given = name_or_id.strip()
    with admin_transaction(ledger, principal) as transaction:
        active = active_public_prompts(transaction.connection)
        found = next((each for each in active if given in (each.act.name, str(each.entry))), None)
        if found is None:
            raise NotFound(f"no public prompt {given!r} is approved")
        entry = _remove(transaction, found, _NO_REASON if reason is None else reason)
    return ControlResult(entry, try_to_publish(ledger))


def _same_content(
    active: list[RecordedAction[PublicPromptApproved]], action: PublicPromptApproved
) -> RecordedAction[PublicPromptApproved] | None:
    """The approval of the same content, if there is one. If not, the name must be free, and a place too."""
    if same := next((each for each in active if each.act.digest == action.digest), None):
        return same
    if any(each.act.name == action.name for each in active):
        raise BadInput(f"other content is approved as {action.name!r}; remove that, or use another name")
    if len(active) >= MAX_PUBLIC_PROMPTS:
        raise BadInput(f"{MAX_PUBLIC_PROMPTS:,} prompts are approved, which is the limit; remove one first")
    return None


def _remove(
    transaction: AdminTransaction, approval: RecordedAction[PublicPromptApproved], reason: str
) -> int:
    approved = approval.act
    action = PublicPromptRemoved(
        aim=approved.aim, approval=approval.entry, name=approved.name, digest=approved.digest
    )
    return record_with_reason(transaction, action, reason)


def _read_approval(name: str, content: str) -> PublicPromptApproved:
    if not is_valid_name(name) or name.isdecimal():
        raise BadInput(
            f"give the prompt a name of 1 to {MAX_NAME_LENGTH} printable characters, not all digits"
        )
    if len(content.encode(errors="replace")) > MAX_PROMPT_BYTES:
        raise BadInput(f"the prompt is larger than the limit of {MAX_PROMPT_BYTES} bytes")
    if "\0" in content:
        raise BadInput("the prompt is not text; save it as UTF-8")
    if found := find_credentials(content):
        line = content.count("\n", 0, found[0].end - 1) + 1
        raise BadInput(f"line {line} seems to hold a credential ({found[0].rule}), so it cannot be public")
    if tools := _read_tool_set(content):
        return PublicPromptApproved(
            aim=LoggedTarget(), name=name, digest=tools_digest(tools), length=len(tools), tools=True
        )
    length = len(visible_characters(content))
    if length < MIN_CHARACTERS:
        raise BadInput(
            f"the text is too short to approve: it needs {MIN_CHARACTERS} characters besides white space, "
            f"and has {length}"
        )
    return PublicPromptApproved(aim=LoggedTarget(), name=name, digest=text_digest(content), length=length)


def _read_tool_set(content: str) -> list[dict[str, Any]] | None:
    """Returns None for a text. Content that begins like a tool set must be one, or no request would match."""
    opening = visible_characters(content)
    if not opening.startswith(("[{", '{"')):
        return None
    try:
        document = msgspec.json.decode(content.removeprefix("\ufeff"))
    except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
        if opening.startswith(('[{"', '{"tools"')):
            raise BadInput(f"it begins like a tool set, but is not valid JSON: {error}") from None
        return None
    if isinstance(document, dict):
        if "tools" not in document and not document.keys() & {
            "function",
            "parameters",
            "input_schema",
            "messages",
        }:
            return None  # A prompt may itself be written in JSON.
        document = document.get("tools")
    if not isinstance(document, list) or not document or not all(map(_is_tool, document)):
        raise BadInput(
            'a tool set is a JSON list of tools that each have a name, alone or under the key "tools"'
        )
    return document


def _is_tool(tool: object) -> bool:
    schema = tool.get("function", tool) if isinstance(tool, dict) else None
    return isinstance(schema, dict) and isinstance(schema.get("name"), str)
