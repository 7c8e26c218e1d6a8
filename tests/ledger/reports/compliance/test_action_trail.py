"""The audit trail of admin actions: its sentences, its entity filter, and what a limited viewer sees."""

from importlib import import_module
from pkgutil import walk_packages
from string import Formatter

import msgspec
import pytest

from cacheledger.core.controls import ControlTarget
from cacheledger.core.entries import AdminAction
from cacheledger.core.errors import NotFound
from ledger import services
from ledger.access import SYSTEM, Principal, Viewer
from ledger.reports.action_descriptions import PHRASES
from ledger.reports.catalogue.runner import run_report
from ledger.services.controls.actions import RuleTrigger
from ledger.services.controls.changes import add_switch
from ledger.services.privacy.holds import place_hold
from ledger.services.transaction import admin_transaction
from tests.support.command import run
from tests.support.controls import ANA
from tests.support.events import POLICY, exposure, hit, send, start
from tests.support.pages import open_page

ALPHA = Viewer(frozenset({"alpha"}))


def recorded_kinds(base):
    for kind in base.__subclasses__():
        if kind.__struct_config__.tag != kind.__name__ and not kind.__module__.startswith("tests."):
            yield kind
        yield from recorded_kinds(kind)


def test_every_kind_of_admin_action_has_a_sentence_made_of_its_own_fields():
    for module in walk_packages(services.__path__, "ledger.services."):
        import_module(module.name)
    kinds = {kind.__struct_config__.tag: kind for kind in recorded_kinds(AdminAction)}
    assert kinds.keys() == PHRASES.keys()
    for tag, kind in kinds.items():
        used = {name for _, name, _, _ in Formatter().parse(PHRASES[tag]) if name}
        assert used <= {field.encode_name for field in msgspec.structs.fields(kind)}, tag


@pytest.fixture
def acted(ledger, tmp_path):
    ledger.apply_policy(POLICY, "policy", "ana")
    send(ledger, [start(), hit(), hit("r2", "beta"), exposure(consumer="beta")])
    for principal, entity in ((ANA, "alpha"), (ANA, "beta"), (SYSTEM, "gamma")):
        place_hold(ledger, principal, entity, "A matter")
    [case] = run_report(ledger, ANA, "cases").table("cases").rows
    run(ledger.home, "case", "acknowledge", case["case"], "--author", "bo")
    for name, rows in (("own", "alpha,1,USD"), ("both", "alpha,2,USD\nbeta,2,USD")):
        (sheet := tmp_path / f"{name}.csv").write_text(f"entity,amount,currency\n{rows}\n")
        run(ledger.home, "budgets", "load", sheet, "--author", "cy")
    return ledger


def trail(ledger, principal=ANA, **arguments):
    return run_report(ledger, principal, "actions", automatic=True, **arguments).table("entries").rows


def test_the_page_opens_on_what_people_did_and_keeps_its_old_links(acted):
    with admin_transaction(acted, SYSTEM) as transaction:
        add_switch(transaction, ControlTarget(entity="gamma"), "limit", RuleTrigger("exposure_limit", "few"))
    page = open_page(acted, "audit")
    sentences = [row["What happened"] for row in page.rows("People's actions")]
    assert {"ana placed a legal hold on Beta.", "ana applied policy version 1."} <= set(sentences)
    assert "cacheledger placed a legal hold on Gamma." in sentences  # The container's login name.
    assert "paused" not in " ".join(sentences)
    page.follow(page.links(page.row("People's actions", "hold on Beta"))[0])
    assert "is verified" in page.text
    assert "The ledger paused reuse for Gamma." in open_page(acted, "audit?log=admin").text
    assert "A request from Alpha" in open_page(acted, "audit?entry=1").rows("Entry 1")[0]["What happened"]
    assert len(open_page(acted, "audit?log=events").rows("Engine events")) == 4


def test_an_entity_filter_keeps_the_actions_that_name_the_entity(acted):
    rows = trail(acted, entities=["beta"])
    assert [(row["source"], row["kind"]) for row in rows] == [
        ("cy", "budgets"),
        ("bo", "case_acknowledged"),
        ("ana", "hold"),
    ]
    assert rows[0]["words"] == "cy loaded budgets from both.csv."


@pytest.mark.parametrize(
    ("right", "shown"),
    [
        ("compliance", ["ana placed a legal hold on Alpha."]),
        ("finance", ["cy loaded budgets from a file or form. Alpha: set to 1.00 USD."]),
        ("engineering", []),
    ],
)
def test_a_limited_viewer_gets_only_actions_on_their_entities_under_their_right(acted, right, shown):
    limited = Principal("di", {right: ALPHA})
    rows = trail(acted, limited)
    assert [row["words"] for row in rows] == shown
    visible = {row["entry"] for row in rows}
    for entry in range(acted.sizes()["admin"]):
        if entry in visible:
            assert trail(acted, limited, entry=entry)
        else:
            with pytest.raises(NotFound):
                trail(acted, limited, entry=entry)
