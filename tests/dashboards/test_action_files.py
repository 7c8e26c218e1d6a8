"""The files of a proposal and of a purge say what they are."""

from ledger.services.controls.purges import purge_cache
from ledger.services.controls.targets import TargetSelection
from ledger.services.policy_proposals import propose_policy
from tests.support.controls import ANA
from tests.support.events import POLICY
from tests.support.files import downloads_of, pdf_words
from tests.support.pages import open_page


def only_pdf(page, name):
    [found] = [each for each in downloads_of(page).values() if name in each[0] and each[0].endswith(".pdf")]
    return found[0], pdf_words(found[1])


def test_a_waiting_proposal_has_a_pdf_that_warns_of_no_missing_events(ledger):
    proposal = propose_policy(ledger, ANA, POLICY, "p", "The first one")
    name, words = only_pdf(open_page(ledger, "policy?tab=approvals"), "proposal")
    assert name == f"cacheledger_policy-proposal-{proposal}_all-entities_all-time_UTC.pdf"
    assert "The first one" in words and "incomplete" not in words


def test_a_purges_pdf_is_headed_and_named_by_its_entity_and_number(ledger):
    ledger.apply_policy(POLICY, "p", "ana")
    purge = purge_cache(ledger, ANA, TargetSelection(entity="alpha"), "A leak").entry
    page = open_page(ledger, f"controls?control={purge}")
    name, words = only_pdf(page, f"purge-{purge}")
    assert pdf_words(page.download(f"Download purge {purge} as PDF")) == words
    assert name.startswith(f"cacheledger_purge-{purge}_alpha_")
    assert words.startswith(f"Purge {purge} Entity Alpha")
