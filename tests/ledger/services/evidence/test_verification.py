import pytest
from sqlalchemy import text

from cacheledger.core.errors import CheckFailed
from cacheledger.core.proofs.notes import Verifier
from ledger.access import SYSTEM
from ledger.services.evidence.verification import verify_ledger
from tests.support.events import hit, send


def test_deleting_the_checkpoints_fails_verification_under_a_trusted_key(ledger):
    send(ledger, [hit()])
    keys = ledger.verifiers()
    assert verify_ledger(ledger, SYSTEM, keys).problem is None
    with ledger.database.writing() as connection:
        connection.execute(text("DROP TRIGGER checkpoints_no_delete"))
        connection.execute(text("DELETE FROM checkpoints WHERE log = 'local'"))
    assert verify_ledger(ledger, SYSTEM, keys).problem.startswith("log local: no checkpoint covers it")

    without_key = verify_ledger(ledger, SYSTEM)
    assert without_key.problem is None
    assert [(each.entries, each.signed) for each in without_key.logs if each.log == "local"] == [(1, 0)]


def test_an_empty_ledger_fails_verification_under_a_trusted_key(ledger):
    assert verify_ledger(ledger, SYSTEM).logs == []
    with pytest.raises(CheckFailed, match="is empty"):
        verify_ledger(ledger, SYSTEM, [Verifier("ledger", bytes(32))])
