"""Turns what a gateway, a JWT or a request's body says about a caller into a context."""

from collections.abc import Callable, Mapping, Sequence
from hashlib import sha256
from typing import Any

from msgspec.structs import replace

from cacheledger.core.context import Context
from cacheledger.core.policy.model import IdentityFields, IdentitySource, Team

MAX_ID_CHARS = 256


def map_caller(
    source: IdentitySource, fields: IdentityFields, read: Callable[[str], object]
) -> Context | None:
    """`read` returns a header or a claim by name. The result is None if they lead to no one entity."""

    def first_id(names: Sequence[str] | None) -> str | None:
        return next(filter(None, (as_id(read(name)) for name in names or ())), None)

    team = Team(entity=source.entity) if source.entity else _find_team(source, fields.entity or (), read)
    if team is None:
        return None
    project = team.project or first_id(fields.project) or source.project
    return Context(team.entity, project, first_id(fields.user), first_id(fields.conversation))


def fill_from_body(context: Context, body: Mapping[str, Any], *, may_name_user: bool) -> Context:
    """Takes the user and the conversation from the body's standard fields, where the context has none."""
    user = context.user
    if user is None and may_name_user:
        metadata = body.get("metadata")
        in_metadata = metadata.get("user_id") if isinstance(metadata, dict) else None
        user = as_id(body.get("safety_identifier")) or as_id(body.get("user")) or as_id(in_metadata)
    return replace(
        context, user=user, conversation=context.conversation or as_id(body.get("prompt_cache_key"))
    )


def as_id(value: object) -> str | None:
    """Accepts text or a whole number. A long id is hashed, since cutting it could make two ids one."""
    if type(value) is int and value.bit_length() <= 128:
        return str(value)
    if not isinstance(value, str) or not value.strip():
        return None
    try:
        encoded = value.encode()
    except UnicodeError:
        return None
    return value if len(value) <= MAX_ID_CHARS else f"sha256:{sha256(encoded).hexdigest()}"


def _find_team(source: IdentitySource, names: Sequence[str], read: Callable[[str], object]) -> Team | None:
    """The first header or claim with a value decides. A list, as of groups, must name just one team."""
    for name in names:
        value = read(name)
        if ids := [*filter(None, map(as_id, value if isinstance(value, list) else [value]))]:
            known = source.teams or {each: Team(entity=each) for each in ids}
            teams = {known[each] for each in ids if each in known}
            return teams.pop() if len(teams) == 1 else None
    return None
