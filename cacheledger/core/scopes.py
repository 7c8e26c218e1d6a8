"""Scopes and sensitivities, and how they combine along a prompt.

A scope is the set of ids that a recipient must have in common with the writer. Users and conversations may
span projects, so the intersection of two scopes can need several ids at once, as in `project+user`. Every id
is qualified by its entity, and a turn by its conversation.

Nobody declares scope `api_key`. `nearest_scope` gives it to a request with no narrower id, so it is never
combined with another id.
"""

from collections.abc import Set
from functools import cache
from typing import Literal, NamedTuple, cast, get_args

DeclaredScope = Literal["none", "turn", "conversation", "user", "project", "entity", "public"]
Scope = Literal[
    "none",
    "turn",
    "conversation",
    "user",
    "project",
    "entity",
    "public",
    "user+turn",
    "user+conversation",
    "project+turn",
    "project+conversation",
    "project+user",
    "project+user+turn",
    "project+user+conversation",
    "api_key",
]
IdName = Literal["project", "user", "conversation", "turn"]
"""The ids that a declared scope can need and an identified request can lack."""
SharingMode = Literal["global", "segment", "entity", "conversation"]
"""Who shares a simulated cache, in a replay or a what-if."""
Sensitivity = Literal["public", "internal", "confidential", "personal", "secret"]

SENSITIVITIES: tuple[Sensitivity, ...] = get_args(Sensitivity)
_ID_NAMES: tuple[IdName, ...] = get_args(IdName)
_NARROWEST_FIRST = ("conversation", "user", "project", "api_key", "entity")


class Identity(NamedTuple):
    """The ids that scopes compare. None is an id that the request did not carry."""

    entity: str | None = None
    project: str | None = None
    user: str | None = None
    conversation: str | None = None
    turn: str | None = None
    api_key: str | None = None


@cache
def required_ids(scope: Scope) -> frozenset[str]:
    """Returns the `Identity` fields that must match. Scope `none` also needs an id that nobody has."""
    if scope == "public":
        return frozenset()
    if scope == "none":
        return frozenset({*Identity._fields, "none"})
    ids = {"entity", *scope.split("+")}
    return frozenset(ids | {"conversation"} if "turn" in ids else ids)


_SCOPES_BY_IDS = {required_ids(scope): cast(Scope, scope) for scope in get_args(Scope)}


@cache
def intersect_scopes(first: Scope, second: Scope) -> Scope:
    """Returns the scope of the recipients who are in both."""
    if "none" in (first, second):
        return "none"
    return _scope_with_ids(required_ids(first) | required_ids(second))


def scope_allows(scope: Scope, shared: Scope) -> bool:
    """Whether a recipient who has `shared` in common with the writer is inside `scope`."""
    return required_ids(scope) <= required_ids(shared)


def missing_ids(scope: Scope, identity: Identity) -> tuple[IdName, ...]:
    """Returns the ids that the scope needs and the request lacks. No id would help scope `none`."""
    needed = () if scope == "none" else required_ids(scope)
    return tuple(name for name in _ID_NAMES if name in needed and getattr(identity, name) is None)


def nearest_scope(scope: Scope, identity: Identity, ceiling: Scope = "public") -> Scope:
    """Returns `scope`, with the narrowest id that the request has in place of those that it lacks.

    The scope's other ids still hold. The result is never wider than the entity or than `ceiling`, so it still
    needs a missing id if the ceiling does. Only whether each id is None matters, not its value.
    """
    if identity.entity is None or not missing_ids(scope, identity):
        return scope
    present = {name for name, value in zip(Identity._fields, identity, strict=True) if value is not None}
    narrowest = next(name for name in _NARROWEST_FIRST if name in present)
    return intersect_scopes(_scope_with_ids(required_ids(scope) & present | {narrowest}), ceiling)


def higher_sensitivity(first: Sensitivity, second: Sensitivity) -> Sensitivity:
    return max(first, second, key=SENSITIVITIES.index)


def shared_scopes(writer: Identity, recipient: Identity) -> tuple[Scope, Scope]:
    """Returns the narrowest scope that the two are known to share, and the narrowest that they might."""
    pairs = list(zip(Identity._fields, writer, recipient, strict=True))
    same = {name for name, left, right in pairs if left is not None and left == right}
    missing = {name for name, left, right in pairs if left is None or right is None}
    return _scope_with_ids(same), _scope_with_ids(same | missing)


def _scope_with_ids(ids: Set[str]) -> Scope:
    if "entity" not in ids:
        return "public"
    ids = frozenset(ids if "conversation" in ids else ids - {"turn"})
    return _SCOPES_BY_IDS[ids if ids.isdisjoint(_ID_NAMES) else ids - {"api_key"}]
