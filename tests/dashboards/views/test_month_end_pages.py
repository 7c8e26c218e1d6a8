"""Usage is imported, checked against its bill and closed in the browser, from an empty ledger."""

import csv
import io
import json
from decimal import Decimal
from zipfile import ZipFile

import pytest

from cacheledger.core.errors import BadInput, CheckFailed
from ingest.importers.usage import sending, staging, workers
from ledger.services.closing.close import closed_months
from ledger.services.closing.options import parse_bill
from tests.support.closing import begin, price, shared_prefix
from tests.support.command import answer
from tests.support.events import POLICY, T0, hit, send
from tests.support.pages import open_page
from tests.support.usage import anthropic_body

USAGE = json.dumps(anthropic_body(100_000, 100_000, id="msg_1", entity="alpha")).encode()


def preview_import(ledger, content=USAGE):
    page = open_page(ledger, "imports")
    page.upload("Usage files", "june.jsonl", content)
    page.choose("Format", "Anthropic")
    page.press("Preview")
    return page


def preview_close(ledger):
    page = open_page(ledger, "statements?show=close")
    page.choose("Time zone", "Asia/Dubai")
    page.choose("Who pays to cache shared text", "All who used it")
    page.fill("GPU bill", "1,000.00 USD")
    page.press("Preview the statement")
    return page


def test_from_an_empty_ledger_to_a_filed_statement(ledger):
    page = preview_import(ledger)
    assert "Import 1 record?" in page.text and "Cost: 1.80 USD." in page.text
    assert not any(ledger.sizes().values())
    page.press("Import")
    assert "Imported 1 record, by ana." in page.text
    assert [(row["File"], row["Status"]) for row in page.rows("Imports")] == [("june.jsonl", "Counted")]
    assert "Nothing would be added." in preview_import(ledger).text

    page.open("reconcile")
    page.upload("Cost export", "bill.csv", b"date,amount,currency\n2025-06-15,1.80,USD\n")
    assert any("The bill agrees" in each for each in page.notices)
    page.fill("Invoice total", "1,250.00 USD")
    assert page.figures["billed"] == "1,250.00 USD" and "does not agree" in page.text

    page = preview_close(ledger)
    assert "Close June 2025 at 1.80 USD" in page.text and "Closing is permanent" in page.text
    assert closed_months(ledger) == []
    previewed = page.rows("Lines")
    page.press("Close the month for good")
    assert "June 2025 is closed, by ana." in page.text and page.figures["state"] == "Closed"
    assert [row["Amount"] for row in page.rows("Lines")] == [row["Amount"] for row in previewed]
    [closed] = closed_months(ledger)
    assert (closed.zone, closed.sharing, closed.bill.amount) == ("Asia/Dubai", "pro_rata", 1000)
    assert page.download("Download PDF").startswith(b"%PDF")
    assert b"2025-06/alpha/USD" in page.download("Download FOCUS")
    assert "cost-centres.csv" in ZipFile(io.BytesIO(page.download("every cost centre's"))).namelist()


def test_a_file_in_another_format_is_refused_by_its_own_name(ledger):
    [notice] = preview_import(ledger, b'{"usage": {"prompt_tokens": 1}}').notices
    assert notice.startswith("June.jsonl") and notice.endswith("check the chosen format.")


def test_an_import_is_moved_and_then_voided_which_leaves_a_cost_of_zero(ledger, home):
    ledger.apply_policy(POLICY, "policy", "test")
    page = preview_import(ledger)
    page.press("Import")
    for action, confirmation in (("Move", "Move it"), ("Void", "Void it")):
        page.tick(f"{action} an import")
        page.choose("Which import", "june.jsonl")
        if action == "Move":
            page.choose("Entity that should pay", "Beta")
        page.fill("Reason", "A mistake")
        page.press("Preview")
        assert f"Now under {'Alpha' if action == 'Move' else 'Beta'}: 200,000 tokens." in page.text
        page.press(confirmation)
    assert [row["Change"] for row in page.rows("Changes")] == ["Voided", "Moved to beta"]
    assert answer(home, "report", "spend", "--month", "2025-06")["cost"] == "0.00"
    assert open_page(ledger, "spend?period=2025-06").figures["cost"] == "0.00 USD"


def test_a_month_does_not_close_if_its_statement_changed_after_the_preview(ledger):
    begin(ledger)
    shared_prefix(ledger)
    page = preview_close(ledger)
    price(ledger, input=2 * 10**6)
    page.press("Close the month for good")
    assert "The statement changed after your preview" in page.text and closed_months(ledger) == []
    page.press("Preview the statement")
    page.press("Close the month for good")
    assert page.figures["total_USD"] == "214.00 USD"


def test_narrowed_spend_says_so_on_the_page_and_in_its_files_beside_the_month_before(ledger):
    begin(ledger)
    april = T0 + 31 * 86_400_000
    hits = [hit("a", "alpha", 5, project="chat"), hit("b", "alpha", 41, at=april, project="chat")]
    send(ledger, [*hits, hit("c", "alpha", 19, at=april, project="search")])
    page = open_page(ledger, "spend?period=2026-04&entity=alpha&only=project:chat")
    assert "Narrowed to project chat." in page.text and "Spend by entity, for one project only" in page.tables
    assert page.figures["cost"] == "41.00 USD" and "March 2026: 5.00" in page.texts("cl-earlier")
    assert json.loads(page.download("Download JSON"))["about"]["Project"] == "chat"
    [row] = csv.DictReader(io.StringIO(page.download(table="spend").decode("utf-8-sig")))
    assert (row["entity"], row["project"]) == ("alpha", "chat")
    assert "March 2026: 5.00" in open_page(ledger, "statements?month=2026-04").texts("cl-earlier")
    assert "Cost by day, in USD" in open_page(ledger, "spend").text


@pytest.mark.parametrize(
    ("text", "amount"),
    [
        ("1,250.00 USD", "1250.00"),
        ("1,250,000 usd", "1250000.00"),
        ("EUR 1.250,50", "1250.50"),
        ("1 250 000 JPY", "1250000"),
        ("1.250.000 EUR", "1250000.00"),
        ("1.250 KWD", "1.250"),
    ],
)
def test_a_bills_total_may_have_thousands_separators(text, amount):
    assert parse_bill(text, "a total").amount == Decimal(amount)


@pytest.mark.parametrize("text", ["1,250 USD", "1.250 EUR", "12,50,0 USD", "-5 USD", "1e3 USD", "$5", "5"])
def test_an_ambiguous_or_malformed_total_is_refused(text):
    with pytest.raises(BadInput):
        parse_bill(text, "a total")


def test_a_large_upload_starts_no_process_that_would_run_the_dashboards_again(ledger, monkeypatch):
    monkeypatch.setattr(staging, "MAX_SINGLE_PROCESS_BYTES", 1)
    monkeypatch.setattr(sending, "MAX_SINGLE_PROCESS_HITS", 0)
    monkeypatch.delattr(workers, "worker_pool")
    page = preview_import(ledger)
    page.press("Import")
    assert "Imported 1 record" in page.text


def test_an_import_that_lacks_a_key_is_not_recorded_and_pages_with_no_keys_offer_none(ledger, monkeypatch):
    page = preview_import(ledger)
    ledger.home.key("batch")
    ledger.home.key_file("batch").write_text("damaged")
    page.press("Import")
    assert "Imported 1" not in page.text and not any(ledger.sizes().values())
    monkeypatch.setattr(ledger, "can_use_key", lambda _: False)
    page = open_page(ledger, "imports")
    assert "cannot import usage" in page.text and "Preview" not in page.buttons
    page.tick("Void an import")
    assert "Preview" in page.buttons


def test_a_close_that_finds_damage_passes_its_command_to_the_engineers(ledger, monkeypatch):
    def fail(_):
        raise CheckFailed("log local fails its check; run `cacheledger verify`")

    preview_import(ledger).press("Import")
    page = preview_close(ledger)
    monkeypatch.setattr("ledger.services.closing.close.check_against_logs", fail)
    page.press("Close the month for good")
    assert "For your engineers: Log local fails" in page.text and closed_months(ledger) == []
