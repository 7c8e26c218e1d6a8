"""Officers and finance staff meet neither our technical words nor the command line on their pages.

A technical term may stand behind a hover, and in the list of definitions, which repeats the hovers.
"""

import re

import pytest

from cacheledger.core.errors import CheckFailed
from dashboards import views
from ledger.access import EVERYONE, Principal
from tests.support.pages import open_page, text_of
from tests.support.plain_words import jargon_in

VIEWS = [view for members in views.views_by_group().values() for view in members]
PAGES = [(right, view.path) for right in ("compliance", "finance") for view in VIEWS if right in view.rights]


def shown_text(page):
    """All that can be read without hovering, with the labels and options of the widgets and the charts."""
    for details in page.html.iter("details"):
        if text_of(details[0]) == "Definitions":
            details.clear()
    widgets = [each for each in page.app.main if hasattr(each, "label")]
    options = [str(option) for each in widgets for option in getattr(each, "options", ())]
    titles = re.findall(r"'title': '([^']*)'", str(page.charts))
    plain = [each.value for each in page.app.main if each.type in ("title", "markdown", "caption")]
    return " | ".join([text_of(page.html), *plain, *(each.label for each in widgets), *options, *titles])


@pytest.mark.parametrize(("right", "path"), PAGES)
def test_a_page_and_each_of_its_tabs_is_in_its_readers_words(demo_ledger, right, path):
    page = open_page(demo_ledger, path, Principal("ana", {right: EVERYONE}))
    found = jargon_in(shown_text(page), right)
    for tab in [text for each in page.app.main.get("button_group") for text in each.options[1:]]:
        page.open(path)
        page.open_tab(tab)
        found += jargon_in(shown_text(page), right)
    assert found == []


def test_the_search_finds_technical_words_and_commands_but_not_an_id():
    text = "Its boot was lost. Run `cacheledger close --month`. See lost-salt-2, a route."
    assert len(jargon_in(text, "compliance")) == 3
    assert len(jargon_in(text, "finance")) == 4


def test_a_fault_that_needs_a_command_is_addressed_to_the_engineers(ledger, monkeypatch):
    def damaged(*_):
        raise CheckFailed("log admin: entry 3 is missing; run `cacheledger verify`")

    monkeypatch.setattr("ledger.reports.compliance.audit._actions", damaged)
    assert open_page(ledger, "audit").notices == [
        "The ledger has a fault that your engineers must look into. "
        "For your engineers: Log admin: entry 3 is missing; run `cacheledger verify`."
    ]


def test_a_key_with_nothing_chosen_asks_for_the_field_that_is_on_the_form(ledger):
    page = open_page(ledger, "api-keys")
    page.press("Review")
    assert page.notices == ["Choose whom the key is for."]
