"""The frame of every page: its title, the messages for an empty or failing ledger, and live refresh."""

import time
from pathlib import Path

import streamlit as st

from cacheledger.core.entries import ADMIN_LOG
from cacheledger.core.errors import BadInput, CheckFailed, Unavailable
from dashboards import served_ledger, views
from dashboards.access import session
from dashboards.components import markup, url
from dashboards.components.checklist import draw_checklist
from dashboards.components.layout import draw_summary
from dashboards.components.page_context import PageContext
from dashboards.views import View
from ledger.access import Principal, Viewer
from ledger.analytics.query_cache import CachingReader
from ledger.reports.finance.books import books_zone

POLL_INTERVAL_S = 1.5
MAX_PAGE_AGE_S = 30
"""A page is redrawn this often even with no new entry, so that it shows an engine going silent."""

_STYLE = f"<style>{Path(__file__).with_name('style.css').read_text(encoding='utf-8')}</style>"
_SCRIPT = f"<script>{Path(__file__).with_name('page.js').read_text(encoding='utf-8')}</script>"
_UNAVAILABLE = "The ledger cannot be read just now. This page keeps trying."


def draw_page(view: View, principal: Principal, viewer: Viewer) -> None:
    _draw_title(view)
    url.apply_widget_changes(view.path)
    shown = None
    with st.container():
        try:
            with CachingReader(served_ledger.ledger(), viewer, wait=False) as reader:
                shown = reader.positions
                zone = books_zone(reader.ledger) if view.uses_books_zone else "UTC"
                context = PageContext(reader, principal, _forbidden_paths(principal), zone)
                if not view.needs_events or any(
                    size for log, size in reader.sizes.items() if log != ADMIN_LOG
                ):
                    view.draw(context)
                else:
                    draw_summary("Nothing has been recorded yet. These steps get you started.")
                    draw_checklist(context, context.report("setup"))
        except BadInput as error:
            markup.notice("warning", markup.sentence(str(error)))
            markup.show(markup.tag("a", "Reset this page", href=f"./{view.path}".removesuffix("overview")))
        except CheckFailed as error:
            markup.notice("bad", *markup.refusal(error))
        except Unavailable as error:
            shown = None
            markup.notice("bad", _UNAVAILABLE, [markup.for_engineers(error)])
    _finish_draw(view, principal, shown)


def draw_unchecked_sign_in(view: View) -> None:
    """Stands in for the page while the database cannot say whether this user has signed out."""
    _draw_title(view)
    markup.notice("bad", _UNAVAILABLE, ["Nothing is shown until your sign-in can be checked."])
    _finish_draw(view, None, None)


def _draw_title(view: View) -> None:
    st.set_page_config(page_title=f"{view.title} · cacheledger")
    st.html(_STYLE)
    st.title(view.title, anchor=False)


def _finish_draw(view: View, principal: Principal | None, shown: dict[str, int] | None) -> None:
    st.html(markup.tag("div", css="cl-unseen") + _SCRIPT, unsafe_allow_javascript=True)
    drawn_at = time.monotonic()
    st.html(markup.tag("div", css="cl-drawn", data_page=view.path, data_at=str(drawn_at)))
    _redraw_on_change(principal, shown, drawn_at)


def _forbidden_paths(principal: Principal) -> set[str]:
    return {
        view.path
        for group in views.views_by_group().values()
        for view in group
        if not view.viewer_for(principal)
    }


@st.fragment(run_every=POLL_INTERVAL_S)
def _redraw_on_change(principal: Principal | None, shown: dict[str, int] | None, drawn_at: float) -> None:
    """Redraws the page if a log has grown, or if the user's rights have changed or ended.

    `shown` has the sizes drawn, or is None after a failed read.
    """
    age_s = time.monotonic() - drawn_at
    if age_s < POLL_INTERVAL_S / 2:
        return
    url.sync_with_browser()
    try:
        sizes = served_ledger.ledger().sizes()
    except (Unavailable, BadInput):
        sizes = None
    if sizes != shown or age_s > MAX_PAGE_AGE_S or session.principal_if_known() != principal:
        st.rerun()
