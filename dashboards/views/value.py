"""Whether caching pays on each route, and the calculators."""

import streamlit as st

from dashboards.parts import markup, url
from dashboards.parts.files import draw_files
from dashboards.parts.report import draw_coverage, draw_figures, draw_notes
from dashboards.parts.tables import draw_table
from dashboards.parts.visit import Visit
from dashboards.views import View
from ledger.core.errors import BadInput
from ledger.core.money.calculators import FIELDS
from ledger.reports.finance.calculations import CALCULATORS, calculation
from ledger.reports.finance.value import caching_value


def draw(visit: Visit) -> None:
    report = caching_value(visit.reader, visit.filters())
    draw_coverage(report.coverage)
    draw_figures(visit, [figure for figure in report.figures if not figure.detail])
    draw_files(visit, report, "value")
    for table in report.tables:
        if not table.detail:
            draw_table(visit, table)
    _calculator(visit)
    draw_notes(report)


def _calculator(visit: Visit) -> None:
    markup.heading("Calculators")
    with st.container(width=320):
        titles = {name: title for name, (title, _, _) in CALCULATORS.items()}
        name = url.select("Work out", "calculator", titles, "memory")
    if name not in FIELDS:
        markup.remark("There is no such calculator. Choose another.")
        return
    texts = {}
    with st.container(horizontal=True):
        for field in FIELDS[name]:
            with st.container(width=230):
                texts[field.key] = url.text(field.label, field.key, field.default)
    try:
        answer = calculation(visit.reader, name, texts)
    except BadInput as error:
        markup.notice("warning", markup.sentence(str(error)))
        return
    draw_figures(visit, [figure for figure in answer.figures if not figure.detail])
    markup.remark(f"An empty field has the value shown in grey. {answer.notes[0]}")


VIEW = View("value", "Value of caching", "Finance", draw, order=-1)
