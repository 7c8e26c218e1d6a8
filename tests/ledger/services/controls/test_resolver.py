"""A target means what was typed or shown, and one that matches nothing never shows as success."""

import pytest

from cacheledger.core.errors import Forbidden, Unavailable
from cacheledger.core.events import HitSegment
from cacheledger.core.keys import pseudonym
from cacheledger_app.cli.commands import privacy
from ledger.access import EVERYONE, RIGHTS, Principal, Viewer
from ledger.analytics.reader import LedgerReader
from ledger.reports.catalogue.runner import run_report
from ledger.services.controls.purges import check_purge
from ledger.services.controls.resolver import NearMiss
from ledger.services.controls.subjects import PersonLookedUp
from ledger.services.controls.switches import pause_reuse
from ledger.services.controls.targets import TargetSelection
from ledger.services.privacy.actions import ErasureRequested, HoldPlaced
from ledger.services.review import review_target
from tests.support.command import answer, run
from tests.support.controls import ANA, FakeReplica, active_controls, record_control
from tests.support.events import POLICY, T0, hit, labels, leaves

NAMED_POLICY = POLICY.replace(
    "[engines]\ndubai = {",
    """marsa = { name = "Marsa Azraq Freight LLC", projects.customer-chat.name = "Customer chat" }
falkenried = { name = "Falkenried Maschinenbau GmbH" }

[engines]
dubai = { name = "Dubai One",""",
)
WHY = ("--reason", "drill")
MARSA = ("--entity", "marsa")
ERASE = ("erase", *MARSA, *WHY, "--wait", 0)
HOLD = ("hold", "place", *MARSA, *WHY)


def request(home, number, user, at=T0):
    key = home.key("pseudonym")
    person, memo = pseudonym(key, "person", "marsa", user), pseudonym(key, "document", "marsa", "memo-88")
    segments = (
        HitSegment(labels("document", owner="marsa", person=person, document=memo), 70),
        HitSegment(labels(owner="marsa", person=person), 30),
    )
    return hit(f"r{number}", "marsa", project="customer-chat", person=person, segments=segments, at=at)


@pytest.fixture(autouse=True)
def replica(ledger, home):
    ledger.apply_policy(NAMED_POLICY, "p", "ana")
    replica = FakeReplica(ledger)
    replica.say(
        request(home, 1, "user-3"), request(home, 2, "user-11"), request(home, 3, "user-3", T0 + 5000)
    )
    return replica


def extract(home, person):
    return answer(home, "report", "extract", *MARSA, "--person", person)


def test_a_hold_in_the_wrong_letter_case_is_stopped(ledger, home):
    assert "but it knows 'user-3'" in run(home, *HOLD, "--person", "User-3", status=2).stderr
    assert ledger.admin_actions(HoldPlaced) == []


def test_a_hold_that_matches_nothing_says_so_and_guards_the_person_it_may_be_meant_for(ledger, home):
    placed = run(home, *HOLD, "--person", "User-3", "--exact")
    assert "Nothing matches yet" in placed.stderr and "Nothing matches yet" in placed.stdout
    assert "in force" not in placed.stdout
    [hold] = answer(home, "report", "holds")["holds"]
    assert (hold["status"], hold["matched"], hold["in_force"]) == ("Nothing matches yet", False, True)
    mistyped = extract(home, "User-3")
    assert (mistyped["found"], mistyped["handles"]) == (False, None)
    assert "but it knows 'user-3'" in mistyped["notes"][0]

    refusal = run(home, *ERASE, "--person", "user-3", status=2).stderr
    assert f"legal hold {hold['hold']} matches nothing yet" in refusal
    handle = extract(home, "user-3")["handles"]
    assert f"legal hold {hold['hold']} matches" in run(home, *ERASE, "--person", handle, status=2).stderr
    assert extract(home, "user-3")["found"]
    assert answer(home, *ERASE, "--person", "user-3", "--exact")["step"] == "Receipt issued"


def test_a_script_acts_ahead_of_traffic_and_the_lists_change_when_it_comes(ledger, home, replica):
    switch = answer(home, "switch", "off", *MARSA, "--person", "user-4", *WHY)
    assert switch["status"] == "Pending, nothing matches yet"
    assert answer(home, *HOLD, "--person", "user-4")["matched"] is False
    replica.acknowledge()
    waited = answer(home, "controls", switch["control"], "--wait", 0)
    assert (waited["done"], waited["matched"], waited["status"]) == (True, False, "Nothing matches yet")
    assert [row["status"] for row in waited["replicas"]] == ["Nothing matches yet"]
    assert answer(home, "controls")["switches"][0]["status"] == "Nothing matches yet"
    assert "Reuse paused: 1 (1 matching nothing yet)" in run_report(ledger, ANA, "engines-status").notes
    replica.say(request(home, 4, "user-4"))
    assert answer(home, "controls")["switches"][0]["status"] == "Acknowledged"
    assert answer(home, "report", "holds")["holds"][0]["status"] == "In force"


def test_the_names_that_pages_show_are_taken_for_their_ids(ledger, home):
    entity = ("--entity", "Marsa Azraq Freight LLC")
    named = (*entity, "--project", "Customer chat", "--engine", "Dubai One")
    assert answer(home, "switch", "off", *named, *WHY)["matched"]
    run(home, "api-keys", "create", *entity, "--project", "Customer chat")
    controls = active_controls(ledger)
    [target], [key] = [each.target for each in controls.switches], controls.api_keys
    assert (target.entity, target.project, target.engine) == ("marsa", "customer-chat", "dubai")
    assert (key.entity, key.project) == ("marsa", "customer-chat")
    assert answer(home, "report", "extract", *entity, "--person", "user-3")["own_requests"] == 2
    assert answer(home, "report", "summary", *entity)["requests"] == 3


def test_a_near_miss_of_any_name_changes_nothing(ledger, home):
    before = ledger.sizes()
    for arguments, message in (
        (("purge", "--entity", "Marsa"), "knows 'marsa' (Marsa Azraq Freight LLC)"),
        (("switch", "off", "--entity", "Falk"), "knows 'falkenried'"),
        (("switch", "off", *MARSA, "--project", "customer_chat"), "knows 'customer-chat'"),
        (("switch", "off", "--model", "M"), "knows 'm'"),
        (("flush", "--engine", "Dubai"), "knows 'dubai'"),
        (("revalidate", *MARSA, "--document", "memo-088"), "knows 'memo-88'"),
        (("purge", *MARSA, "--person", "memo-88"), "as a document's"),
        (("hold", "place", "--entity", "Marsa", "--exact"), "write its id, 'marsa'"),
    ):
        assert message in run(home, *arguments, *WHY, status=2).stderr
    assert ledger.sizes() == before


def test_a_handle_from_lineage_purges_that_document(ledger, home):
    handle = answer(home, "lineage", "r1")["receipt"][0]["document"]
    purge = answer(home, "purge", *MARSA, "--document", handle, *WHY)
    assert purge["matched"] and purge["target"].endswith(handle)
    [sent] = active_controls(ledger).purges
    assert sent.target.documents == (pseudonym(home.key("pseudonym"), "document", "marsa", "memo-88"),)
    for wrong in ((*MARSA, "--person", handle), ("--entity", "alpha", "--document", handle)):
        assert "that is a reference" in run(home, "purge", *wrong, *WHY, status=2).stderr
    home.rotate("pseudonym")
    assert "one pseudonym key only" in run(home, "purge", *MARSA, "--document", handle, *WHY).stderr
    assert "erase them by their id" in run(home, *ERASE, "--document", handle, status=2).stderr


def test_a_purge_of_nothing_never_reads_as_evicted_even_once_the_id_has_traffic(ledger, home, replica):
    ordered = run(home, "purge", *MARSA, "--person", "user-4", *WHY)
    assert "Nothing matches yet" in ordered.stderr and "No traffic has this person" in ordered.stdout
    [purge] = active_controls(ledger).purges
    replica.purged(purge.id)
    record_control(ledger, "close_purge", purge.id)
    replica.say(request(home, 4, "user-4", ledger.clock.now_ms() + 1))
    assert answer(home, "controls")["purges"][0]["status"] == "Nothing matches yet"
    assert [row["status"] for row in answer(home, "controls", purge.id)["replicas"]] == [
        "Nothing matches yet"
    ]


def test_known_ids_that_never_occur_together_match_nothing(home):
    assert not answer(home, "purge", *MARSA, "--person", "user-3", "--type", "tools", *WHY)["matched"]
    assert answer(home, "purge", *MARSA, "--project", "customer-chat", "--type", "output", *WHY)["matched"]


def test_a_conversation_is_unchecked_until_something_is_evicted(home, replica):
    purge = answer(home, "purge", *MARSA, "--conversation", "c1", *WHY)["control"]
    replica.purged(purge)
    assert answer(home, "controls", purge)["status"] == "Evicted, id not checked"
    replica.purged(purge, {"device": 9})
    assert answer(home, "controls", purge)["status"] == "Evicted"


def test_erasing_an_unknown_id_is_stopped_or_gets_no_receipt(ledger, home):
    assert "but it knows 'user-11'" in run(home, *ERASE, "--person", "usr-11", status=2).stderr
    assert ledger.admin_actions(ErasureRequested) == []
    printed = run(home, *ERASE, "--person", "usr-11", "--exact")
    assert "Nothing matches yet" in printed.stderr and "nothing was erased" in printed.stdout
    assert "Receipt" not in printed.stdout and "Link destroyed" not in printed.stdout
    listed = answer(home, "report", "erasures")
    [row] = listed["erasures"]
    assert (row["step"], row["found"], row["destroyed"]) == ("Nothing matches yet", False, None)
    assert listed["unfinished"] == 0 and extract(home, "user-11")["found"]


def test_a_near_miss_of_a_person_is_recorded_and_names_them_only_to_compliance(ledger):
    selection = TargetSelection(entity="marsa", person="User-3")
    with pytest.raises(NearMiss, match="differs only in its letter case") as refusal:
        check_purge(ledger, Principal("olu", {"operate": EVERYONE}), selection)
    assert "user-3" not in str(refusal.value)
    [look_up] = ledger.admin_actions(PersonLookedUp)
    assert (look_up.author, look_up.act.purpose, len(look_up.act.aim.people)) == ("olu", "near miss", 1)
    assert b"user-3" not in b"".join(leaves(ledger, "admin")).lower()


def test_a_limited_operator_may_use_their_own_name_and_learns_of_no_other(ledger):
    def operator(entity):
        return Principal("olu", dict.fromkeys(RIGHTS, Viewer(frozenset({entity}))))

    named = TargetSelection(entity="Marsa Azraq Freight LLC")
    assert check_purge(ledger, operator("marsa"), named).target.entity == "marsa"
    for selection in (
        named,
        TargetSelection(entity="Marsa"),
        TargetSelection(entity="marsa", person="User-3"),
    ):
        with pytest.raises(Forbidden) as refusal:
            check_purge(ledger, operator("alpha"), selection)
        assert str(refusal.value) == f"you may not see or act on the entity {selection.entity!r}"


def test_a_dry_run_shows_what_would_be_touched_and_is_a_recorded_look_up(ledger, home):
    hold = answer(home, *HOLD, "--person", "user-3")["hold"]
    expected = {"requests": 2, "tokens": 200, "last_seen": "2026-03-10T12:00:05.000Z", "holds": [hold]}
    for command in (ERASE, HOLD, ("purge", *MARSA, *WHY)):
        assert answer(home, *command, "--person", "user-3", "--dry-run") == expected | {"warnings": []}
    printed = run(home, "switch", "off", *MARSA, "--type", "document", "--dry-run").stdout
    assert "Requests: 3. Tokens: 210." in printed and f"Legal holds: {hold}." in printed
    assert [each.act.purpose for each in ledger.admin_actions(PersonLookedUp)] == ["review"] * 3
    assert (active_controls(ledger).purges, len(ledger.admin_actions(HoldPlaced))) == ((), 1)
    operator = Principal("olu", {"operate": EVERYONE})
    resolved = check_purge(ledger, operator, TargetSelection(entity="marsa"))
    assert review_target(ledger, operator, resolved).holds is None


def test_a_hold_on_a_whole_entity_asks_first_at_a_terminal(ledger, home, monkeypatch):
    monkeypatch.setattr(privacy, "_is_interactive", lambda: True)
    monkeypatch.setattr(privacy.typer, "confirm", lambda *_, **__: False)
    assert "every person and document of 'marsa'" in run(home, *HOLD, status=2).stderr
    assert ledger.admin_actions(HoldPlaced) == []
    assert "is in force" in run(home, *HOLD, "--yes").stdout


def test_a_kill_switch_needs_no_projections(ledger, monkeypatch):
    def unreadable(*_):
        raise Unavailable("the projections cannot be read")

    monkeypatch.setattr(LedgerReader, "_open", unreadable)
    selection = TargetSelection(entity="marsa", project="customer-chat")
    review = review_target(ledger, ANA, check_purge(ledger, ANA, selection))
    assert review.traffic is None and "could not be counted" in review.warnings[0]
    pause_reuse(ledger, ANA, selection, "leak")
    pause_reuse(ledger, ANA, TargetSelection(entity="marsa", project="new"), "leak", exact=True)
    assert len(active_controls(ledger).switches) == 2


def test_a_pack_and_a_retirement_take_the_names_that_pages_show(ledger, home, tmp_path):
    pack = tmp_path / "pack"
    run(home, "pack", "--entity", "Marsa Azraq Freight LLC", "--out", pack)
    (key := tmp_path / "key").write_text(str(ledger.verifiers()[-1]))
    assert answer(home, "verify", pack, "--key", key)["entity"] == "marsa"
    assert "no server of dubai is silent" in run(home, "retire", "Dubai One", *WHY, status=2).stderr
