"""The person or document that the search box hands to a page, in the session so that no URL holds the id."""

from collections.abc import Collection
from typing import NamedTuple

import streamlit as st

ID_HELP = "The id that your applications use, or the ledger's own reference (its handle)."


class HandedSubject(NamedTuple):
    kind: str
    entity: str
    id: str


def take_handed_subject(entities: Collection[str]) -> HandedSubject | None:
    """Returns it once, if it is of one of these entities. It only fills a form: nothing is looked up yet."""
    handed = st.session_state.pop("look-up", None)
    return HandedSubject(**handed) if handed and handed["entity"] in entities else None
