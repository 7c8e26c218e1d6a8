"""The Request lineage page: one request's segments, who computed each, and who reused them later."""

import streamlit as st

from dashboards.components import markup, url
from dashboards.components.layout import draw_links, pluralize
from dashboards.components.lineage_graph import lineage_graph
from dashboards.components.markup import tag
from dashboards.components.page_context import PageContext, PageLoader
from dashboards.components.project_filter import choose_project, link_to_project
from dashboards.components.prompt_bar import prompt_bar
from dashboards.components.report import draw_coverage, draw_figures, draw_notes, draw_report
from dashboards.components.tables import draw_table, requested_page
from dashboards.views import View
from ledger.reports.engineering.conclusions import detected_violations
from ledger.reports.model import Report

_FIGURES = ("entity", "project", "at_ms", "engine", "model")
_REFUSED_FIGURES = ("entity", "at_ms", "engine")
_TABLES_DRAWN_BY_NAME = (
    "segments",
    "misses",
    "decision",
    "missing_ids",
    "reuse_key_changes",
    "findings",
    "sources",
    "reusers",
    "consumers",
    "evictions",
    "receipt",
)
_FLAGS = ("violation", "undecided")


def draw(context: PageContext) -> None:
    with context.controls:
        wanted = url.text_input("Request", "request", "Request id, trace id or reference")
    if not wanted:
        _draw_newest_requests(context)
        return
    context.filters(period=False, entities=False)
    load = context.page_loader("lineage", request_id=wanted)
    report = load(context.reader, requested_page("consumers"))
    if report.tables[0].key == "requests":
        draw_coverage(report.coverage)
        draw_figures(context, report.figures)
        draw_table(context, report.tables[0], name="consumers", ask=load)
        draw_notes(report)
        return
    draw_coverage(report.coverage)
    refused = report.value("status") == "refused"
    figures = {figure.key: figure for figure in report.figures}
    draw_figures(context, [figures[key] for key in (_REFUSED_FIGURES if refused else _FIGURES)])
    _draw_identity(context, report)
    _draw_violations(report)
    if not refused:
        markup.heading("Prompt")
        markup.remark(_token_summary(report))
    if report.table("segments").rows:
        markup.show(*prompt_bar(context, report))
        markup.heading("Where it came from and went")
        markup.show(*lineage_graph(context, report))
    if (missed := report.table("misses")).rows:
        draw_table(context, missed)
    for explained in map(report.table, ("decision", "missing_ids")):
        if explained.rows:
            draw_table(context, explained, keys=("segment", "explanation"))
    if (changes := report.table("reuse_key_changes")).rows:
        draw_table(context, changes)
    if (found := report.table("findings")).rows:
        draw_table(context, found, keys=("segment", "certainty", "outcome", "code", "explanation", "policy"))
    if not refused:
        _draw_reuse_tables(context, report, load)
    for table in report.tables:
        if table.rows and table.key not in _TABLES_DRAWN_BY_NAME:
            draw_table(context, table)
    with st.expander("References and fingerprints"):
        names = {"request": "Reference", "trace_id": "Trace id"}
        markup.remark(
            " · ".join(f"{label}: {report.value(k)}" for k, label in names.items() if report.value(k))
        )
        draw_table(context, report.table("receipt"))
    draw_notes(report)


def _draw_reuse_tables(context: PageContext, report: Report, load: PageLoader) -> None:
    draw_table(context, report.table("segments"))
    keys = ("segment", "writer", "writer_entity", "owner", "written_ms", *_FLAGS, "tokens", "tier", "entry")
    draw_table(context, report.table("sources"), keys=keys)
    if (reusers := report.table("reusers")).rows:
        draw_table(context, reusers, keys=[each.key for each in reusers.columns if each.key != "first_ms"])
    later = ("writer_segment", "request", "consumer", "at_ms", *_FLAGS, "tokens", "tier", "entry")
    draw_table(context, report.table("consumers"), keys=later, ask=load)
    draw_table(context, report.table("evictions"))


def _draw_newest_requests(context: PageContext) -> None:
    filters = context.filters()
    load = context.page_loader("requests", filters=filters, project=choose_project(context, filters))
    draw_report(context, load(context.reader, requested_page("requests")), load)


def _draw_identity(context: PageContext, report: Report) -> None:
    names = {"request_id": "Request id", "agent": "Agent"}
    facts = [f"{label}: {report.value(key)}" for key, label in names.items() if report.value(key)]
    markup.show(tag("p", " · ".join([*facts, report.value("status").capitalize()]), css="cl-long"))
    links = {"Verify this entry": url.link("audit", {key: report.value(key) for key in ("log", "entry")})}
    if trace := report.value("trace_id"):
        links["All of this trace"] = url.link("lineage", {"request": trace})
    entity = report.value("entity")
    if hit_rate := link_to_project("misses", {"entity": entity, "project": report.value("project")}):
        links["This project's hit rate"] = hit_rate
    if entity and context.principal.has_right("operate", entity):
        target = {f"for_{key}": report.value(key) for key in ("entity", "project") if report.value(key)}
        what = "project" if report.value("project") else "entity"
        links[f"Pause reuse for this {what}"] = url.link("controls", target)
    draw_links(context, links)


def _draw_violations(report: Report) -> None:
    if violations := detected_violations(report):
        explanations = dict.fromkeys(row["explanation"] for row in violations)
        markup.notice(
            "bad", f"This request has {pluralize(len(violations), 'violation')} of policy.", explanations
        )


def _token_summary(report: Report) -> str:
    prompt, cached, output = (report.value(f"{part}_tokens") for part in ("prompt", "cached", "output"))
    reused = f", of which {cached:,} came from the cache ({cached / prompt:.1%})" if prompt and cached else ""
    return f"{pluralize(prompt, 'token')}{reused}. The output had {pluralize(output, 'token')}."


VIEW = View("lineage", "Request lineage", "Engineering", draw, order=2, reports=("lineage", "requests"))
