"""The script that Streamlit runs for every draw. Start it with `cacheledger dashboard`."""

from functools import partial
from itertools import groupby
from typing import Literal

import streamlit as st

from dashboards import page_frame, views
from dashboards.access import screens, session
from dashboards.components import markup, url
from dashboards.components.search_box import SEARCH_PATH, draw_search_box
from dashboards.menu import menu_for

_HOME_PATH = "overview"


def _draw(view: views.View) -> None:
    if principal is None:
        with st.sidebar:
            screens.draw_sign_out()
        page_frame.draw_unchecked_sign_in(view)
        return
    viewer = view.viewer_for(principal)
    if view.path == _HOME_PATH and not viewer and "operate" in principal.rights:
        st.switch_page(pages["controls"], query_params=url.shared_filters())
    if menu:
        with st.sidebar:
            _draw_menu(view)
            screens.draw_account(principal)
    if viewer:
        _draw_tabs(view)
        page_frame.draw_page(view, principal, viewer)
    else:
        screens.draw_access_denied(principal)


def _draw_menu(shown: views.View) -> None:
    st.html('<p class="cl-brand">cacheledger</p>')
    if principal and all_views[SEARCH_PATH].viewer_for(principal) and draw_search_box():
        st.switch_page(pages[SEARCH_PATH], query_params=url.shared_filters())
    with st.container(gap=None):
        for group, entries in groupby(menu, lambda entry: entry.group):
            if group:
                st.html(markup.tag("p", group, css="cl-group"))
            for entry in entries:
                # Streamlit marks a link only while its own page is open.
                _draw_link(shown, shown if shown in entry.pages else entry.pages[0], entry.title, "stretch")


def _draw_tabs(shown: views.View) -> None:
    """The row is drawn even if empty, so that what follows keeps its position from page to page."""
    with st.container(horizontal=True, gap="xxsmall", key="task-tabs"):
        for entry in menu:
            for view in entry.pages if shown in entry.pages and len(entry.pages) > 1 else ():
                _draw_link(shown, view, view.title, "content")


def _draw_link(shown: views.View, view: views.View, label: str, width: Literal["content", "stretch"]) -> None:
    query = url.shared_filters()
    if url.value("project") and shown.group == view.group == "Engineering":
        query["project"] = url.values("project")
    st.page_link(pages[view.path], label=label, query_params=query, width=width)


st.set_page_config(layout="wide", initial_sidebar_state=250)
principal = session.begin_draw()
menu = menu_for(principal) if principal else []
all_views = {view.path: view for members in views.views_by_group().values() for view in members}
pages = {
    path: st.Page(partial(_draw, view), title=view.title, url_path=path, default=path == _HOME_PATH)
    for path, view in all_views.items()
}
# Streamlit's own menu would drop the filters from the URL.
st.navigation(list(pages.values()), position="hidden").run()
