"""Creating, listing and revoking API keys."""

import msgspec
import pytest

from cacheledger.core.api_keys import api_key_digest
from cacheledger.core.errors import Forbidden
from ledger.access import Principal, Viewer
from ledger.services.api_keys import create_api_key, revoke_api_key
from tests.support.command import answer, run
from tests.support.controls import ANA, FakeReplica, active_controls
from tests.support.events import POLICY


@pytest.fixture(autouse=True)
def policy(ledger):
    ledger.apply_policy(POLICY, "policy", "ana")


def test_a_key_is_printed_once_and_only_its_digest_is_kept(ledger):
    created = run(ledger.home, "api-keys", "create", "--entity", "alpha", "--project", "chat")
    key = created.stdout.strip()
    [sent] = active_controls(ledger).api_keys
    assert (sent.digest, sent.entity, sent.project) == (api_key_digest(key), "alpha", "chat")
    stored = [each.read_bytes() for each in ledger.home.folder.rglob("*") if each.is_file()]
    shown = [created.stderr.encode(), run(ledger.home, "api-keys", "list", "--json").stdout_bytes]
    assert not [each for each in stored + shown if key.removeprefix("clk_").encode() in each]


def test_a_revocation_is_shown_as_applied_only_once_engines_acknowledge_it(ledger):
    def listed():
        [row] = answer(ledger.home, "api-keys", "list")["keys"]
        return row["revoked_by"], row["state"]

    replica = FakeReplica(ledger)
    key_id = answer(ledger.home, "api-keys", "create", "--entity", "alpha")["id"]
    replica.acknowledge()
    _, applied = listed()
    run(ledger.home, "api-keys", "revoke", key_id, "--author", "ben")
    assert b"api_keys" not in msgspec.json.encode(active_controls(ledger))
    assert listed() != ("ben", applied)
    replica.acknowledge()
    assert listed() == ("ben", applied)
    assert "not an active API key" in run(ledger.home, "api-keys", "revoke", key_id, status=2).stderr


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        ((), 2, "give one of the two"),
        (("--entity", "alpha", "--gateway", "g"), 2, "give one of the two"),
        (("--gateway", "g", "--project", "chat"), 2, "has no project"),
        (("--entity", " "), 2, "printable characters"),
        (("--entity", "omega"), 0, "does not list the entity 'omega'"),
        (("--gateway", "g"), 0, "has no [gateways.g]"),
    ],
)
def test_a_key_that_would_not_work_says_why(ledger, flags, status, message):
    assert message in run(ledger.home, "api-keys", "create", *flags, status=status).stderr
    assert len(active_controls(ledger).api_keys) == (status == 0)


def test_an_entitys_operator_manages_only_its_own_keys(ledger):
    operator = Principal("ben", {"operate": Viewer(frozenset({"alpha"}))})
    revoke_api_key(ledger, operator, create_api_key(ledger, operator, entity="alpha").key, "Done.")
    for owner in ({"entity": "beta"}, {"gateway": "g"}):
        with pytest.raises(Forbidden):
            create_api_key(ledger, operator, **owner)
        with pytest.raises(Forbidden):
            revoke_api_key(ledger, operator, create_api_key(ledger, ANA, **owner).key, "Not mine.")
