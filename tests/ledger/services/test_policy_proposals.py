"""While the policy requires it, no version comes into force without a second person."""

import tomllib

import pytest

from cacheledger.core.errors import BadInput, Forbidden
from cacheledger.core.policy.changes import ApprovalRequired, OutdatedPolicy
from cacheledger.core.times import DAY_MS, format_instant
from ledger.access import Principal, Viewer, administrator, token_author
from ledger.reports.catalogue.runner import run_report
from ledger.services.policies import apply_policy, preview_policy, read_policy
from ledger.services.policy_proposals import (
    approve_proposal,
    propose_policy,
    read_proposal,
    reject_proposal,
    withdraw_proposal,
)
from tests.support.clock import FakeClock
from tests.support.command import answer, run
from tests.support.controls import ANA, active_controls
from tests.support.events import POLICY, T0

BEN = administrator("ben")
GUARDED = "require_approval = true\n" + POLICY
EDITED = GUARDED.replace("Gamma", "Gamma AG")


@pytest.fixture
def guarded(ledger):
    ledger.clock = FakeClock(T0)
    apply_policy(ledger, ANA, GUARDED, "p")
    return ledger


def propose(ledger, text=EDITED, **more):
    return propose_policy(ledger, ANA, text, "p", "A new name", **more)


@pytest.mark.parametrize("text", [EDITED, POLICY, GUARDED.replace("true", "false")])
def test_one_person_cannot_change_the_policy_or_turn_the_setting_off(guarded, text):
    with pytest.raises(ApprovalRequired):
        apply_policy(guarded, ANA, text, "p")
    assert not apply_policy(guarded, ANA, GUARDED, "p").is_new


def test_a_scheduled_requirement_holds_already_and_a_scheduled_end_does_not_yet(ledger):
    ledger.clock = FakeClock(T0)
    tomorrow, later = (format_instant(T0 + days * DAY_MS) for days in (1, 2))
    apply_policy(ledger, ANA, GUARDED.replace("2026-01-01", tomorrow), "p")
    with pytest.raises(ApprovalRequired):
        apply_policy(ledger, ANA, POLICY, "p")
    approve_proposal(ledger, BEN, propose(ledger, POLICY.replace("2026-01-01", later)))
    ledger.clock.advance(1.5 * DAY_MS / 1000)
    with pytest.raises(ApprovalRequired):
        apply_policy(ledger, ANA, POLICY, "p")
    ledger.clock.advance(DAY_MS / 1000)
    assert apply_policy(ledger, ANA, POLICY, "p").version == 3


@pytest.mark.parametrize("author", ["ana", " ANA ", token_author("ana", 7)])
def test_the_proposer_is_no_second_person_under_any_name(guarded, author):
    with pytest.raises(Forbidden, match="another person must approve"):
        approve_proposal(guarded, administrator(author), propose(guarded))


def test_an_approval_records_both_people_and_takes_effect_at_that_moment(guarded):
    proposal = propose(guarded, at_once=True)
    assert guarded.policies().newest.version == 1
    guarded.clock.advance(3600)
    result = approve_proposal(guarded, BEN, proposal)
    assert (result.version, result.effective_ms, result.warning) == (2, T0 + 3_600_000, None)
    rows = run_report(guarded, ANA, "policy-history").table("versions").rows
    assert [(row["author"], row["approver"]) for row in rows] == [("ana", "ben"), ("ana", None)]
    with pytest.raises(BadInput, match="already approved, by ben"):
        approve_proposal(guarded, administrator("cy"), proposal)


def test_an_outdated_proposal_cannot_undo_a_later_version(guarded):
    first, second = propose(guarded), propose(guarded, GUARDED.replace("Beta", "Beta SA"))
    approve_proposal(guarded, BEN, first)
    assert read_proposal(guarded, ANA, second).status == "outdated"
    with pytest.raises(OutdatedPolicy):
        approve_proposal(guarded, BEN, second)
    with pytest.raises(OutdatedPolicy):
        propose(guarded, POLICY, based_on=1)
    assert read_policy(guarded, ANA).text == EDITED


def test_only_its_author_withdraws_a_proposal_and_only_another_rejects_it(guarded):
    for end, allowed, refused in ((withdraw_proposal, ANA, BEN), (reject_proposal, BEN, ANA)):
        proposal = propose(guarded)
        with pytest.raises(BadInput, match="already waiting"):
            propose(guarded)
        with pytest.raises(Forbidden):
            end(guarded, refused, proposal, "No")
        end(guarded, allowed, proposal, "No")
        with pytest.raises(BadInput, match="was already"):
            approve_proposal(guarded, BEN, proposal)
    rows = run_report(guarded, ANA, "policy-proposals").table("proposals").rows
    assert [(row["status"], row["decided_by"]) for row in rows] == [("rejected", "ben"), ("withdrawn", "ana")]


def test_an_officer_of_one_entity_neither_sees_nor_decides_a_proposal(guarded):
    proposal, limited = propose(guarded), Principal("cy", {"compliance": Viewer(frozenset({"alpha"}))})
    assert not run_report(guarded, limited, "policy-proposals").table("proposals").rows
    for attempt in (
        lambda: approve_proposal(guarded, limited, proposal),
        lambda: reject_proposal(guarded, limited, proposal, "No"),
        lambda: propose_policy(guarded, limited, POLICY, "p", "Why"),
    ):
        with pytest.raises(Forbidden):
            attempt()


@pytest.mark.parametrize("line", ["require_approval = true", '"REQUIRE_approval" = false # Not yet.'])
def test_engines_are_not_sent_the_setting_which_an_older_one_would_refuse(ledger, line):
    apply_policy(ledger, ANA, f"{line}\n{POLICY}", "p")
    [sent] = active_controls(ledger).policies
    for text in (sent.text, (ledger.home.folder / "policy.toml").read_text()):
        assert tomllib.loads(text) == tomllib.loads(POLICY)
    assert line in read_policy(ledger, ANA).text


def test_a_preview_names_the_scheduled_version_that_would_never_come_into_force(ledger):
    ledger.clock = FakeClock(T0)
    apply_policy(ledger, ANA, POLICY, "p")
    later = POLICY.replace("Beta", "B").replace("2026-01-01", format_instant(T0 + DAY_MS))
    apply_policy(ledger, ANA, later, "p")
    assert preview_policy(ledger, ANA, later, "p", at_once=True).displaced == (2,)
    apply_policy(ledger, ANA, later.replace('"B"', '"C"'), "p")
    rows = run_report(ledger, ANA, "policy-history").table("versions").rows
    assert [row["status"] for row in rows] == ["to_come", "replaced", "in_force"]


def test_the_command_proposes_approves_rejects_and_withdraws(home, tmp_path):
    (file := tmp_path / "p.toml").write_text(GUARDED)
    run(home, "policy", "apply", file)
    file.write_text(EDITED)
    assert "propose it instead" in run(home, "policy", "apply", file, status=2).stderr
    why = ("--reason", "A new name")
    for decision in (("withdraw", *why, "--author", "ana"), ("reject", *why), ("approve",)):
        printed = run(home, "policy", "propose", file, *why, "--author", "ana").stdout
        assert "added: The entity Gamma AG is in Germany." in printed
        run(home, "policy", *decision, printed.split()[1])
    statuses = [row["status"] for row in answer(home, "policy", "proposals")["proposals"]]
    assert statuses == ["approved", "rejected", "withdrawn"]
    assert "Gamma AG is in Germany." in run(home, "policy", "rules").stdout
