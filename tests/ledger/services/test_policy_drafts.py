"""Drafts and approvals on each database."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from cacheledger.core.errors import BadInput, Forbidden
from cacheledger.core.policy.changes import OutdatedPolicy
from cacheledger.core.policy.parser import MAX_POLICY_BYTES
from cacheledger.home import Home
from ledger.access import SYSTEM, Principal, Viewer, administrator
from ledger.ledger import Ledger
from ledger.services.keys import init_ledger
from ledger.services.policies import apply_policy
from ledger.services.policy_drafts import discard_draft, read_draft, save_draft
from ledger.services.policy_proposals import approve_proposal, propose_policy
from tests.support.controls import ANA
from tests.support.events import POLICY


@pytest.fixture
def ledger(tmp_path, database_url):
    with Ledger(Home(tmp_path / "home", database_url=database_url)) as opened:
        init_ledger(opened, SYSTEM)
        apply_policy(opened, ANA, POLICY, "p")
        yield opened


def test_a_draft_is_its_authors_alone_and_a_refused_save_keeps_the_last(ledger):
    save_draft(ledger, ANA, "first", 1)
    save_draft(ledger, ANA, "second", 1)
    for text in ("\0", "x" * (MAX_POLICY_BYTES + 1)):
        with pytest.raises(BadInput):
            save_draft(ledger, ANA, text, 1)
    discard_draft(ledger, ANA, "first")
    assert (read_draft(ledger, ANA).text, read_draft(ledger, administrator("ben")).text) == ("second", POLICY)
    with pytest.raises(Forbidden):
        read_draft(ledger, Principal("ana", {"compliance": Viewer(frozenset({"alpha"}))}))


def test_of_two_proposals_that_are_approved_at_the_same_time_one_becomes_a_version(ledger):
    proposals = [propose_policy(ledger, ANA, POLICY.replace("Beta", name), "p", "Why") for name in "XY"]
    with ThreadPoolExecutor() as pool:
        approvals = [pool.submit(approve_proposal, ledger, administrator("ben"), each) for each in proposals]
    assert {type(each.exception()) for each in approvals} == {type(None), OutdatedPolicy}
    assert ledger.policies().newest.version == 2
