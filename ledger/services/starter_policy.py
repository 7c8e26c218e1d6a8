"""A ledger's first policy: the commented example, or the same with the user's own teams, or with no names."""

import json
from collections.abc import Mapping, Sequence
from importlib.resources import files

ENGINE = "main"
"""The name of the one engine in a policy that is written for teams."""


def example_policy() -> str:
    return (files("ledger.services") / "starter-policy.toml").read_text(encoding="utf-8")


def policy_for_teams(teams: Sequence[str], jurisdiction: str | None) -> str:
    """Replaces the example's names. Each team is an entity, and a jurisdiction is never guessed."""
    site = [f"jurisdiction = {_quoted(jurisdiction)}"] if jurisdiction else []
    located = f"{{ {site[0]} }}" if site else "{}"
    return _example_with(
        {
            "[jurisdictions]": [f"{_quoted(jurisdiction)} = {{}}"] if jurisdiction else [],
            "[entities]": [f"{_quoted(team)} = {located}" for team in teams],
            "[engines]": [f"{ENGINE} = {located}"],
            "[ledger]": site,
        }
    )


def blank_policy() -> str:
    """The example's settings, with no entity, jurisdiction or engine."""
    return _example_with(dict.fromkeys(("[jurisdictions]", "[entities]", "[engines]", "[ledger]"), ()))


def _example_with(tables: Mapping[str, Sequence[str]]) -> str:
    """`tables` has the lines that replace those under each header."""
    paragraphs = []
    for paragraph in example_policy().split("\n\n"):
        lines = paragraph.split("\n")
        for header in tables.keys() & set(lines):
            lines[lines.index(header) + 1 :] = tables[header]
        paragraphs.append("\n".join(lines))
    return "\n\n".join(paragraphs)


def _quoted(name: str) -> str:
    return json.dumps(name, ensure_ascii=False)  # A JSON string is a TOML string too.
