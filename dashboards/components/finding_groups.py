"""Draws the findings report's groups. Each count links to its findings."""

from dashboards.components import drilldown, url
from dashboards.components.page_context import PageContext
from dashboards.components.tables import draw_table
from ledger.reports.model import Column, Table

KIND_COLUMNS = ("severity", "code", "sensitivity", "owner", "writer_entity", "consumer")
VERDICT_LABELS = {"violation": "Violation", "unknown": "Undecided", "prevented": "Prevented"}
_VERDICT = Column(
    "verdict", "Verdict", "text", "A violation, undecided because a fact is missing, or prevented."
)


def draw_finding_groups(context: PageContext, groups: Table, title: str | None = None) -> None:
    table = drilldown.with_text_column(groups, _VERDICT, lambda row: VERDICT_LABELS[_verdict(row)])
    keys = (*KIND_COLUMNS, "engine", "verdict", "findings")
    draw_table(context, table, title=title, keys=keys, links={"findings": _group_link})


def _group_link(group: drilldown.Row) -> str:
    if group["engine"] is None:
        return url.link("residency")
    like = drilldown.query_for_row(
        group, "code", "sensitivity", "engine", "owner", "writer_entity", "consumer"
    )
    return url.link("findings", {"verdict": _verdict(group), **like})


def _verdict(group: drilldown.Row) -> str:
    return "prevented" if group["outcome"] == "prevented" else str(group["certainty"])
