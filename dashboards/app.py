"""The script that Streamlit runs for every draw. Start it with `cacheledger dashboard`."""

from functools import partial

import streamlit as st

from dashboards import page_frame, views
from dashboards.access import screens, session
from dashboards.components import markup, url


def _draw(view: views.View) -> None:
    if principal is None:
        page_frame.draw_unchecked_sign_in(view)
    elif viewer := view.viewer_for(principal):
        page_frame.draw_page(view, principal, viewer)
    else:
        screens.draw_access_denied(principal)


st.set_page_config(layout="wide", initial_sidebar_state=230)
principal, groups = session.begin_draw(), views.views_by_group()
pages = {
    view.path: st.Page(partial(_draw, view), title=view.title, url_path=view.path, default=not group)
    for group, members in groups.items()
    for view in members
}
# Streamlit's own menu would drop the filters from the URL.
chosen = st.navigation(list(pages.values()), position="hidden")
if principal is None:
    with st.sidebar:
        screens.draw_sign_out()
elif principal.rights:
    with st.sidebar.container(gap=None):
        st.html('<p class="cl-brand">cacheledger</p>')
        for group, members in groups.items():
            offered = [view for view in members if view.viewer_for(principal)]
            if group and offered:
                st.html(markup.tag("p", group, css="cl-group"))
            for view in offered:
                st.page_link(pages[view.path], query_params=url.shared_filters(), width="stretch")
    with st.sidebar:
        screens.draw_account(principal)
chosen.run()
