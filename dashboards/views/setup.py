"""The Set-up page: what is left to do before the user's pages have something to show."""

from dashboards.components.checklist import draw_checklist
from dashboards.components.layout import draw_summary, pluralize
from dashboards.components.page_context import PageContext
from dashboards.views import View


def draw(context: PageContext) -> None:
    report = context.report("setup")
    left = sum(not (row["done"] or row["optional"]) for row in report.table("steps").rows)
    draw_summary(f"{pluralize(left, 'step')} left to do." if left else "Every necessary step is done.")
    draw_checklist(context, report)


VIEW = View("setup", "Set-up", "", draw, order=1, reports=("setup",), needs_events=False)
