"""A file says what it is, and holds all of it."""

import csv
import io
import json
from dataclasses import replace
from datetime import datetime
from decimal import Decimal
from zoneinfo import ZoneInfo

import pytest
from openpyxl import load_workbook

from cacheledger.core.errors import BadInput
from cacheledger.core.times import DAY_MS, HOUR_MS, to_datetime, to_ms
from ledger.access import EVERYONE, Principal, Viewer, administrator
from ledger.analytics.reader import Filters, LedgerReader
from ledger.reports import files
from ledger.reports.catalogue.runner import run_report
from ledger.reports.files import report_file
from ledger.reports.local_days import LocalDays
from ledger.reports.model import Column, Table
from ledger.reports.pdf import document
from tests.support.command import run
from tests.support.events import POLICY, T0, exposure, hit, send, start
from tests.support.files import pdf_words, sheets

ADMIN = administrator("ann")


@pytest.fixture
def ledger(ledger):
    ledger.apply_policy(POLICY, "policy.toml", "test")
    send(ledger, [start(), *(hit(f"r{n}") for n in range(30)), exposure(consumer="beta")])
    return ledger


def test_no_format_depends_on_the_page_that_was_asked_for(ledger):
    report = run_report(ledger, ADMIN, "requests", page=2, page_size=7)
    made = {each: report_file(ledger, report, each).content for each in files.FILE_FORMATS}
    wanted = {f"r{n}" for n in range(30)}
    assert {row["request"] for row in json.loads(made["json"])["requests"]} == wanted
    assert {row["request"] for row in csv.DictReader(io.StringIO(made["csv"].decode("utf-8-sig")))} == wanted
    assert wanted <= set(pdf_words(made["pdf"]).split())
    assert wanted <= {cell for row in [*sheets(made["xlsx"]).values()][1] for cell in row}


def test_a_file_that_is_cut_at_its_limit_says_so(ledger, monkeypatch):
    monkeypatch.setattr(files, "MAX_PAGE_ROWS", 20)
    monkeypatch.setattr(files, "LONG_TABLE_ROWS", 5)
    monkeypatch.setattr(document, "MAX_ROWS", 10)
    report = run_report(ledger, ADMIN, "requests")
    assert report_file(ledger, report, "csv").name.endswith("_first-20-rows.csv")
    assert "Only the first 20 of 30 rows" in str(sheets(report_file(ledger, report, "xlsx").content))
    assert "lists rows 1 to 10 of 30" in pdf_words(report_file(ledger, report, "pdf").content)
    assert json.loads(report_file(ledger, report, "json").content)["pages"]["requests"]["total_rows"] == 30


def test_a_workbook_has_readable_headings_real_values_and_no_formula(ledger):
    texts = ["=1+1", "@SUM(A1)", "#N/A", "a\x00b", "x" * 40_000]
    columns = [Column("at_ms", "Time", "time"), Column("owner", "Owner"), Column("cost", "Cost", "money")]
    rows = [{"at_ms": T0, "owner": "alpha", "cost": Decimal("41.01"), "note": text} for text in texts]
    table = Table(
        "t", "Costs: by/owner, with a title that is too long", [*columns, Column("note", "=Note")], rows
    )
    report = replace(run_report(ledger, ADMIN, "summary", zone="Asia/Riyadh"), tables=[table, table])
    book = load_workbook(io.BytesIO(report_file(ledger, report, "xlsx").content))
    about, first, second = book
    head, *body = first.values
    assert head == ("Time (Asia/Riyadh)", "Owner", "Cost", "=Note")
    assert body[0] == (datetime.fromisoformat("2026-03-10T15:00"), "Alpha", 41.01, "=1+1")
    assert body[3][3] == "a[U+0000]b" and body[4][3].endswith("a cell holds no more]")
    assert {cell.data_type for cell in first["D"]} == {"s"}
    assert first.title != second.title and len(second.title) <= 31
    assert {("Time zone", "Asia/Riyadh"), ("Period", "All time"), ("Requests", 30)} <= {*about.values}


def test_the_subject_has_display_names_but_none_that_a_limited_viewer_guessed(ledger):
    report = run_report(ledger, ADMIN, "exposures", consumer="beta", month="2026-03", entities=["alpha"])
    assert report.subject == {"Recipient": "Beta"}
    name = report_file(ledger, report, "csv", "entries").name
    assert name.startswith("cacheledger_exposures_entries_alpha_recipient-beta_2026-03_UTC")
    limited = Principal("ann", {"finance": Viewer(frozenset({"alpha"}))})
    assert run_report(ledger, limited, "spend", within={"entity": "gamma"}).subject == {"Entity": "gamma"}


@pytest.mark.parametrize("zone", ["UTC", "Asia/Kathmandu", "Europe/Berlin", "America/Santiago"])
def test_days_begin_at_the_zones_midnights_across_a_change_of_the_clocks(ledger, zone):
    send(ledger, [hit("later", at=T0 + 40 * DAY_MS)])
    zone, times = ZoneInfo(zone), range(T0, T0 + 40 * DAY_MS, HOUR_MS // 4)
    with LedgerReader(ledger, EVERYONE) as reader:
        days = LocalDays(reader, Filters(zone=zone))
        sql = f"SELECT {days.start_sql} AS day FROM (SELECT unnest($times) AS at_ms) ORDER BY at_ms"
        found = [row["day"] for row in reader.rows(sql, times=list(times))]
    assert found == [to_ms(to_datetime(at, zone).date(), zone) for at in times]


def test_an_unknown_format_or_table_is_refused(ledger):
    report = run_report(ledger, ADMIN, "requests")
    with pytest.raises(BadInput, match="not a format"):
        report_file(ledger, report, "docx")
    with pytest.raises(BadInput, match="no table"):
        report_file(ledger, report, "xlsx", "nope")


def test_the_command_writes_whole_files_and_records_one_look_up(ledger, tmp_path):
    pdf, xlsx = tmp_path / "a.pdf", tmp_path / "a.xlsx"
    run(ledger.home, "report", "exposures", "--page", 9, "--pdf", pdf, "--xlsx", xlsx)
    assert "Beta" in pdf_words(pdf.read_bytes()).partition("Each reuse")[2]
    assert [len(rows) for title, rows in sheets(xlsx.read_bytes()).items() if title.startswith("Each")] == [2]
    before = ledger.sizes().get("admin")
    run(ledger.home, "report", "extract", "--entity", "alpha", "--person", "x", "--pdf", pdf, "--xlsx", xlsx)
    assert ledger.sizes()["admin"] == before + 1
