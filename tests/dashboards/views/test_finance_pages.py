"""A finance lead's tasks on the demo's data, in a real browser."""

import csv
import io
from decimal import Decimal

from playwright.sync_api import expect

from tests.support.command import answer
from tests.support.dashboard import choose, download, figure, fill, follow, open_tab, rows, table


def test_a_finance_lead_goes_from_a_budget_that_is_over_to_its_spend_and_to_the_statement(demo, page):
    status = answer(demo.home, "budgets", "status")
    if status["budgets"][0]["state"] != "over":  # Early in a month, the overspend is in the one before.
        status = answer(demo.home, "budgets", "status", "--month", month_before(status["month"]))
    demo.open(page, f"budgets?month={status['month']}")
    over, month = status["budgets"][0], status["month"]
    assert over["state"] == "over"
    expect(page.locator(".cl-lead")).to_contain_text(f"{over['name']} has spent {over['spent']} of")
    expect(page.get_by_text("At an even pace")).to_be_visible()

    follow(page, "See the spend behind it")
    expect(figure(page, "cost")).to_have_text(f"{over['spent']} {over['unit']}")
    choose(page, "Split by", "Request")
    expect(page.get_by_text(f"Rows 1 to 15 of {over['requests']:,}")).to_be_visible()
    assert len(rows(page, "Cost by request")) == 15
    assert {f"{row['Entity']} / {row['Project']}" for row in rows(page, "Cost by request")} == {over["name"]}

    follow(page, "Statement for")
    lines = list(csv.DictReader(io.StringIO(download(page, "Download FOCUS 1.2").decode())))
    told = answer(demo.home, "statement", month, "--entity", over["entity"])["total_USD"]
    assert sum(Decimal(line["BilledCost"]) for line in lines) == Decimal(told)
    expect(figure(page, "total_USD")).to_have_text(f"{told} USD")
    assert download(page, "Download PDF").startswith(b"%PDF")


def month_before(month):
    year, number = map(int, month.split("-"))
    return f"{year - (number == 1)}-{(number - 2) % 12 + 1:02}"


def test_the_spend_page_agrees_with_the_command_and_each_line_narrows_to_its_own_cost(demo, page):
    told = answer(demo.home, "report", "spend", "--by", "scope")
    demo.open(page, "spend?by=scope")
    expect(figure(page, "cost")).to_have_text(f"{told['cost']} USD")
    shown = [(row["For"], row["Cost"]) for row in rows(page, "Spend by scope")]
    assert shown == [(row["name"], row["cost"]) for row in told["spend"]]
    name, cost = shown[1]
    follow(page, table(page, "Spend by scope").get_by_role("link", name=name, exact=True))
    expect(figure(page, "cost")).to_have_text(f"{cost} USD")
    expect(table(page, "Spend by entity")).to_be_visible()


def test_the_value_page_agrees_with_the_command_and_calculates(demo, page):
    told = answer(demo.home, "report", "value")
    demo.open(page, "value")
    expect(figure(page, "estimated_net_benefit")).to_have_text(f"{told['estimated_net_benefit']} USD")
    open_tab(page, "Calculators")
    expect(figure(page, "total_bytes")).to_have_text("41.94 GB")
    fill(page, "Requests at once", "10")
    expect(figure(page, "total_bytes")).to_have_text("419.4 GB")
