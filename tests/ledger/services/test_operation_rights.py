"""The services for evidence, backups, keys, dead letters and health refuse a principal without the right."""

import io

import pytest

from cacheledger.core.errors import Forbidden, NotFound
from cacheledger.core.times import Period
from cacheledger.home import Home
from ledger.access import EVERYONE, RIGHTS, SYSTEM, Principal, Viewer
from ledger.ledger import Ledger
from ledger.services import dead_letters, health, keys
from ledger.services.backups.backup import create_backup
from ledger.services.backups.restore import restore_backup
from ledger.services.evidence import proofs
from ledger.services.evidence.deposits import DepositLocation, deposit_checkpoints
from ledger.services.evidence.packs import save_pack, write_pack
from ledger.services.evidence.verification import verify_ledger
from ledger.services.rebuild import rebuild_ledger
from tests.support.events import hit, send

ALPHA = Viewer(frozenset({"alpha"}))


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with Ledger(Home(tmp_path_factory.mktemp("rights") / "home")) as ledger:
        send(ledger, [hit(), hit("r2", "beta")])
        yield ledger


def services(folder):
    """Each service, with the right that it needs over all entities and its other arguments."""
    file = folder / "file"
    return [
        (verify_ledger, "compliance"),
        (proofs.verifier_keys, "compliance"),
        (proofs.latest_checkpoint, "compliance", None),
        (proofs.read_entry, "compliance", None, 0),
        (proofs.prove_entry, "compliance", None, 0),
        (save_pack, "compliance", "beta", Period(), file),
        (deposit_checkpoints, "compliance", DepositLocation.parse(str(folder))),
        (create_backup, "operate", file),
        (create_backup, "compliance", file),
        (restore_backup, "operate", file),
        (restore_backup, "compliance", file),
        (keys.init_ledger, "operate"),
        (keys.issue_engine_keys, "operate", "dubai", file),
        (keys.issue_application_keys, "operate", file),
        (keys.rotate_key, "operate", "checkpoint"),
        (dead_letters.list_dead_letters, "operate"),
        (dead_letters.retry_dead_letters, "operate"),
        (dead_letters.drop_dead_letters, "operate", ["digest"]),
        (rebuild_ledger, "operate"),
        (health.signing_key_status, "operate"),
        (health.check_log_heads, "operate"),
        (health.journal_status, "operate"),
        (health.engine_health, "operate"),
        (health.failed_alert_destinations, "operate"),
    ]


@pytest.mark.parametrize("held", [None, ALPHA], ids=["not_held", "held_for_one_entity"])
def test_each_service_needs_its_right_over_all_entities_and_changes_nothing_without(shared, tmp_path, held):
    before = shared.sizes(), shared.verifiers()
    for service, right, *arguments in services(tmp_path):
        rights = {each: EVERYONE for each in RIGHTS if each != right} | ({right: held} if held else {})
        subject = shared.home if service.__name__.startswith("issue_") else shared
        with pytest.raises(Forbidden):
            service(subject, Principal("ana", rights), *arguments)
    assert (shared.sizes(), shared.verifiers()) == before
    assert list(tmp_path.iterdir()) == []


def test_an_officer_of_one_entity_gets_its_pack_without_the_whole_policies(shared):
    officer = Principal("ana", {"compliance": ALPHA})
    assert write_pack(shared, officer, "alpha", Period(), io.BytesIO()).entries["local"] == 1
    with pytest.raises(Forbidden):
        write_pack(shared, officer, "alpha", Period(), io.BytesIO(), whole_policies=True)


def test_what_does_not_exist_is_not_found(shared):
    for service, *arguments in (
        (proofs.read_entry, None, 2),
        (proofs.prove_entry, "local", -1),
        (proofs.latest_checkpoint, "other"),
        (dead_letters.drop_dead_letters, ["digest"]),
    ):
        with pytest.raises(NotFound):
            service(shared, SYSTEM, *arguments)
