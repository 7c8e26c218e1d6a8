"""The script that Streamlit runs for every draw. Start it with `cacheledger dashboard`."""

from functools import partial

import streamlit as st

from dashboards import frame, views
from dashboards.parts import url

st.set_page_config(layout="wide", initial_sidebar_state=230)
groups = {
    group: [
        st.Page(partial(frame.draw, view), title=view.title, url_path=view.path, default=not group)
        for view in members
    ]
    for group, members in views.grouped().items()
}
# Streamlit's own menu would drop the filters from the URL.
chosen = st.navigation({str(group): pages for group, pages in groups.items()}, position="hidden")
with st.sidebar.container(gap=None):
    for group, pages in groups.items():
        st.html(f'<p class="cl-group">{group}</p>' if group else '<p class="cl-brand">cacheledger</p>')
        for page in pages:
            st.page_link(page, query_params=url.shared(), width="stretch")
chosen.run()
