"""An officer finds each planted incident in the demo, with exactly the right parties and nothing more."""

from collections import Counter

import pytest

from cacheledger.core.fold import PolicyEvaluator
from cacheledger.core.policy.model import PolicyHistory, PolicyVersion
from cacheledger.core.policy.parser import parse_policy
from cacheledger.core.times import DAY_MS, format_instant
from cacheledger_app.demo import incidents
from cacheledger_app.demo.incidents import CHANCE_OVERLAP, DATA_GAP, GUESSING, LOST_SALT, WRITE_ABROAD
from cacheledger_app.demo.loader import demo_start
from ledger.services.controls.targets import TargetSelection, resolve_target
from ledger.store import vault
from tests.support.command import answer, run
from tests.support.events import entries

CASES = {
    LOST_SALT: ("isolation", "violation", "detected"),
    incidents.OUT_OF_SCOPE: ("isolation", "violation", "detected"),
    GUESSING: ("guessing", "violation", "detected"),
    WRITE_ABROAD: ("residency", "violation", "detected"),
    incidents.EXPIRED_PERMISSION: ("residency", "violation", "detected"),
    incidents.UNLABELLED: ("unlabelled", "unknown", "detected"),
    incidents.REFUSED: ("residency", "violation", "prevented"),
    incidents.PASTED_KEY: ("credential", "violation", "prevented"),
}


def handle(ledger, entity, user):
    with ledger.database.reading() as connection:
        [holder] = vault.by_pseudonym(
            connection, resolve_target(ledger, TargetSelection(entity=entity, person=user)).people
        )
    return holder.handle


def test_each_planted_incident_is_one_case_and_there_is_no_other(demo_ledger):
    found = answer(demo_ledger.home, "case", "list")
    expected = [("contract_drift", "violation", "detected", "frankfurt", set(), "contract_drift", 0)]
    # The unlabelled requests have no owner, so nothing says whether the ledger may hold their events.
    expected.append(("ledger_residency", "unknown", "detected", None, set(), "ledger_residency", 0))
    for each, kind in CASES.items():
        parties = {each.owner, each.recipient} - {None}
        expected.append((*kind, each.engine, parties, " ".join(sorted(each.codes)), each.exposed_tokens))
    seen = [
        (
            *(row[key] for key in ("cause", "certainty", "outcome", "engine")),
            {row["owner"], row["writer_entity"], row["consumer"]} - {None},
            row["codes"],
            row["served_tokens"],
        )
        for row in found["cases"]
    ]
    assert len(seen) == len(expected)
    assert [each for each in expected if each not in seen] == []
    assert [(row["owner"], row["engine"], row["served_tokens"]) for row in found["chance"]] == [
        (CHANCE_OVERLAP.owner, CHANCE_OVERLAP.engine, CHANCE_OVERLAP.exposed_tokens)
    ]
    totals = answer(demo_ledger.home, "report", "findings")
    assert sum(row["findings"] for row in found["cases"] + found["chance"]) == sum(
        totals[key] for key in ("violations", "unknowns", "prevented")
    )


@pytest.mark.parametrize(
    ("planted", "subject_flags"),
    [
        (LOST_SALT, ("--document", LOST_SALT.document)),
        (LOST_SALT, ("--person", LOST_SALT.subject)),
        (LOST_SALT, ("--request", "lost-salt-1")),
        (incidents.OUT_OF_SCOPE, ("--request", "out-of-scope-1")),
        (incidents.EXPIRED_PERMISSION, ("--document", incidents.EXPIRED_PERMISSION.document)),
        (GUESSING, ("--person", GUESSING.writer_user)),
        (CHANCE_OVERLAP, ("--request", "chance-overlap-1")),
        (WRITE_ABROAD, ("--document", WRITE_ABROAD.document)),
    ],
    ids=lambda each: each[0],
)
def test_an_incidents_scope_names_its_recipient_and_nobody_else(demo_ledger, planted, subject_flags):
    found = answer(demo_ledger.home, "incident", *subject_flags, "--entity", planted.owner)
    expected = []
    if planted.recipient:
        user = handle(demo_ledger, planted.recipient, planted.recipient_user)
        expected = [("confirmed", planted.recipient, user, planted.engine, planted.exposed_tokens)]
    keys = ("evidence", "consumer", "consumer_person", "engine", "tokens")
    assert [tuple(row[key] for key in keys) for row in found["served"]] == expected
    assert {row["engine"] for row in found["places"]} == {planted.engine}
    held = planted.engine == DATA_GAP.engine
    assert [(row["engine"], row["held"]) for row in found["unobserved"]] == [(DATA_GAP.engine, held)]


def test_the_data_gap_turns_no_cases_into_incomplete(demo_ledger):
    def said(start):
        start += demo_start(demo_ledger)
        period = ("--from", format_instant(start), "--to", format_instant(start + DAY_MS))
        return run(demo_ledger.home, "case", "list", "--entity", "nakheel", *period).stdout

    assert "No cases are recorded in this period" in said(DATA_GAP.end + 2 * DAY_MS)
    assert "No cases" not in said(DATA_GAP.start)
    assert "Incomplete: events are missing from this period, so cases" in said(DATA_GAP.start)


def dry_run_draft(ledger, tmp_path, text, *more):
    (tmp_path / "draft.toml").write_text(text, encoding="utf-8")
    return answer(ledger.home, "policy", "dry-run", tmp_path / "draft.toml", *more)


def test_the_present_policy_as_a_draft_gains_and_loses_nothing(demo_ledger, tmp_path):
    found = dry_run_draft(demo_ledger, tmp_path, run(demo_ledger.home, "policy", "show").stdout)
    assert (found["gained"], found["lost"], found["changes"]) == (0, 0, [])
    assert found["kept"] > 0


def test_a_dry_run_agrees_with_judging_every_entry_again_and_records_nothing(demo_ledger, tmp_path):
    text = run(demo_ledger.home, "policy", "show").stdout
    for old, new in (
        ('name = "Riyadh", jurisdiction = "sa"', 'name = "Riyadh", jurisdiction = "ae"'),
        ('"Frankfurt", jurisdiction = "eu"', '"Frankfurt", jurisdiction = "sa"'),
        ('widest_scope = "project"', 'widest_scope = "turn"\ntiers = ["host"]'),
        ("max = 1024", "max = 1"),
    ):
        assert old in text
        text = text.replace(old, new)
    judge = PolicyEvaluator(PolicyHistory([PolicyVersion(1, 0, parse_policy(text)[0])]))
    expected, before = Counter(), demo_ledger.sizes()
    for entry in entries(demo_ledger):
        old, new = (
            Counter((f.code, f.certainty, f.part, f.fields) for f in (verdict.findings if verdict else ()))
            for verdict in (entry.verdict, judge.verdict(entry.engine, entry.event)[1])
        )
        expected.update(("gained", each[0]) for each in (new - old).elements())
        expected.update(("lost", each[0]) for each in (old - new).elements())
    seen = Counter()
    for row in dry_run_draft(demo_ledger, tmp_path, text)["changes"]:
        seen[row["change"], row["code"]] += row["findings"]
    assert seen == expected
    assert {("lost", "residency_refused"), ("gained", "contract_drift"), ("gained", "out_of_scope")} <= set(
        seen
    )
    assert demo_ledger.sizes() == before
    chosen = dry_run_draft(demo_ledger, tmp_path, text, "--entity", "nakheel")["changes"]
    assert {row["owner"] for row in chosen} == {"nakheel"}
