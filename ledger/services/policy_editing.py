"""The changes that forms make to a policy's text. Each returns the new text, which is valid, or raises."""

from collections.abc import Iterator, Mapping
from datetime import date, datetime
from typing import Any, Literal, NamedTuple

from cacheledger.core.errors import BadInput, NotFound
from cacheledger.core.policy.model import Permission, Policy
from cacheledger.core.policy.parser import parse_policy
from ledger.services.transaction import MAX_NAME_LENGTH, is_valid_name
from ledger.store.policy_text import Keyword, TomlChange, TomlPath, change_values

Section = Literal["jurisdictions", "entities", "projects", "engines", "transfers", "sharing"]

DRAFT = "the draft"
NOUNS: dict[Section, str] = {
    "jurisdictions": "place",
    "entities": "entity",
    "projects": "project",
    "engines": "engine",
    "transfers": "permission",
    "sharing": "permission",
}
_MAX_USES_NAMED = 5


class PolicyItem(NamedTuple):
    section: Section
    id: str
    entity: str | None = None
    """The entity of a project."""


def items_of(policy: Policy, section: Section, entity: str | None = None) -> Mapping[str, Any]:
    """The section's items by id."""
    if section == "projects":
        if entity is None or entity not in policy.entities:
            raise NotFound("choose the project's entity")
        return policy.entities[entity].projects
    items = getattr(policy, section)
    return items if isinstance(items, dict) else {each.id: each for each in items}


def with_item(text: str, item: PolicyItem, values: Mapping[str, Any], *, is_new: bool) -> str:
    """Adds or changes an item. `values` are by TOML key, None removes one, and other keys are kept."""
    policy, noun = parse_policy(text, DRAFT)[0], NOUNS[item.section]
    is_permission = item.section in ("transfers", "sharing")
    if is_new:
        item = item._replace(id=item.id.strip())
        if not is_valid_name(item.id):
            raise BadInput(f"give the {noun} an id, of 1 to {MAX_NAME_LENGTH} printable characters")
        taken = items_of(policy, item.section, item.entity).keys()
        if is_permission:
            taken = {each.id: each for each in (*policy.transfers, *policy.sharing)}.keys()
        if item.id in taken:
            raise BadInput(f"the draft already has the {noun} {item.id!r}; change that, or use another id")
    if values.get("name") is not None and not is_valid_name(values["name"]):
        raise BadInput(f"give the name in 1 to {MAX_NAME_LENGTH} printable characters")
    if is_permission:
        _check_permission(values)
    path = _path(policy, item, is_new)
    if not is_new:
        return _changed(text, [((*path, Keyword(key)), value) for key, value in values.items()])
    given = {key: value for key, value in values.items() if value is not None}
    return _changed(text, [(path, {"id": item.id, **given} if is_permission else given)])


def without_item(text: str, item: PolicyItem) -> str:
    """Refuses to remove a place or an entity that other rules still name."""
    policy = parse_policy(text, DRAFT)[0]
    path = _path(policy, item, is_new=False)
    if uses := list(dict.fromkeys(_uses(policy, item))):
        more = f" and {len(uses) - _MAX_USES_NAMED:,} more" if len(uses) > _MAX_USES_NAMED else ""
        raise BadInput(
            f"the {NOUNS[item.section]} {item.id!r} is still named by {', '.join(uses[:_MAX_USES_NAMED])}"
            f"{more}; change that first"
        )
    if item.section == "projects" and len(items_of(policy, "projects", item.entity)) == 1:
        path = path[:-1]
    return _changed(text, [(path, None)])


def with_settings(text: str, *, require_approval: bool, preset: str, ledger_place: str | None) -> str:
    policy = parse_policy(text, DRAFT)[0]
    changes: list[TomlChange] = [
        ((Keyword("require_approval"),), require_approval or None),
        ((Keyword("ledger"), Keyword("jurisdiction")), ledger_place),
    ]
    if preset != policy.preset:
        changes.append(((Keyword("preset"),), preset))
    return _changed(text, changes)


def with_effective(text: str, source: str, moment: date | datetime) -> str:
    """A moment is written with its offset from UTC, to the second."""
    parse_policy(text, source)
    value = moment.replace(microsecond=0) if isinstance(moment, datetime) else moment
    return _changed(text, [((Keyword("effective"),), value)], source)


def _changed(text: str, changes: list[TomlChange], source: str = DRAFT) -> str:
    text = change_values(text, changes)
    parse_policy(text, source)
    return text


def _path(policy: Policy, item: PolicyItem, is_new: bool) -> TomlPath:
    ids = list(items_of(policy, item.section, item.entity))
    if not is_new and item.id not in ids:
        raise NotFound(f"the draft has no {NOUNS[item.section]} {item.id!r}")
    if item.section in ("transfers", "sharing"):
        return Keyword(item.section), len(ids) if is_new else ids.index(item.id)
    if item.section == "projects":
        return Keyword("entities"), str(item.entity), Keyword("projects"), item.id
    return Keyword(item.section), item.id


def _check_permission(values: Mapping[str, Any]) -> None:
    if not values.get("from") or not values.get("to"):
        raise BadInput("choose where the data comes from, and where it may go")
    if values["from"] == values["to"]:
        raise BadInput("the two sides are the same, which needs no permission")
    if not values.get("sensitivities"):
        raise BadInput("choose at least one kind of data")
    if (values.get("valid_until") or date.max) < (values.get("valid_from") or date.min):
        raise BadInput("the last day comes before the first")


def _uses(policy: Policy, item: PolicyItem) -> Iterator[str]:
    permissions: tuple[Permission, ...] = ()
    if item.section == "jurisdictions":
        permissions = policy.transfers
        located: dict[str, Mapping[str, Any]] = {
            "entity": policy.entities,
            "engine": policy.engines,
            "provider": policy.providers,
        }
        for noun, items in located.items():
            for key, each in items.items():
                if item.id in (each.jurisdiction, *getattr(each, "regions", {}).values()):
                    yield f"the {noun} {each.name or key}"
        if policy.ledger.jurisdiction == item.id:
            yield "the ledger's own place"
    elif item.section == "entities":
        permissions = policy.sharing
        yield from (f"the limit {each.id}" for each in policy.exposure_limits if each.entity == item.id)
        for noun, sources in (("gateway", policy.gateways), ("issuer", policy.issuers)):
            for key, each in sources.items():
                if item.id in (each.entity, *(team.entity for team in each.teams.values())):
                    yield f"the {noun} {key}"
    yield from (f"the permission {each.id}" for each in permissions if item.id in (each.source, each.target))
