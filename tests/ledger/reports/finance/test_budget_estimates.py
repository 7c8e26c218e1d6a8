from decimal import Decimal

import pytest

from cacheledger.clock import now_ms
from cacheledger.core.errors import Unavailable
from cacheledger.core.events import HitSegment
from cacheledger.core.money.budgets import Budget, BudgetsLoaded, BudgetTarget
from cacheledger.core.money.owners import CostCentreAssignment, OwnersLoaded
from cacheledger.core.times import DAY_MS, parse_instant
from ledger.access import EVERYONE
from ledger.analytics.reader import LedgerReader
from ledger.reports.finance import pause_cost
from ledger.reports.finance.budgets import budgets_report
from ledger.services.controls.actions import ReusePaused
from tests.support.command import answer, run
from tests.support.events import T0, hit, labels, send, start
from tests.support.money import load_rates, rate
from tests.support.usage import anthropic_body, import_file, save_bodies

MILLION = 1_000_000
MARCH = parse_instant("2026-03-01")


def fill(ledger, hits, *targets, **more):
    load_rates(ledger, rate(input=1, cache_read="0.1", output=4))
    limits = (Budget(target=BudgetTarget(**each), amount=Decimal(50), unit="USD", **more) for each in targets)
    ledger.record(BudgetsLoaded(tuple(limits), "budgets"), "ana")
    send(ledger, [start(), *hits])


def status(ledger, now=None):
    with LedgerReader(ledger, EVERYONE) as reader:
        reader.now = now or reader.now
        report = budgets_report(reader, month="2026-03")
    return {row["name"]: row for row in report.table("budgets").rows if row["budget"]}, report.notes


def test_budgets_measure_cost_centres_segment_types_and_scopes(ledger):
    owners = (
        CostCentreAssignment(entity="alpha", cost_centre="CC-1"),
        CostCentreAssignment(entity="beta", cost_centre="CC-2"),
    )
    ledger.record(OwnersLoaded(owners, "owners"), "ana")
    parts = (
        HitSegment(labels("system", "entity"), 10 * MILLION, 10 * MILLION),
        HitSegment(labels("document", "project"), 2 * MILLION, 0),
    )
    hits = [hit(prompt=12 * MILLION, cached=10 * MILLION, segments=parts), hit("r2", "beta", 7 * MILLION)]
    levels = [{"cost_centre": "cc-1"}, {"segment_type": "system"}, {"scope": "project"}]
    fill(ledger, hits, *levels, {"cost_centre": "CC-2", "scope": "entity"})
    assert {name: row["spent"] for name, row in status(ledger)[0].items()} == {
        "cost centre cc-1": 3,
        "segment type system": 1,
        "scope project": 2,
        "cost centre CC-2 / scope entity": 7,
    }


@pytest.mark.parametrize(
    ("spent_by_day", "days_gone", "total", "runs_out"),
    [
        ([2] * 10, 10, 62, "2026-03-26"),
        ([20, 0, 0] + [1] * 7, 10, 48, None),  # A burst over a week ago no longer sets the pace.
        ([0] * 8 + [3, 3], 10, 69, "2026-03-25"),  # Nor do the days before the first request.
        ([2], 0.5, None, None),
        ([2] * 10, 31, None, None),
    ],
)
def test_a_forecast_carries_the_recent_pace_to_the_periods_end(
    ledger, spent_by_day, days_gone, total, runs_out
):
    hits = [hit(prompt=usd * MILLION, at=MARCH + day * DAY_MS) for day, usd in enumerate(spent_by_day) if usd]
    fill(ledger, hits, {"entity": "alpha"})
    row = status(ledger, MARCH + int(days_gone * DAY_MS))[0]["alpha"]
    assert (row["estimated_total"], row["estimated_run_out"], row["state"]) == (total, runs_out, "within")


def test_a_budget_with_a_kill_switch_estimates_the_cost_of_pausing_reuse(ledger):
    fill(ledger, [hit(prompt=11 * MILLION, cached=10 * MILLION)], {"entity": "alpha"}, kill_switch=True)
    rows, [note] = status(ledger)
    assert (rows["alpha"]["spent"], rows["alpha"]["estimated_reuse_off"]) == (2, 9)
    assert "Estimate: with reuse paused, this traffic would have cost 9.00 USD more (+450%)" in note


def test_a_switch_on_a_segment_type_may_cost_the_reuse_of_the_segments_after_it(ledger):
    parts = (
        HitSegment(labels("system"), MILLION, MILLION),
        HitSegment(labels("document"), *[9 * MILLION] * 2),
    )
    hits = [hit(prompt=10 * MILLION, cached=10 * MILLION, segments=parts)]
    fill(ledger, hits, {"segment_type": "system"}, kill_switch=True)
    assert "at most 9.00 USD more" in status(ledger)[1][0]


def test_the_cost_of_a_switch_leaves_out_hosted_providers(ledger, home, tmp_path):
    times = (T0, now_ms())
    own = [hit(f"r{at}", at=at, prompt=10 * MILLION, cached=10 * MILLION) for at in times]
    fill(ledger, own, {"entity": "alpha"}, kill_switch=True)
    read = {"cache_read_input_tokens": 10 * MILLION}
    bodies = (anthropic_body(0, 0, read, model="m", entity="alpha", timestamp=at) for at in times)
    import_file(home, save_bodies(tmp_path, *bodies))
    row = status(ledger)[0]["alpha"]
    assert (row["spent"], row["estimated_reuse_off"]) == (2, 9)
    assert answer(home, "switch", "off", "--dry-run", "--all")["estimate"][0]["estimated_extra"] == "9.00"


def test_switching_off_estimates_its_cost_from_the_last_week_and_a_dry_run_records_nothing(ledger, home):
    cached = {"prompt": 10 * MILLION, "cached": 10 * MILLION}
    recent = [hit(entity=entity, at=now_ms(), **cached) for entity in ("alpha", "beta")]
    fill(ledger, [*recent, hit(at=T0, **cached), hit(entity="gamma", model="new", at=now_ms(), **cached)])
    dry = ("switch", "off", "--dry-run", "--entity")
    assert answer(home, *dry, "alpha")["estimate"] == [
        {"currency": "USD", "cost": "1.00", "estimated_extra": "9.00"}
    ]
    assert "at most 9.00 USD more" in run(home, *dry, "alpha", "--type", "document").stdout
    assert "not fully priced" in run(home, *dry, "gamma").stdout
    assert "no such traffic" in run(home, *dry, "alpha", "--engine", "berlin").stdout
    assert "give a reason" in run(home, "switch", "off", "--all", status=2).stderr
    assert ledger.admin_actions(ReusePaused) == []
    message = run(home, "switch", "off", "--all", "--reason", "drill").stderr
    assert "18.00 USD more (+900%) over the last 7 days, not counting its unpriced tokens" in message


def test_an_estimate_that_fails_does_not_stop_the_switch(ledger, home, monkeypatch):
    def broken(*_):
        raise Unavailable("no projections")

    monkeypatch.setattr(pause_cost, "compute_spend", broken)
    assert "could not be estimated" in run(home, "switch", "off", "--all", "--reason", "leak").stderr
    assert len(ledger.admin_actions(ReusePaused)) == 1
