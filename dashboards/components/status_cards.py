"""Draws a report of `ledger.reports.status` as a card: a question, its answer, and links to the detail."""

from collections.abc import Mapping

from dashboards.components.markup import Html, sign, tag
from dashboards.components.page_context import PageContext
from ledger.reports.model import Report


def status_card(context: PageContext, status: Report, links: Mapping[str, str]) -> Html:
    level = status.value("level")
    times = [
        f"{figure.label}: {_format_recent(context, figure.value, status.coverage.as_of)}"
        for figure in status.figures
        if figure.kind == "time"
    ]
    return tag(
        "div",
        tag("p", status.title),
        tag("p", sign(level), tag("span", status.value("answer")), css="cl-value"),
        *(tag("p", line, css="cl-quiet") for line in (*times, *status.notes)),
        tag(
            "p",
            *(tag("a", text, href=href) for text, href in links.items() if context.can_open(href)),
            css="cl-onward",
        ),
        css=f"cl-card cl-answer cl-{level}",
    )


def _format_recent(context: PageContext, at_ms: int | None, now_ms: int) -> str:
    if not at_ms:
        return "none yet"
    minutes = (now_ms - at_ms) // 60_000
    if minutes == 0:
        return "under a minute ago"
    return f"{minutes} min ago" if 0 < minutes < 60 else f"{context.time(at_ms)[:16]} {context.zone.key}"
