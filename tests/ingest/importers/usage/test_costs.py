import gzip
import json
from decimal import Decimal

import pytest

from cacheledger.core.errors import BadInput
from cacheledger.core.money.bills import BilledCost
from ingest.importers.usage.costs import read_costs

JULY, DAY = 1_782_864_000_000, 86_400_000


def costs(folder, text, name="costs.csv"):
    (folder / name).write_text(text)
    return read_costs([folder / name])


def line(amount, model=None, item=None, currency="USD", days=1):
    return BilledCost(JULY, JULY + days * DAY, Decimal(amount), currency, model, item)


def openai_page(*items):
    results = [{"amount": {"value": value, "currency": "usd"}, "line_item": item} for value, item in items]
    return {"data": [{"start_time": JULY // 1000, "end_time": (JULY + DAY) // 1000, "results": results}]}


def test_openais_pages_are_in_dollars_and_a_page_that_was_saved_twice_counts_once(tmp_path):
    page = openai_page((0.1, "gpt-5.4-2026-03-05, cached input"), (2, "web search tool calls"), (0.3, None))
    (tmp_path / "again.json.gz").write_bytes(gzip.compress(json.dumps([page]).encode()))
    (tmp_path / "page.json").write_text(json.dumps(page, indent=2))
    assert read_costs([tmp_path]) == (
        "openai",
        [line("0.1", "gpt-5.4-2026-03-05"), line(2, None, "web search tool calls"), line("0.3")],
    )


def test_anthropics_pages_are_in_cents_and_its_console_in_dollars(tmp_path):
    results = [
        {"amount": "123.45", "currency": "USD", "model": "claude-opus-4-6", "cost_type": "tokens"},
        {"amount": "100", "currency": "USD", "model": None, "cost_type": "web_search"},
    ]
    bucket = {"starting_at": "2026-07-01T00:00:00Z", "ending_at": "2026-07-02T00:00:00Z", "results": results}
    expected = "anthropic", [line("1.2345", "claude-opus-4-6"), line(1, None, "web_search")]
    assert costs(tmp_path, json.dumps({"data": [bucket]})) == expected
    console = (
        "usage_date_utc,model,workspace,token_type,cost_usd,list_price_usd,cost_type\n"
        "2026-07-01,Claude Opus 4.6,Default,output,1.2345,2.00,token\n"
        "2026-07-01,--,Default,--,1.00,1.00,web_search\n"
    )
    assert costs(tmp_path, console) == expected


def test_openais_console_has_days_with_no_use(tmp_path):
    console = (
        "start_time,end_time,start_time_iso,end_time_iso,amount_value,amount_currency,line_item\n"
        '1782864000,1782950400,2026-07-01T00:00:00+00:00,,0.123456789012345,usd,"gpt-5, output"\n'
        "1782950400,1783036800,,,,,\n"
    )
    assert costs(tmp_path, console) == ("openai", [line("0.123456789012345", "gpt-5")])


def test_a_plain_sheet_may_hold_a_month_a_credit_and_equal_rows(tmp_path):
    sheet = "Invoice\n\nDate;Model;Amount;Currency\n2026-07;m;1.200,50;EUR\n" + "01.07.2026;;-3,00;EUR\n" * 2
    credit = line(-3, currency="EUR")
    assert costs(tmp_path, sheet + "Total;;1.194,50;EUR\n") == (
        "",
        [line("1200.50", "m", None, "EUR", 31), credit, credit],
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (
            '{"start_time": 1782864000, "end_time": 1782950400, "results": [{"input_tokens": 1}]}',
            "import it instead",
        ),
        (json.dumps(openai_page(("NaN", None))), "not a number"),
        (json.dumps([openai_page((1, None))])[:-1], "truncated"),
        ("date,amount\n2026-07-01,3\n", "costs.csv: row 2: currency is empty"),
        ('{"data": []}', "holds no costs"),
    ],
)
def test_a_file_that_cannot_be_read_names_the_cause(tmp_path, text, cause):
    with pytest.raises(BadInput, match=cause):
        costs(tmp_path, text)
