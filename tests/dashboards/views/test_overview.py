"""The Overview page."""

import re
from decimal import Decimal
from zoneinfo import ZoneInfo

import pytest

from cacheledger.core.times import DAY_MS, to_datetime
from ledger.access import EVERYONE, Principal, Viewer
from ledger.reports.catalogue.runner import run_report
from tests.support.controls import ANA
from tests.support.events import T0, hit, send, start
from tests.support.pages import open_page


def test_the_overview_shows_each_part_only_for_the_entities_of_its_own_right(ledger):
    send(ledger, [start(), hit("r1", "alpha", prompt=100), hit("r2", "beta", prompt=30)])
    rights = {"engineering": EVERYONE, "finance": Viewer(frozenset({"beta"}))}
    page = open_page(ledger, "", Principal("ana", rights))
    assert (page.figures["prompt_tokens"], page.figures["unpriced_tokens"]) == ("130 tokens", "30 tokens")
    assert "out_of_scope_tokens" not in page.figures
    questions = [card[0].text for card in page.by_class("cl-answer")]
    assert questions == ["Are we within budget?", "Are the engines well?", "Can the figures be trusted?"]


def test_the_overview_leaves_out_a_part_whose_right_does_not_cover_the_chosen_entity(ledger):
    send(ledger, [start(), hit("r1", "alpha", prompt=100), hit("r2", "beta", prompt=30)])
    rights = {"engineering": EVERYONE, "finance": Viewer(frozenset({"beta"}))}
    page = open_page(ledger, "?entity=alpha", Principal("ana", rights))
    assert page.figures["prompt_tokens"] == "100 tokens"
    assert "Are we within budget?" not in page.text


def test_the_overview_names_the_worst_finding_counts_open_cases_and_leads_to_it(demo_ledger):
    page = open_page(demo_ledger)
    [notice] = [each for each in page.notices if "Critical:" in each]
    assert "personal data of Société Brévanne Énergie SAS was served to another entity, Falkenried" in notice
    assert re.search(r"\d+ cases need action: 1 critical", notice)
    assert len(page.charts) == 3
    assert any(each.startswith("The 30 before: ") for each in page.texts("cl-earlier"))
    page.follow("See it")
    [row] = page.rows("Each finding")
    assert (row["Sensitivity"], row["Writer"]) == ("Personal", "Société Brévanne Énergie SAS")


@pytest.mark.parametrize("zone", ["UTC", "Asia/Kathmandu"])
def test_the_days_of_each_trend_add_up_to_the_headline_figure(demo_ledger, zone):
    for name, key in (("traffic", "requests"), ("cost", "cost")):
        days = run_report(demo_ledger, ANA, f"{name}-trend", zone=zone).table("days").rows
        total = run_report(demo_ledger, ANA, f"{name}-totals").value(key)
        assert abs(sum(row[key] for row in days) - total) < Decimal("1e-12")
        assert {f"{to_datetime(row['day_ms'], ZoneInfo(zone)):%H:%M}" for row in days} == {"00:00"}


def test_a_long_period_is_charted_by_its_last_days_and_says_so(ledger):
    send(ledger, [start(), hit("r1"), *(hit(f"r{day}", at=T0 + day * DAY_MS) for day in (100, 101))])
    report = run_report(ledger, ANA, "traffic-trend")
    assert (len(report.table("days").rows), report.notes) == (
        2,
        ["The charts show the last 92 days of this period."],
    )
