"""Draws the set-up checklist of the user's roles. Each step links to the page on which it is done."""

from collections.abc import Mapping
from itertools import groupby
from typing import Any

from dashboards.components import markup, url
from dashboards.components.markup import Html, tag
from dashboards.components.page_context import PageContext
from ledger.reports.model import Report

_ROLES = {
    "compliance": "Compliance",
    "finance": "Finance",
    "engineering": "Engineering",
    "operate": "Operations",
}
_PAGES = {
    "policy": "policy",
    "api-key": "api-keys",
    "identity": "api-keys",
    "public-prompt": "public-prompts",
    "rates": "rates",
    "owners": "owners",
    "budgets": "budgets",
    "usage": "imports",
    "close": "statements",
    "enforce": "readiness",
}
_TABS = {"budgets": {"show": "edit"}, "close": {"show": "close"}}
_ENGINE_SETTINGS = {
    "engine": (
        "Install cacheledger in the engine's environment, and start it with CACHELEDGER_ENGINE set to "
        "a name for it. Keep the consumer running. Give both the same CACHELEDGER_HOME as these dashboards "
        "or, across hosts, the same CACHELEDGER_KAFKA_URL."
    ),
    "enforce": "Restart the engine with CACHELEDGER_MODE=enforce.",
}


def draw_checklist(context: PageContext, report: Report) -> None:
    for role, steps in groupby(report.table("steps").rows, lambda row: row["role"]):
        markup.heading(_ROLES[role])
        markup.show(tag("ol", *(_step(context, each) for each in steps), css="cl-steps"))


def _step(context: PageContext, row: Mapping[str, Any]) -> Html:
    path = _PAGES.get(row["step"])
    state = "Done" if row["done"] else "Optional" if row["optional"] else "To do"
    lines = [row["explanation"]]
    if not row["done"] and row["step"] in _ENGINE_SETTINGS:
        lines.append(_ENGINE_SETTINGS[row["step"]])
    if not row["done"] and path == "policy" and not context.can_open(url.link(path)):
        lines.append("Ask a compliance officer.")
    return tag(
        "li",
        tag("p", *([markup.sign("good")] if row["done"] else []), state, css="cl-state"),
        tag(
            "div",
            tag(
                "p",
                context.anchor(row["title"], path and url.link(path, _TABS.get(row["step"]))),
                css="cl-lead",
            ),
            *(tag("p", line, css="cl-quiet") for line in lines),
        ),
        data_step=row["step"],
    )
