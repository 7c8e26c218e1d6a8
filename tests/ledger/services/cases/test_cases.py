"""One cause is one case, and its status follows from its admin actions and its findings."""

from datetime import date

import pytest

from cacheledger.core.errors import BadInput
from cacheledger.core.keys import pseudonym
from cacheledger.core.times import DAY_MS, to_ms
from ledger.access import EVERYONE, Principal, Viewer
from ledger.analytics.reader import LedgerReader
from ledger.reports.compliance.cases import case_detail, cases
from ledger.services.cases.grouping import find_case
from ledger.services.cases.workflow import acknowledge_case
from ledger.store import vault
from tests.support.command import answer, run
from tests.support.events import POLICY, T0, exposure, labels, leaves, send, start

VICTIM = labels(scope="user", person="victim")


@pytest.fixture(autouse=True)
def _started(ledger):
    ledger.apply_policy(POLICY, "p", "ana")
    send(ledger, [start()])


def overlaps(ledger, *lengths, by="prober", writer="r1", at=T0, **more):
    first = ledger.sizes()["local"]
    more = {"of": VICTIM, "consumer_person": by, "writer": writer} | more
    send(
        ledger,
        [exposure(f"q{n}", tokens=tokens, at=at + n, **more) for n, tokens in enumerate(lengths, first)],
    )


def listed(ledger, *keys):
    return [tuple(row[key] for key in keys) for row in answer(ledger.home, "case", "list")["cases"]]


def only_id(ledger):
    [(case,)] = listed(ledger, "case")
    return case


def test_many_findings_of_one_cause_are_one_case_whose_id_lasts(ledger, home):
    overlaps(ledger, 64, consumer="beta", salts_differ=True)
    case = only_id(ledger)
    overlaps(ledger, *[64] * 500, consumer="beta", salts_differ=True, at=T0 - DAY_MS)
    run(home, "rebuild")
    assert listed(ledger, "case", "findings", "served_tokens") == [(case, 1002, 501 * 64)]
    assert case == "c-992a86aa51f7"  # Acts name it, so it may never change.


@pytest.mark.parametrize(
    ("lengths", "expected"),
    [
        ((8,), []),
        ((9,), [("isolation", 1)]),
        ((3,) * 50, []),
        ((1, 2, 3, 4), []),
        ((5, 4, 3, 2, 1), []),
        ((1, 1, 2, 2, 3, 3, 4, 5), [("guessing", 8)]),
        ((3, 200), [("isolation", 1)]),
    ],
)
def test_a_few_tokens_raise_no_case_unless_they_grow(ledger, home, lengths, expected):
    overlaps(ledger, *lengths)
    assert listed(ledger, "cause", "findings") == expected
    assert answer(home, "report", "findings")["violations"] == len(lengths)


def test_growth_across_different_users_or_different_writers_is_chance(ledger):
    for n in range(1, 7):
        overlaps(ledger, n, by=f"user-{n}")
        overlaps(ledger, n, writer=f"w{n}")
    assert listed(ledger, "cause") == []


def test_an_overlap_is_measured_over_the_whole_request_and_a_lost_salt_is_never_chance(ledger):
    send(ledger, [exposure("q", tokens=5, of=VICTIM), exposure("q", tokens=5, of=VICTIM, writer="r0")])
    overlaps(ledger, 1, consumer="beta", salts_differ=True)
    assert sorted(listed(ledger, "consumer", "served_tokens")) == [("alpha", 10), ("beta", 1)]


def test_a_new_threshold_holds_from_its_day_on(ledger):
    overlaps(ledger, 20)
    ledger.apply_policy(
        POLICY.replace("2026-01-01", "2026-03-11") + "[cases]\nchance_tokens = 30", "p", "ana"
    )
    overlaps(ledger, 20, at=T0 + DAY_MS)
    assert listed(ledger, "findings") == [(1,)]


def test_a_late_finding_reopens_a_resolved_case_and_a_chance_overlap_does_not(ledger, home):
    overlaps(ledger, 64)
    case = only_id(ledger)
    run(home, "case", "assign", case, "=Bo", "--author", "ana")
    run(home, "case", "acknowledge", case.upper(), "--author", "bo")
    assert listed(ledger, "status", "assignee") == [("acknowledged", "=Bo")]
    assert "'=Bo" in run(home, "case", "list", "--csv").stdout
    run(home, "case", "resolve", case, "--note", "mended", "--author", "cy")
    overlaps(ledger, 2)
    assert listed(ledger, "status") == [("resolved",)]
    overlaps(ledger, 64, at=T0 - DAY_MS)
    assert listed(ledger, "status", "assignee") == [("reopened", "=Bo")]
    assert [
        (row["act"], row["author"], row["note"]) for row in answer(home, "case", "show", case)["acts"]
    ] == [
        ("Resolved", "cy", "mended"),
        ("Acknowledged", "bo", None),
        ("Assigned to =Bo", "ana", None),
    ]
    assert f"assigned case {case} to =Bo." in run(home, "report", "audit", "--log", "admin").stdout
    run(home, "verify")


def test_an_acceptance_covers_new_findings_until_its_day_ends_or_they_become_guessing(ledger, home):
    overlaps(ledger, 64)
    case = only_id(ledger)
    run(home, "case", "accept", case, "--until", "2999-01-31", "--note", "known")
    overlaps(ledger, 64)
    with LedgerReader(ledger, EVERYONE) as reader:
        for after_ms, status in ((-1, "accepted"), (0, "lapsed")):
            reader.now = to_ms(date(2999, 2, 1)) + after_ms
            assert cases(reader).table("cases").rows[0]["status"] == status
    overlaps(ledger, 1, 2, 3, 4, 5, by="another")
    assert listed(ledger, "case", "cause", "status") == [(case, "guessing", "reopened")]


def test_a_note_is_never_in_the_log_and_goes_with_the_person(ledger, home):
    overlaps(ledger, 64)
    case = only_id(ledger)
    run(home, "case", "resolve", case, "--note", "Spoke to Layla")
    assert b"Layla" not in b"".join(leaves(ledger, "admin"))
    with ledger.database.writing() as connection:
        vault.erase(connection, ["victim"], T0)
    run(home, "case", "acknowledge", case, "--note", "after")
    assert [row["note"] for row in answer(home, "case", "show", case)["acts"]] == ["after", "Erased."]


@pytest.mark.parametrize(
    ("settling", "status"), [(("resolve",), "resolved"), (("accept", "--until", "2999-01-31"), "accepted")]
)
def test_a_note_changes_no_status_and_reopening_is_an_action_of_its_own(ledger, home, settling, status):
    overlaps(ledger, 64)
    case = only_id(ledger)
    run(home, "case", "comment", case, "--note", "looking")
    assert "cannot be reopened" in run(home, "case", "reopen", case, "--note", "why", status=2).stderr
    assert listed(ledger, "status") == [("open",)]
    run(home, "case", *settling, case, "--note", "done")
    run(home, "case", "comment", case, "--note", "told legal")
    assert f"stays {status}" in run(home, "case", "acknowledge", case, "--note", "seen").stdout
    shown = answer(home, "case", "show", case)
    assert shown["status"] == status
    assert [(row["act"], row["note"]) for row in shown["acts"][:2]] == [
        ("Commented", "seen"),
        ("Commented", "told legal"),
    ]
    run(home, "case", "reopen", case, "--note", "too soon")
    assert listed(ledger, "status") == [("reopened",)]
    assert "is acknowledged" in run(home, "case", "acknowledge", case).stdout


def test_an_erasure_warns_of_the_notes_that_it_erases(ledger, home):
    layla = pseudonym(home.key("pseudonym"), "person", "alpha", "layla")
    overlaps(ledger, 64, of=labels(scope="user", person=layla))
    case = only_id(ledger)
    run(home, "case", "acknowledge", case)
    run(home, "case", "resolve", case, "--note", "Spoke to her")
    erase = ("erase", "--entity", "alpha", "--person", "layla", "--reason", "asked", "--wait", 0)
    warning = f"It also erases notes on cases that concern them: 1 ({case})."
    assert answer(home, *erase, "--dry-run")["warnings"] == [warning]
    assert warning in run(home, *erase).stderr
    assert [row["note"] for row in answer(home, "case", "show", case)["acts"]] == ["Erased.", None]


def test_a_limited_viewer_sees_the_same_case_without_the_other_partys_people_or_the_actions(ledger, home):
    overlaps(ledger, 1, 2, 3, 4, 5, consumer="beta")
    case = only_id(ledger)
    run(home, "case", "assign", case, "bo", "--note", "about beta")
    with LedgerReader(ledger, Viewer(frozenset({"alpha"}))) as reader:
        report = case_detail(reader, case)
        assert (report.value("cause"), report.value("assignee")) == ("guessing", None)
        assert not report.table("acts").rows
        assert {(bool(r["person"]), r["consumer_person"]) for r in report.table("entries").rows} == {
            (True, None)
        }
        with pytest.raises(BadInput, match="more than your entities"):
            acknowledge_case(ledger, Principal("al", {"compliance": reader.viewer}), find_case(reader, case))
    with LedgerReader(ledger, Viewer(frozenset({"gamma"}))) as reader:
        assert not cases(reader).table("cases").rows
        with pytest.raises(BadInput, match="no case"):
            case_detail(reader, case)


def test_a_ledger_in_a_forbidden_jurisdiction_is_a_case_that_reopens_while_it_lasts(ledger, home):
    ledger.apply_policy(POLICY + '[ledger]\njurisdiction = "de"', "p", "ana")
    send(ledger, [exposure()])
    assert listed(ledger, "cause", "owner") == [("ledger_residency", "alpha")]
    run(home, "case", "resolve", only_id(ledger), "--note", "will move")
    assert answer(home, "case", "show", only_id(ledger))["status"] == "resolved"
    with LedgerReader(ledger, EVERYONE) as reader:
        reader.now += DAY_MS
        assert cases(reader).table("cases").rows[0]["status"] == "reopened"


def test_a_bad_action_is_refused_and_records_nothing(ledger, home):
    overlaps(ledger, 64)
    case, before = only_id(ledger), ledger.sizes()
    for arguments, message in (
        (("resolve", "c-nothing", "--note", "x"), "no case"),
        (("resolve", case, "--note", " "), "say why"),
        (("resolve", case, "--note", "x" * 1001), "1,000"),
        (("assign", case, " "), "assignee"),
        (("accept", case, "--until", "2020-01-01", "--note", "x"), "today or later"),
        (("accept", case, "--until", "1/2/2999", "--note", "x"), "not a date"),
    ):
        assert message in run(home, "case", *arguments, status=2).stderr
    assert ledger.sizes() == before


def test_an_entity_whose_state_served_unlabelled_requests_is_never_told_of_no_cases(ledger, home):
    overlaps(ledger, 64, consumer=None, shared="public", possible="user")
    overlaps(ledger, 64, 64, consumer=None, shared="public", possible="user", of=labels(owner="beta"))
    named = answer(home, "report", "findings", "--entity", "alpha")["unknowns"]
    rows = answer(home, "case", "list", "--entity", "alpha")["cases"]
    assert {row["cause"] for row in rows} == {"unlabelled"}
    assert sum(row["findings"] for row in rows) == named > 0
    assert answer(home, "case", "list", "--entity", "gamma")["cases"] == []
    with LedgerReader(ledger, Viewer(frozenset({"alpha"}))) as reader:
        table = cases(reader).table("cases")
        assert not table.rows
        assert f"whole engine: {named}." in table.empty
    with LedgerReader(ledger, Viewer(frozenset({"gamma"}))) as reader:
        assert not cases(reader).notes


def test_a_dry_run_shows_where_the_ledgers_own_residency_changes(ledger, home, tmp_path):
    abroad = POLICY + '[ledger]\njurisdiction = "de"\n'
    send(ledger, [exposure()])

    def tried(text, *more):
        (tmp_path / "draft.toml").write_text(text)
        found = answer(home, "policy", "dry-run", tmp_path / "draft.toml", *more)
        return [(r["change"], r["code"], r["owner"], r["first"][:10]) for r in found["changes"]]

    assert tried(abroad) == [("gained", "ledger_residency", "alpha", "2026-03-10")]
    assert tried(abroad, "--entity", "beta") == []
    ledger.apply_policy(abroad.replace("2026-01-01", "2026-04-01"), "p", "ana")
    assert tried(POLICY) == [("lost", "ledger_residency", "alpha", "2026-04-01")]
    assert tried(abroad, "--from", "2026-04-01") == []
