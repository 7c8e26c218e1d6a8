"""The Overview page."""

from ledger.access import EVERYONE, Principal, Viewer
from tests.support.events import hit, send, start
from tests.support.pages import open_page


def test_the_overview_shows_each_part_only_for_the_entities_of_its_own_right(ledger):
    send(ledger, [start(), hit("r1", "alpha", prompt=100), hit("r2", "beta", prompt=30)])
    rights = {"engineering": EVERYONE, "finance": Viewer(frozenset({"beta"}))}
    page = open_page(ledger, "", Principal("ana", rights))
    assert (page.figures["prompt_tokens"], page.figures["unpriced_tokens"]) == ("130 tokens", "30 tokens")
    assert "out_of_scope_tokens" not in page.figures
    questions = [card[0].text for card in page.by_class("cl-answer")]
    assert questions == ["Are we within budget?", "Are the engines well?", "Can the figures be trusted?"]


def test_the_overview_leaves_out_a_part_whose_right_does_not_cover_the_chosen_entity(ledger):
    send(ledger, [start(), hit("r1", "alpha", prompt=100), hit("r2", "beta", prompt=30)])
    rights = {"engineering": EVERYONE, "finance": Viewer(frozenset({"beta"}))}
    page = open_page(ledger, "?entity=alpha", Principal("ana", rights))
    assert page.figures["prompt_tokens"] == "100 tokens"
    assert "Are we within budget?" not in page.text
