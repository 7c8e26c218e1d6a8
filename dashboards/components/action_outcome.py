"""The result of a confirmed action, kept in the session so that a redraw does not take it away."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import streamlit as st

from cacheledger.core.errors import BadInput, CheckFailed, Unavailable
from dashboards.components import markup
from ledger.ledger import Ledger
from ledger.services.controls.publisher import can_publish

ArgumentT = TypeVar("ArgumentT")

_SCROLL_TO_TOP = (
    '<div class="cl-unseen"></div>'
    "<script>document.querySelector('[data-testid=stMain]').scrollTo(0, 0)</script>"
)


class OutcomeMessage(NamedTuple):
    tone: markup.Tone
    text: str
    details: Sequence[str] = ()


class ActionOutcome:
    def __init__(self, name: str) -> None:
        self._key = f"{name}-outcome"

    def of(self, action: Callable[[ArgumentT], OutcomeMessage]) -> Callable[[ArgumentT], None]:
        """Returns a callback that runs the action, and keeps its message or its refusal."""

        def run(argument: ArgumentT) -> None:
            try:
                self.keep(action(argument))
            except (BadInput, CheckFailed, Unavailable) as error:
                self.keep(OutcomeMessage("bad", *markup.refusal(error)))

        return run

    def keep(self, message: OutcomeMessage) -> None:
        st.session_state[self._key] = message
        st.session_state[f"{self._key}-new"] = True

    def clear(self) -> None:
        st.session_state.pop(self._key, None)

    def draw(self) -> None:
        """Draws one element, with or without a message, so that the fields after it keep their place."""
        if message := st.session_state.get(self._key):
            markup.notice(*message)
        else:
            st.empty()

    def draw_at_top(self) -> None:
        """As `draw`, and scrolls up to a new message, since its button may be far below."""
        self.draw()
        if st.session_state.pop(f"{self._key}-new", False):
            st.html(_SCROLL_TO_TOP, unsafe_allow_javascript=True)


def sent_to_engines(ledger: Ledger, done: str, publish_error: str | None, *more: str) -> OutcomeMessage:
    """The message for a recorded change that engines need. Only their own replies show that they have it."""
    if publish_error:
        unsent = "It could not be sent to the engines yet. The ledger's background service keeps trying."
        return OutcomeMessage("warning", done, [unsent, markup.for_engineers(publish_error), *more])
    sent = "It is published" if can_publish(ledger) else "The ledger's background service will publish it"
    return OutcomeMessage("good", done, [f"{sent} for the engines. See below whether they have it.", *more])
