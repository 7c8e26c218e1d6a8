"""The tabs that show a version's rules, and the history of versions."""

import streamlit as st

from dashboards.components import markup, url
from dashboards.components.downloads import draw_downloads
from dashboards.components.layout import draw_summary, visible_columns
from dashboards.components.markup import tag
from dashboards.components.page_context import PageContext
from dashboards.components.report import draw_coverage, draw_notes
from dashboards.components.tables import draw_table
from dashboards.views.policy.outcome import moment
from ledger.reports.model import Report, Table
from ledger.services.policies import read_policy

_STATES = {
    "in_force": "is in force, since",
    "to_come": "is scheduled for",
    "replaced": "has been replaced by a later one. Its date was",
}


def draw_rules(context: PageContext) -> None:
    report = context.report("policy-rules", version=url.number("version") or None)
    facts = {each.key: each.value for each in report.figures}
    draw_coverage(report.coverage)
    if facts:
        people = [f" Written by {facts['author']}."] if "author" in facts else []
        people += [f" Approved by {facts['approver']}."] if "approver" in facts else []
        when = moment(context, facts["effective_ms"])
        draw_summary(f"Version {facts['version']} {_STATES[facts['status']]} {when}.", *people)
    else:
        draw_summary(*report.notes)
    _draw_other_versions(context, facts.get("version", 0))
    if not facts and context.reader.viewer.entities is None and not context.reader.policies.versions:
        st.button("Write the first policy", type="primary", on_click=url.set_value, args=("tab", "edit"))
        return
    tables = {each.key: each for each in report.tables}
    if "engines" in tables:
        draw_table(context, tables["engines"])
    _draw_rule_list(tables["rules"])
    if facts.get("version", 0) > 1:
        draw_table(context, tables["changed_rules"])
    _draw_files(context, report, facts.get("version"))


def draw_history(context: PageContext) -> None:
    context.filters(period=False, entities=False)
    report = context.report("policy-history")
    table, sees_all = report.table("versions"), context.reader.viewer.entities is None
    keys = [each for each in visible_columns(table, "author", "approver") if each != "entry"]
    links = {"version": lambda row: url.link("policy", {"version": row["version"]})}
    draw_table(context, table, keys=(*keys, "entry") if sees_all else keys, links=links)
    draw_notes(report)


def _draw_other_versions(context: PageContext, shown: int) -> None:
    history, now = context.reader.policies, context.reader.now
    for each in (history.at(now), *history.scheduled(now)):
        if each.version not in (0, shown):
            link = context.anchor(f"Version {each.version}", url.link("policy", {"version": each.version}))
            state = "is in force" if each.effective <= now else f"is due on {moment(context, each.effective)}"
            markup.show(markup.boxed("info", tag("p", link, f" {state}.")))


def _draw_rule_list(table: Table) -> None:
    """All the rules under their topics, since a policy is read whole and not a page at a time."""
    topics: dict[str, list[str]] = {}
    for row in table.rows:
        topics.setdefault(row["topic"], []).append(row["rule"])
    markup.heading(table.title)
    entries = (
        markup.join([tag("dt", topic), *(tag("dd", rule) for rule in rules)])
        for topic, rules in topics.items()
    )
    markup.show(tag("dl", *entries))


def _draw_files(context: PageContext, report: Report, version: int | None) -> None:
    draw_downloads(context, report, f"policy-version-{version or 0}")
    if version and context.reader.viewer.entities is None:
        with st.expander("The text of this version, for experts"):
            st.code(read_policy(context.reader.ledger, context.principal, version).text, "toml")
