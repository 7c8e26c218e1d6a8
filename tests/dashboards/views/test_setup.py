"""The set-up checklist."""

import pytest

from ledger.access import EVERYONE, Principal, Viewer
from tests.support.events import POLICY, hit, send, start
from tests.support.pages import open_page, text_of
from tests.support.plain_words import jargon_in


def states(page):
    return {each.get("data-step"): text_of(each[0]) for each in page.html.iterfind(".//*[@data-step]")}


@pytest.mark.parametrize(
    ("right", "steps"),
    [
        ("compliance", "policy public-prompt traffic"),
        ("finance", "rates owners budgets usage close"),
    ],
)
def test_an_empty_ledger_opens_on_the_steps_of_the_readers_role_and_each_leads_to_a_form(
    ledger, right, steps
):
    page = open_page(ledger, "", Principal("ana", {right: EVERYONE}))
    assert list(states(page)) == steps.split() and "Done" not in states(page).values()
    assert jargon_in(page.text, right) == []
    for link in page.links():
        if "statements" not in link.href:  # There is no month to close before there is usage.
            page.follow(link)
            assert page.buttons and not states(page), link


def test_a_step_is_done_once_the_ledger_shows_it_for_the_readers_own_entities(ledger):
    ledger.apply_policy(POLICY, "policy", "ana")
    send(ledger, [start(), hit("r1", "alpha")])
    for entity, traffic in (("alpha", "Done"), ("beta", "To do")):
        rights = dict.fromkeys(("compliance", "engineering"), Viewer(frozenset({entity})))
        shown = states(open_page(ledger, "setup", Principal("ana", rights)))
        assert [shown[each] for each in ("traffic", "engine", "identity")] == [traffic] * 3
        assert (shown["policy"], shown["enforce"]) == ("Done", "Optional")
