"""The form that sends failed budget alerts again."""

from functools import partial

from dashboards.components.page_context import PageContext
from dashboards.finance_forms.actions import FinanceForm, FinancePreview, draw_preview_and_confirm
from ledger.access import Principal
from ledger.services.alerts.actions import resend_failed_alerts

_FORM = FinanceForm("resend")
_MAX_SHOWN = 20


def draw_resend_form(context: PageContext) -> None:
    preview = partial(_preview, context)
    draw_preview_and_confirm(context, _FORM, preview, "Send them again", "Send the failed alerts again")


def _preview(context: PageContext, _: Principal) -> FinancePreview:
    """It lists the alerts of every entity, as all are sent, whichever entities the page shows."""
    ledger, rows = context.reader.ledger, context.report("budget-alerts").table("alerts").rows
    failed = [row for row in rows if row["state"] == "failed"]
    details = [
        f"{row['name']} reached {row['threshold']:.0%} of its budget, to {row['destination']}."
        for row in failed[:_MAX_SHOWN]
    ]
    if more := len(failed[_MAX_SHOWN:]):
        details.append(f"And {more:,} more.")

    def record(principal: Principal) -> list[str]:
        count = resend_failed_alerts(ledger, principal)
        return [f"Alerts that are waiting to be sent again: {count:,}, by {principal.author}."]

    return FinancePreview(f"Send the failed alerts again ({len(failed):,})?", details, record)
