"""Rates, cost centres, accounts and budgets are changed in the browser, from an empty ledger."""

import io
import tempfile
from decimal import Decimal

import pytest
from openpyxl import load_workbook

from cacheledger.core.errors import BadInput, Forbidden
from cacheledger.core.money.rates import RatesLoaded
from ingest.importers.sheets.kinds import RATES
from ledger.access import Principal, Viewer, administrator
from ledger.services.sheet_plans import record_plan
from tests.support.closing import begin, shared_prefix
from tests.support.command import answer, run
from tests.support.events import POLICY
from tests.support.money import load_rates, rate
from tests.support.pages import open_page

ANA = administrator("ana")
SHEETS = {
    "rates": "Prices 2026\n\nModel;Currency;Input;Storage;From;Time zone\n"
    "=m;USD;1,1250;0,0001;01.07.2026;Asia/Dubai\nbig;KWD;123456789012,1234567891;;;\n",
    "owners": "entity,project,cost centre,from\nalpha,,0042,\nbeta,chat,@x,2026-07-01\n",
    "accounts": "provider,account,entity\nopenai,proj_a1,alpha\n,007,beta\n",
    "budgets?show=edit": "entity,population,amount,currency,until,kill switch,thresholds\n"
    "alpha,staff,1.1250,KWD,2099-12,,50%\nbeta,,2000000000,tokens,,yes,\n",
}


def upload(page, content, name="sheet.csv"):
    page.upload("Sheet", name, content.encode() if isinstance(content, str) else content)
    page.press("Preview")


def inputs(home):
    return {row["model"]: row["input"] for row in answer(home, "rates", "list")["rates"]}


@pytest.mark.parametrize("path", SHEETS)
def test_a_sheet_is_previewed_recorded_and_downloads_in_a_form_that_changes_nothing(ledger, path):
    page = open_page(ledger, path)
    template = load_workbook(io.BytesIO(page.download("Download a template")))
    upload(page, SHEETS[path])
    assert "Record 2 changes (2 added, 0 changed, 0 removed)?" in page.text
    assert not any(ledger.sizes().values())
    page.press("Record the changes")
    assert "Recorded 2 changes, by ana." in page.text
    assert len(page.rows("in force")) == 2

    sheet = page.download("Download the sheet to edit")
    assert next(load_workbook(io.BytesIO(sheet)).active.values) == next(template.active.values)
    upload(page, sheet, "edited.xlsx")
    assert "Nothing would change" in page.text and "Record the changes" not in page.buttons


def test_a_row_is_added_changed_and_removed_by_form(ledger, home):
    page = open_page(ledger, "rates")
    page.tick("Add a rate")
    for label, text in {"Model": "m", "Currency": "usd", "Cache read": "1.500"}.items():
        page.fill(label, text)
    page.press("Preview")
    assert any(each.startswith("Cache read: '1.500' could be 1500") for each in page.notices)
    page.fill("Input", "3.00")
    page.press("Preview")
    page.press("Record the changes")
    assert inputs(home) == {"m": "3.00"}

    page.tick("Change a rate")
    page.choose("Which rate", "Model m")
    page.fill("Model", "n")
    page.fill("Input", "4")
    page.press("Preview")
    page.press("Record the changes")
    assert inputs(home) == {"n": "4.00"}

    page.tick("Remove a rate")
    page.choose("Which rate", "Model n")
    page.press("Preview")
    page.press("Record the changes")
    assert inputs(home) == {}
    history = [(row["For"], row["By"], row["After"]) for row in page.rows("Changes to rates")]
    assert history[:2] == [("n", "ana", "removed"), ("m", "ana", "removed")]


def test_a_sheet_removes_the_rows_that_it_lacks_only_if_asked(ledger, home):
    load_rates(ledger, rate("a", input=1), rate("b", input=2))
    page = open_page(ledger, "rates")
    upload(page, "model,currency,input\na,USD,5\n")
    assert "Change: Input from 1.00 to 5.00." in page.text and "and that stay: 1." in page.text
    page.tick("Also remove")
    page.press("Preview")
    page.press("Record the changes")
    assert inputs(home) == {"a": "5.00"}


def test_an_outdated_preview_does_not_undo_another_persons_change(ledger, home):
    load_rates(ledger, rate("a", input=1), rate("b", input=2))
    page = open_page(ledger, "rates")
    upload(page, "model,currency,input\na,USD,5\nb,USD,2\n")
    load_rates(ledger, rate("b", input=9))
    page.press("Record the changes")
    assert "Someone changed these rows after your preview" in page.text
    assert inputs(home) == {"a": "1.00", "b": "9.00"}
    with pytest.raises(BadInput, match="someone has just changed that rate"):
        RATES.plan_edit(ledger, ANA, rate("b", input=2), None)


def test_a_bad_sheet_is_named_as_uploaded_and_is_not_left_on_disk(ledger, tmp_path, monkeypatch):
    (folder := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    page = open_page(ledger, "rates")
    upload(page, "model,currency,input\na,USD,cheap\n", "../Prices.csv")
    assert "Prices.csv: row 2: input: 'cheap' is not a number." in page.notices
    assert list(folder.glob("cacheledger-upload-*")) == []


@pytest.mark.parametrize("path", ["owners", "accounts", "budgets?show=edit"])
def test_someone_limited_to_an_entity_reads_only_its_rows_and_changes_none(ledger, path):
    ledger.apply_policy(POLICY, "policy", "test")
    page = open_page(ledger, path)
    upload(page, SHEETS[path])
    page.press("Record the changes")
    page = open_page(ledger, path, Principal("al", {"finance": Viewer(frozenset({"alpha"}))}))
    sheet = load_workbook(io.BytesIO(page.download("Download the sheet to edit"))).active
    assert sheet.max_row == 2 and "beta" not in f"{page.source} {list(sheet.values)}".lower()
    assert "Preview" not in page.buttons and "needs the finance right over all" in page.text
    plan = RATES.plan(ledger, ANA, RatesLoaded((rate(input=1),), "test"))
    with pytest.raises(Forbidden):
        record_plan(ledger, page.principal, plan)


def test_removing_a_rate_leaves_a_closed_month_alone_and_is_corrected_on_the_next(ledger, home):
    begin(ledger)
    load_rates(ledger, dearer := rate(effective=1, input=2 * 10**6, cache_read=0, output=0))
    shared_prefix(ledger)
    run(home, "close", "2026-03", "--zone", "UTC")
    [warning] = record_plan(ledger, ANA, RATES.plan_edit(ledger, ANA, dearer, None)).warnings
    assert "months closed up to 2026-03" in warning
    totals = [Decimal(answer(home, "statement", month)["total_USD"]) for month in ("2026-03", "2026-04")]
    assert totals == [214, -107]


def test_a_refusal_names_a_column_as_the_sheet_does(ledger):
    page = open_page(ledger, "budgets?show=edit")
    upload(page, "Entity,User group,Amount,Currency,Pauses reuse\nalpha,staff,5,USD,yes\n")
    assert "row 2: Pauses reuse: reuse can be paused" in page.text and "not by user group" in page.text
