"""The Verify page: checks every entry of the ledger against its signatures, and gives a record of that."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import streamlit as st

from cacheledger.core.errors import BadInput, CheckFailed
from dashboards.access import session
from dashboards.components import markup, url
from dashboards.components.author import ask_author
from dashboards.components.downloads import draw_downloads
from dashboards.components.layout import draw_links
from dashboards.components.page_context import PageContext
from dashboards.components.report import draw_figures, draw_notes
from dashboards.components.reviewed_form import ReviewedAction, ReviewedForm
from dashboards.components.tables import draw_table
from dashboards.views import View
from ledger.reports.catalogue.runner import run_report
from ledger.reports.model import Report
from ledger.reports.verification import trusted_key
from ledger.services.transaction import validate_author

_CONFIRMED, _RESULT = "verify-confirmed", "verify-result"


class _PendingCheck(NamedTuple):
    author: str
    key: str
    checkpoints: tuple[str, ...]


_FORM = ReviewedForm[_PendingCheck]("verify")


def draw(context: PageContext) -> None:
    markup.remark("The ledger signs its entries as it grows. This check shows whether any has changed since.")
    if context.principal.has_right("compliance", None):
        with st.container(border=True, key="verify-form"):
            _draw_form(context)
        with st.container(key="verify-outcome"):
            if pending := st.session_state.pop(_CONFIRMED, None):
                _run(context, pending)
            _draw_result(context, st.session_state.get(_RESULT))
    else:
        markup.notice(
            "info",
            "Checking the whole ledger needs the compliance right for all entities.",
            ["An evidence pack proves the entries of your own entity."],
        )
        draw_links(context, {"Make an evidence pack": url.link("evidence")})
    markup.heading("The public key")
    if keys := context.reader.ledger.verifiers():
        markup.remark("Keep a copy outside the ledger, and give it to your auditor. It is not a secret.")
        st.code(str(keys[-1]), None, wrap_lines=True)
    else:
        markup.remark("The key is made when the first entry is signed.")


def _draw_form(context: PageContext) -> None:
    author = ask_author(context.principal)
    with st.expander("Compare with what you kept outside the ledger (optional)"):
        key = st.text_input("The public key that you kept", key=_FORM.key("key")).strip()
        files = st.file_uploader(
            "Checkpoint files that you kept",
            accept_multiple_files=True,
            key=_FORM.key("checkpoints"),
            help="A checkpoint is a signed note of the ledger's contents at one moment.",
            max_upload_size=1,
        )

    def review(_: bool) -> ReviewedAction[_PendingCheck]:
        name = validate_author(session.principal(author).author)
        if key:
            trusted_key(key)
        notes = tuple(each.getvalue().decode("utf-8-sig", "replace") for each in files)
        entries = sum(context.reader.sizes.values())
        details = [
            "It changes nothing. On a large ledger it takes minutes: stay on this page until it is done.",
            f"The record will name {name} as the person who checked.",
        ]
        return ReviewedAction(_PendingCheck(author, key, notes), f"Check all {entries:,} entries?", details)

    def confirm(pending: _PendingCheck) -> None:
        """The check itself runs in the draw, where it can show its progress."""
        st.session_state[_CONFIRMED] = pending
        st.session_state.pop(_RESULT, None)

    _FORM.submit("Verify the whole ledger", review)
    _FORM.draw_outcome(context, review, "Start", confirm)


def _run(context: PageContext, pending: _PendingCheck) -> None:
    arguments = {"key": pending.key, "checkpoints": pending.checkpoints, "progress": _progress_bar}
    try:
        principal = session.principal(pending.author)
        st.session_state[_RESULT] = run_report(context.reader, principal, "verification", **arguments)
    except (BadInput, CheckFailed) as error:
        st.session_state[_RESULT] = markup.refusal(error)


@contextmanager
def _progress_bar(stage: str, total: int | None) -> Iterator[Callable[[int], None]]:
    bar, done, percent = st.progress(0, stage), 0, 0

    def advance(entries: int) -> None:
        nonlocal done, percent
        done += entries
        if total and (reached := min(100 * done // total, 100)) > percent:
            percent = reached
            bar.progress(percent, f"Checked {done:,} of {total:,} entries")

    try:
        yield advance
    finally:
        bar.empty()


def _draw_result(context: PageContext, result: Report | tuple[str, list[str]] | None) -> None:
    if isinstance(result, tuple):
        markup.notice("bad", "The ledger was not verified.", [result[0], *result[1]])
    elif result:
        verdict, *notes = result.notes
        markup.notice(
            "good" if result.value("verified") else "bad" if result.value("failed") else "warning", verdict
        )
        draw_figures(context, result.figures)
        draw_table(context, result.table("logs"))
        draw_notes(result, notes=notes)
        draw_downloads(context, result, "verification")


VIEW = View(
    "verify", "Verify the ledger", "Compliance", draw, order=95, reports=("verification",), needs_events=False
)
