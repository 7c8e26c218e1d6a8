"""A form whose action is reviewed and then confirmed. Changing any field withdraws the review.

It is not an `st.form`, which would hide a change from the server until the next submit.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Generic, NamedTuple, TypeVar

import streamlit as st

from cacheledger.core.errors import BadInput
from dashboards.components import markup
from dashboards.components.author import AUTHOR_KEY
from dashboards.components.page_context import PageContext
from ledger.services.controls.resolver import NearMiss, ResolvedTarget
from ledger.services.controls.subjects import linked_handles
from ledger.services.review import TargetReview

ActionT = TypeVar("ActionT")

_ANOTHER_ID = "\0another"


class ReviewedAction(NamedTuple, Generic[ActionT]):
    """It may name a person, so it stays out of the URL."""

    action: ActionT
    question: str
    details: Sequence[str]
    resolved: ResolvedTarget | None = None
    review: TargetReview | None = None


class ReviewedForm(Generic[ActionT]):
    """Keeps its state in the session, under `name`. Give every field a key from `key`."""

    def __init__(self, name: str) -> None:
        self._name = name

    def key(self, field: str) -> str:
        return f"{self._prefix()}{field}"

    def empty(self) -> None:
        st.session_state[f"{self._name}-number"] = st.session_state.get(f"{self._name}-number", 0) + 1

    def withdraw(self) -> None:
        st.session_state.pop(f"{self._name}-reviewed", None)

    def choose_action(self, labels: Mapping[str, str], on_change: Callable[[], None] | None = None) -> str:
        key = f"{self._name}-action"
        return st.radio(
            "Action", list(labels), 0, labels.__getitem__, key, on_change=on_change, horizontal=True
        )

    def choose_id(
        self, label: str, options: Mapping[str, str], placeholder: str, given: str = "", other: bool = True
    ) -> str | None:
        """A menu in which typing only searches. With `other`, its last option asks for a new id."""
        labels = {**options, **({_ANOTHER_ID: "Another id…"} if other else {})}
        index = list(labels).index(given) if given in labels else None
        chosen = st.selectbox(
            label, labels, index, labels.__getitem__, self.key(label), placeholder=placeholder
        )
        if chosen != _ANOTHER_ID:
            return chosen
        # An empty id is refused. None would mean any.
        return st.text_input(f"{label} id", key=self.key(f"{label}-other")).strip()

    def submit(self, label: str, run: Callable[[bool], ReviewedAction[ActionT] | None]) -> None:
        """Draws the button. `run` gets whether the ids are meant as typed, and returns what to confirm."""
        if st.button(label, f"{self._name}-submit"):
            self._run(run, exact=False)

    def draw_outcome(
        self,
        context: PageContext,
        run: Callable[[bool], ReviewedAction[ActionT] | None],
        confirm_label: str,
        confirm: Callable[[ActionT], None],
    ) -> ReviewedAction[ActionT] | None:
        """Draws the refusal or the review of the fields as they now are, and returns any review."""
        outcome = self._outcome(context)
        if isinstance(outcome, NearMiss):
            markup.notice("warning", markup.sentence(outcome.problem), ["Correct it, unless it is a new id."])
            if st.button("It is meant as typed", f"{self._name}-exact"):
                self._run(run, exact=True)
                st.rerun()
        elif isinstance(outcome, BadInput):
            markup.notice("warning", markup.sentence(str(outcome)))
        elif outcome is not None:
            self._draw_review(context, outcome, confirm_label, confirm)
            return outcome
        return None

    def _draw_review(
        self,
        context: PageContext,
        shown: ReviewedAction[ActionT],
        label: str,
        confirm: Callable[[ActionT], None],
    ) -> None:
        def on_confirm() -> None:
            """Runs before the page is drawn again, so the action waits for no report."""
            if self._outcome(context) is shown:  # The click may arrive together with a change of a field.
                self.withdraw()
                confirm(shown.action)

        review = shown.review
        touched = review.lines(lambda at: f"{context.time(at)} {context.zone.key}") if review else ()
        markup.notice("warning", shown.question, [*touched, *shown.details])
        for warning in review.warnings if review else ():
            markup.notice("warning", warning)
        with st.container(horizontal=True):
            # The key depends on what is shown, so a click can confirm nothing else.
            st.button(
                label, f"{self._name}-confirm-{hash(shown.action)}", on_click=on_confirm, type="primary"
            )
            st.button("Cancel", on_click=self.withdraw)

    def _run(self, run: Callable[[bool], ReviewedAction[ActionT] | None], exact: bool) -> None:
        self.withdraw()
        outcome: ReviewedAction[ActionT] | BadInput | None
        try:
            outcome = run(exact)
        except BadInput as error:
            outcome = error.with_traceback(None)
        if outcome is None:
            st.rerun()
        st.session_state[f"{self._name}-reviewed"] = self._fields(), outcome

    def _outcome(self, context: PageContext) -> ReviewedAction[ActionT] | BadInput | None:
        outcome: ReviewedAction[ActionT] | BadInput | None
        fields, outcome = st.session_state.get(f"{self._name}-reviewed", ({}, None))
        now = self._fields()
        outdated = any(now.get(name) != value for name, value in fields.items())
        if isinstance(outcome, ReviewedAction) and outcome.resolved:
            handles = outcome.resolved.logged.holders  # Their figures must not outlast an erasure.
            outdated = outdated or len(linked_handles(context.reader.ledger, handles)) < len(handles)
        if outdated:
            self.withdraw()
        return None if outdated else outcome

    def _fields(self) -> dict[str, object]:
        names = (name for name in map(str, st.session_state) if name.startswith((self._prefix(), AUTHOR_KEY)))
        fields = {name: st.session_state[name] for name in names}
        return fields | {"action": st.session_state.get(f"{self._name}-action")}

    def _prefix(self) -> str:
        """It changes after each recorded action, which empties the fields."""
        return f"{self._name}-field-{st.session_state.get(f'{self._name}-number', 0)}-"
