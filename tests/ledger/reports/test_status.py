"""The Overview's verdicts."""

import pytest

from cacheledger.core.events import EngineStop
from ledger.access import administrator
from ledger.ledger import Ledger
from ledger.reports.catalogue.runner import run_report
from tests.support.clock import FakeClock
from tests.support.command import answer, run
from tests.support.events import POLICY, T0, exposure, hit, send, start
from tests.support.money import load_rates, rate
from tests.support.usage import anthropic_body, import_file, save_bodies


@pytest.fixture
def ledger(home):
    """One running engine and one request, a second ago."""
    with Ledger(home, FakeClock(T0 + 1000)) as opened:
        opened.apply_policy(POLICY, "policy", "ana")
        send(opened, [start(), hit(prompt=1_000_000)])
        yield opened


def verdict(ledger, name):
    report = run_report(ledger, administrator("ana"), f"{name}-status")
    return report.value("level"), report.value("answer")


def test_a_violation_is_counted_and_named(ledger):
    assert verdict(ledger, "findings") == ("good", "No findings")
    send(ledger, [exposure(consumer="beta")])
    assert verdict(ledger, "findings") == ("bad", "1 violation")
    assert run_report(ledger, administrator("ana"), "findings-status").notes == ["Critical: 1"]


def test_a_coverage_gap_is_never_reported_as_no_findings(ledger):
    assert verdict(ledger, "coverage") == ("good", "Nothing is missing")
    send(ledger, [hit("r2")], first=5)
    assert verdict(ledger, "coverage") == ("warning", "1 gap in the records")
    assert verdict(ledger, "findings") == ("warning", "Cannot be ruled out")
    report = run_report(ledger, administrator("ana"), "coverage-status")
    assert report.notes[0] == "Counts and costs may be too low."
    assert report.coverage.headline.endswith(" Counts and costs may be too low.")


def test_a_user_of_hosted_providers_alone_has_no_silent_engine(home, tmp_path):
    with Ledger(home) as ledger:
        ledger.apply_policy(POLICY, "policy", "ana")
        assert verdict(ledger, "engines")[0] == "bad"
        import_file(home, save_bodies(tmp_path, anthropic_body(id="msg_1", entity="alpha")))
        assert verdict(ledger, "engines") == ("info", "None is in use")
        assert verdict(ledger, "coverage") == ("good", "Nothing is missing")
        assert run_report(ledger, administrator("ana"), "coverage-status").notes[:2] == [
            "No cost is known to be missing.",
            "Any anthropic cost after 12:00 on 15 June 2025 (UTC) is not imported yet.",
        ]
        covered = answer(home, "report", "summary")["coverage"]
        assert covered["money_may_be_missing"] is False
        assert covered["caveats"][0].startswith("Only imported usage is counted. The policy lists ")
        assert answer(home, "report", "summary", "--month", "2025-01")["coverage"]["money_may_be_missing"]
        send(ledger, [start(), hit()], engine="other")
        assert verdict(ledger, "engines")[0] == "bad"


def test_a_silent_engine_is_bad_and_a_stopped_one_is_not(ledger):
    assert verdict(ledger, "engines") == ("good", "1 server running")
    ledger.clock.advance(3600)
    assert verdict(ledger, "engines") == ("bad", "1 server silent")
    send(ledger, [EngineStop(ledger.clock.now_ms())])
    assert verdict(ledger, "engines") == ("info", "None is running")


@pytest.mark.parametrize(
    ("amount", "priced", "expected"),
    [
        ("0.50", True, ("bad", "1 of 1 over budget")),
        ("1.05", True, ("warning", "1 of 1 near the limit")),
        ("1000", True, ("good", "Within every budget")),
        ("1000", False, ("warning", "Not fully measured")),
    ],
)
def test_the_budget_verdict_is_good_only_if_all_spend_is_priced(ledger, tmp_path, amount, priced, expected):
    assert verdict(ledger, "budgets") == ("info", "No budget is set")
    if priced:
        load_rates(ledger, rate(input=1))
    (sheet := tmp_path / "budgets.csv").write_text(f"entity,amount,currency\nalpha,{amount},USD\n")
    run(ledger.home, "budgets", "load", sheet)
    assert verdict(ledger, "budgets") == expected
