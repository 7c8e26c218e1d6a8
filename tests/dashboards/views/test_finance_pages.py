"""A finance lead's tasks on the demo's data."""

import csv
import io
import json
from decimal import Decimal

from tests.support.command import answer
from tests.support.pages import open_page


def test_a_finance_lead_goes_from_a_budget_that_is_over_to_its_spend_and_to_the_statement(demo_ledger):
    status = answer(demo_ledger.home, "budgets", "status")
    if status["budgets"][0]["state"] != "over":  # Early in a month, the overspend is in the one before.
        status = answer(demo_ledger.home, "budgets", "status", "--month", month_before(status["month"]))
    page = open_page(demo_ledger, f"budgets?month={status['month']}")
    over, month = status["budgets"][0], status["month"]
    assert over["state"] == "over"
    assert f"{over['name']} has spent {over['spent']} of" in page.texts("cl-lead")[0]
    assert "At an even pace" in json.dumps(page.charts)

    page.follow("See the spend behind it")
    cost, unit = page.figures["cost"].split()  # A budget is rounded by itself, and a payer with the others.
    assert abs(Decimal(cost) - Decimal(over["spent"])) <= Decimal("0.01") and unit == over["unit"]
    page.choose("Split by", "Request")
    assert f"Rows 1 to 15 of {over['requests']:,}" in page.text
    assert len(page.rows("Cost by request")) == 15
    assert {f"{row['Entity']} / {row['Project']}" for row in page.rows("Cost by request")} == {over["name"]}

    page.follow("Statement for")
    lines = list(csv.DictReader(io.StringIO(page.download("Download FOCUS 1.2").decode())))
    printed = answer(demo_ledger.home, "statement", month, "--entity", over["entity"])["total_USD"]
    assert sum(Decimal(line["BilledCost"]) for line in lines) == Decimal(printed)
    assert page.figures["total_USD"] == f"{printed} USD"
    assert page.download("Download PDF").startswith(b"%PDF")


def month_before(month):
    year, number = map(int, month.split("-"))
    return f"{year - (number == 1)}-{(number - 2) % 12 + 1:02}"


def test_the_spend_page_agrees_with_the_command_and_each_row_narrows_to_its_own_cost(demo_ledger):
    printed = answer(demo_ledger.home, "report", "spend", "--by", "scope")
    page = open_page(demo_ledger, "spend?by=scope")
    assert page.figures["cost"] == f"{printed['cost']} USD"
    shown = [(row["For"], row["Cost"]) for row in page.rows("Spend by scope")]
    assert shown == [(row["name"], row["cost"]) for row in printed["spend"]]
    name, cost = shown[1]
    page.follow(name, page.table("Spend by scope"))
    assert page.figures["cost"] == f"{cost} USD"
    assert "Spend by entity, for one scope only" in page.tables


def test_the_value_page_agrees_with_the_command_and_calculates(demo_ledger):
    printed = answer(demo_ledger.home, "report", "value")
    page = open_page(demo_ledger, "value")
    assert page.figures["estimated_net_benefit"] == f"{printed['estimated_net_benefit']} USD"
    page.open_tab("Calculators")
    assert page.figures["total_bytes"] == "41.94 GB"
    page.fill("Requests at once", "10")
    assert page.figures["total_bytes"] == "419.4 GB"
