"""Changes one value in a policy's text, and keeps its comments, its layout and every other value."""

from collections.abc import Mapping, MutableMapping, MutableSequence, Sequence
from contextlib import suppress
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError
from tomlkit.items import AoT, Item, Table

from cacheledger.core.errors import BadInput
from cacheledger.core.toml import parse_toml


class Keyword(str):
    """A key of the policy's own, which the text may have in any letter case. A user's id matches exactly."""


TomlPath = Sequence[str | int]
"""The keys down to a value. A number is a position in a list, and the list's length appends to it."""
TomlChange = tuple[TomlPath, Any]
"""The value None removes the key."""


def without_setting(text: str, setting: str) -> str:
    if not any(key.lower() == setting for key in parse_toml(text)):
        return text
    return change_values(text, [((Keyword(setting),), None)])


def change_values(text: str, changes: Sequence[TomlChange]) -> str:
    """tomlkit cannot edit every layout, so its result must equal the same changes made to the plain data."""
    expected = parse_toml(text)
    for path, value in changes:
        _change(expected, path, value)
    with suppress(TOMLKitError, ValueError):
        for path, value in changes:
            text = _change_text(text, path, value)
        if _pruned(parse_toml(text)) == _pruned(expected):
            return text
    raise BadInput("the layout of the policy's text does not allow this change; make it in the text itself")


def _change_text(text: str, path: TomlPath, value: Any) -> str:
    document = tomlkit.parse(text)
    if len(path) == 1 and value is not None and _spelling(document, path[0]) not in document:
        # Appended, it would come between the first table and the comment above that.
        return tomlkit.dumps({str(path[0]): value}) + text
    _change(document, path, value)
    changed = tomlkit.dumps(document)
    return _with_following_comments(text, changed) if value is None else changed


def _with_following_comments(before: str, after: str) -> str:
    """Puts back the comments that ended a removed table, since they introduce the next one."""
    old, new = before.split("\n"), after.split("\n")
    ending: list[str] = []
    while old and new and old[-1] == new[-1]:
        ending.append(new.pop())
        old.pop()
    while len(old) > len(new) and old[-1].lstrip()[:1] in ("", "#"):
        ending.append(old.pop())
    return "\n".join([*new, *reversed(ending)])


def _change(node: Any, path: TomlPath, value: Any) -> None:
    key, rest = _spelling(node, path[0]), path[1:]
    exists = key < len(node) if isinstance(key, int) else key in node
    if exists and rest:
        _change(node[key], rest, value)
    elif exists and value is None:
        del node[key]
    elif exists and _plain(node[key]) != value:
        node[key] = value
    elif not exists and value is not None:
        for step in reversed(rest):
            value = [value] if isinstance(step, int) else {str(step): value}
        _add(node, key, value)


def _plain(value: Any) -> Any:
    """tomlkit's own date equals any time on that day."""
    return value.unwrap() if isinstance(value, Item) else value


def _add(node: Any, key: str | int, value: Any) -> None:
    """A table ends with the comments that introduce the next one, so what is new goes before those."""
    last = node[-1] if isinstance(node, AoT) and node else node
    body = last.value.body if isinstance(last, Table) else []
    comments: list[Any] = []
    while body and body[-1][0] is None:
        comments.insert(0, body.pop())
    if isinstance(node, tomlkit.TOMLDocument) and isinstance(value, dict):
        node[str(key)] = {name: _inline(each) for name, each in value.items()}
    elif isinstance(node, MutableSequence):
        node.append(value if isinstance(node, AoT) else _inline(value))
    else:
        node[key] = value if isinstance(node, tomlkit.TOMLDocument) else _inline(value)
    (node[-1].value.body if isinstance(node, AoT) else body).extend(comments)


def _inline(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    table = tomlkit.inline_table()
    table.update({key: _inline(each) for key, each in value.items()})
    return table


def _spelling(node: Any, key: str | int) -> Any:
    if isinstance(key, Keyword) and isinstance(node, MutableMapping):
        return next((each for each in node if each.lower() == key), str(key))
    return key


def _pruned(document: Mapping[str, Any]) -> dict[str, Any]:
    """A top-level table or list that is empty means the same as none, and tomlkit may drop it."""
    return {key: each for key, each in document.items() if each not in ({}, [])}
