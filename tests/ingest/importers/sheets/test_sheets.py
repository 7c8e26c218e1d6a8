from datetime import date, datetime
from decimal import Decimal

import pytest
from openpyxl import Workbook, load_workbook

from cacheledger.core.errors import BadInput
from cacheledger.core.money.budgets import Budget, BudgetTarget
from cacheledger.core.money.rates import Rate
from cacheledger.core.times import parse_instant
from ingest.importers.sheets import reader
from ingest.importers.sheets.budgets import read_budgets
from ingest.importers.sheets.owners import read_owners
from ingest.importers.sheets.rates import read_rates

RATE = Rate(
    model="m",
    effective=parse_instant("2026-03-01"),
    currency="EUR",
    input=Decimal("1.25"),
    output=Decimal("1200.5"),
)
BUDGETS = "entity,project,amount,currency"


@pytest.fixture
def saved(tmp_path):
    def save(content):
        path = tmp_path / "sheet"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


@pytest.fixture
def workbook(tmp_path):
    def save(**sheets):
        book = Workbook()
        for title, rows in sheets.items():
            sheet = book.create_sheet(title)
            for row in rows:
                sheet.append(row)
        book.save(tmp_path / "book.xlsx")
        return tmp_path / "book.xlsx"

    return save


@pytest.mark.parametrize(
    "text",
    [
        "model,from,currency,input,output\nm,2026-03-01,EUR,1.25,1200.5\n",
        "\ufeffRates\r\n\r\nMODEL;Valid From;Currency;Input;Output\r\n;;;;\r\nm;01.03.2026;eur;1,25;1.200,50",
        'model, from, currency, input, output, Notes\nm, 1 Mar 2026, EUR, €1.25, "1,200.50", agreed\n',
        "output\tinput\tcurrency\tfrom\tmodel\t\n1\u00a0200,5 EUR\t1,250\tEUR\tMarch 2026\t m \t\n",
        "model,from,time zone,currency,input,output\nm,2026-03-01 04:00,asia/dubai,EUR,1.25,1.2005E3\n",
        "model,from,currency,input,output\nm,2026-03-01,EUR,1.25,1200.5\nm,2026/3/1,EUR,1.250,1200.50\n",
    ],
)
def test_a_sheet_reads_the_same_however_finance_saved_it(saved, text):
    assert read_rates(saved(text)).rates == (RATE,)


def test_a_workbook_reads_like_csv_with_no_binary_noise(workbook):
    rows = [["Rates"], [], [None, "Model", "From", "Currency", "Input", "Output"]]
    rows.append([None, "m", datetime.fromisoformat("2026-03-01"), "EUR", 1.2500000000000002, 1200.5])
    assert read_rates(workbook(Cover=[["Prepared by finance"]], Rates=rows)).rates == (RATE,)


def test_a_formula_that_was_never_calculated_is_not_a_blank(workbook):
    with pytest.raises(BadInput, match=r"row 2: output: '=C2\*5' is not a number"):
        read_rates(workbook(Rates=[["model", "currency", "input", "output"], ["m", "EUR", 1, "=C2*5"]]))


@pytest.mark.parametrize(
    ("value", "cause"),
    [("=VLOOKUP(A2,X:Y,2)", "without its result"), ("#N/A", "formula error"), ("#REF!", "formula error")],
)
def test_a_failed_lookup_formula_is_not_a_cost_centre(workbook, value, cause):
    with pytest.raises(BadInput, match=f"row 2: cost_centre: .*{cause}"):
        read_owners(workbook(Map=[["entity", "cost centre"], ["a", value]]))


def test_a_code_keeps_the_leading_zeros_that_its_cell_shows(workbook):
    book = load_workbook(path := workbook(Map=[["entity", "cost centre"], ["a", 42], ["b", "#42"]]))
    book["Map"]["B2"].number_format = "0000"
    book.save(path)
    assert [owner.cost_centre for owner in read_owners(path).owners] == ["0042", "#42"]


def merged(path, *ranges):
    book = load_workbook(path)
    for cells in ranges:
        book.worksheets[-1].merge_cells(cells)
    book.save(path)
    return path


def test_a_merged_cell_applies_to_each_of_its_rows_unless_it_is_an_amount(workbook):
    rows = [["Budgets"], ["entity", "model", "amount", "currency"], ["a", "m", 5, "EUR"], [None, "n", 6], []]
    path = merged(workbook(Plan=[*rows, [None, "o", 7, "USD"]]), "A1:D1", "A3:A5", "D3:D4")
    found = [(each.target.entity, each.target.model, each.unit) for each in read_budgets(path).budgets]
    assert found == [("a", "m", "EUR"), ("a", "n", "EUR"), (None, "o", "USD")]
    with pytest.raises(BadInput, match="row 4: amount is merged"):
        read_budgets(merged(path, "C3:C4"))


@pytest.mark.parametrize(("until", "day"), [("Feb 2028", 29), ("2028-02", 29), ("2028-02-01", 1)])
def test_a_budget_until_a_month_lasts_through_that_month(saved, until, day):
    [budget] = read_budgets(saved(f"{BUDGETS},period,until\na,p,5,USD,daily,{until}")).budgets
    assert budget.valid_until == date(2028, 2, day)


def test_two_worksheets_of_rates_are_ambiguous(workbook):
    rows = [["model", "currency", "input"], ["m", "EUR", 1]]
    with pytest.raises(BadInput, match="'Old' and 'New'"):
        read_rates(workbook(Old=rows, New=rows))


def test_one_unambiguous_date_settles_the_order_of_day_and_month(saved):
    budgets = read_budgets(saved(f"{BUDGETS},from,until\na,p,5,USD,03/04/2026,12/31/2026")).budgets
    assert (budgets[0].valid_from, budgets[0].valid_until) == (date(2026, 3, 4), date(2026, 12, 31))


def test_a_budget_keeps_its_level_period_zone_and_thresholds(saved):
    text = "Cost Center;Segment type;Budget;Unit;Period;Time Zone;Thresholds\n"
    text += "007;Tool output;2.000.000;Tokens;Quarterly;Asia/Tokyo;90.0%, 50%"
    target = BudgetTarget(cost_centre="007", segment_type="tool_output")
    assert read_budgets(saved(text)).budgets == (
        Budget(
            target=target,
            amount=Decimal(2_000_000),
            unit="tokens",
            period="quarter",
            zone="Asia/Tokyo",
            thresholds=(50, 90),
        ),
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f"{BUDGETS}\na,p,1.500,EUR", "row 2: amount: '1.500' could be 1500 or 1.500"),
        (f"{BUDGETS},from\na,p,1,EUR,01/02/2026", "row 2: from: .* 2026-02-01 or 2026-01-02"),
        (f"{BUDGETS}\na,p,1,EUR\n\na,p,2,EUR", "row 4: it contradicts row 2"),
        (f"{BUDGETS}\na,p,1,500,EUR", "row 2: 'EUR' has no column"),
        (f'{BUDGETS},note\na,p,1,EUR,"agreed\na,q,2,EUR,\n', "row 2: a quotation mark is never closed"),
        (f"{BUDGETS}\na,p,-1,EUR", "below zero"),
        (f"{BUDGETS}\na,p,NaN,EUR", "not a number"),
        (f"{BUDGETS}\na,p,1e99,EUR", "more than 18 digits"),
        (f"{BUDGETS}\na,p,$5,EUR", r"is in \$, and its row is in EUR"),
        (f"{BUDGETS}\na,p,10.5,JPY", "0 decimal places of JPY"),
        (f"{BUDGETS}\na,p,5,EURO", "not a currency"),
        (f"{BUDGETS}\n,p,5,EUR", "entity is empty"),
        (f"{BUDGETS}\nTotal,,5,", "currency is empty"),
        (f"{BUDGETS},time zone\na,p,5,EUR,Mars/Olympus", "not a time zone"),
        (f"{BUDGETS},thresholds\na,p,5,EUR,0.8", "whole percentages"),
        (f"{BUDGETS},from,until\na,p,5,EUR,2026-02-01,2026-01-01", "ends before it begins"),
        ("entity,projcet,amount,currency\na,p,5,EUR", "'projcet' is not a column"),
        (f"{BUDGETS},limit\na,p,5,EUR,6", "two columns give the amount"),
        (BUDGETS, "no rows under the header"),
        ("", "no header row"),
        (b"PK\x03\x04 cut short", "not a readable xlsx"),
        (f"{BUDGETS}\né,p,5,EUR".encode("cp1252"), "CSV UTF-8"),
        (BUDGETS + "\n" * (reader.MAX_ROWS + 1), "more than 50,000 rows"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_what_is_wrong_or_ambiguous_is_refused_with_row_and_cause(saved, text, cause):
    with pytest.raises(BadInput, match=cause):
        read_budgets(saved(text))
