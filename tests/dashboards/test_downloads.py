"""What an officer or someone in finance downloads from the demo says what it is, and holds all of it."""

import csv
import io
import json
from collections import Counter
from datetime import datetime

import pytest

from cacheledger.core.times import Period, parse_time_zone, to_datetime
from ledger.access import EVERYONE, administrator
from ledger.analytics.reader import LedgerReader
from ledger.ledger import Ledger
from ledger.reports import files
from ledger.reports.catalogue import all_reports
from ledger.reports.catalogue.runner import run_report
from ledger.reports.pdf import document
from tests.support.demo import copy_of_demo
from tests.support.files import downloads_of, pdf_words, sheets
from tests.support.pages import open_page
from tests.support.plain_words import jargon_in

ADMIN = administrator("ann")
RIYADH = parse_time_zone("Asia/Riyadh")
NEED_NO_ARGUMENTS = [
    name
    for name, definition in all_reports().items()
    if "pdf" in definition.outputs
    and name not in ("bridge", "incident", "reconcile", "what-if")
    and not any(each.required for each in definition.parameters)
]


@pytest.fixture(scope="module")
def ledger(tmp_path_factory):
    with Ledger(copy_of_demo(tmp_path_factory)) as opened:
        yield opened


@pytest.fixture(scope="module")
def leak(ledger):
    """Brévanne's data that was served to Falkenried, with its month in Riyadh."""
    with LedgerReader(ledger, EVERYONE) as reader:
        row = reader.row("FROM reuses WHERE violation AND owner = 'brevanne' AND consumer = 'falkenried'")
    return row | {"month": f"{to_datetime(row['at_ms'], RIYADH):%Y-%m}"}


def test_a_months_exposures_list_its_violation_and_count_the_rest(ledger, leak):
    page = open_page(
        ledger, f"exposures?period={leak['month']}&entity=brevanne&zone=Asia/Riyadh&exposures_page=2"
    )
    whole = json.loads(page.download("Download JSON"))
    total, violations = whole["exposures"], [row for row in whole["entries"] if row["violation"]]
    assert len(whole["entries"]) == total > files.LONG_TABLE_ROWS
    text = pdf_words(page.download("Download PDF"))
    rest = whole["tokens"] - sum(row["tokens"] for row in violations)
    assert f"Of {total:,} rows, this lists the violations: {len(violations)}." in text
    assert f"The other {total - len(violations):,}, of {rest:,} tokens in all," in text
    assert f"{to_datetime(leak['at_ms'], RIYADH):%Y-%m-%d}" in text.partition("this lists the violations")[2]
    assert "Entries in this report" not in text and "for all periods and entities" in text


def test_a_short_list_of_transfers_is_whole_in_the_pdf(ledger):
    page = open_page(ledger, "transfers?entity=qanat")
    entries = json.loads(page.download("Download JSON"))["entries"]
    assert 15 < len(entries) <= files.LONG_TABLE_ROWS
    listed = pdf_words(page.download("Download PDF")).partition("Each transfer")[2].split()
    assert {str(row["entry"]) for row in entries} <= set(listed)


def test_days_are_those_of_the_chosen_zone_and_a_file_is_named_for_its_entity_and_month(ledger, leak):
    month = leak["month"]
    offered = downloads_of(open_page(ledger, f"exposures?period={month}&entity=brevanne&zone=Asia/Riyadh"))
    name, content = offered["download-days"]
    assert name.startswith(f"cacheledger_exposures_days_brevanne_{month}_Asia-Riyadh")
    days = list(csv.DictReader(io.StringIO(content.decode("utf-8-sig"))))
    assert {(row["day"][:7], row["day"][10:]) for row in days} == {(month, "T00:00:00.000+03:00")}
    period = Period.month(month, RIYADH)
    with LedgerReader(ledger, EVERYONE) as reader:
        reuses = reader.rows(
            "SELECT at_ms FROM reuses WHERE exposure AND 'brevanne' IN (owner, writer_entity, consumer)"
        )
    dates = [str(to_datetime(row["at_ms"], RIYADH).date()) for row in reuses if row["at_ms"] in period]
    assert {row["day"][:10]: int(row["exposures"]) for row in days} == Counter(dates)
    _, (head, first, *_) = sheets(offered["excel-days"][1]).values()
    assert (head[0], first[0]) == ("Day (Asia/Riyadh)", datetime.fromisoformat(days[0]["day"][:10]))


def test_one_projects_spend_is_headed_as_that_projects(ledger):
    page = open_page(ledger, "spend?entity=marsa&only=project:dispatch-agent&by=model")
    name, content = downloads_of(page)["pdf-spend"]
    assert "Project Dispatch agent Entity Marsa Azraq Freight LLC" in pdf_words(content)
    assert "_marsa_project-dispatch-agent_" in name


def test_an_incident_scope_and_a_dry_run_name_their_subjects(ledger):
    page = open_page(ledger, "incident?request=lost-salt-1")
    assert "Request lost-salt-1" in pdf_words(page.download("Download PDF"))
    report = run_report(ledger, ADMIN, "policy-dry-run", draft=ledger.policies().versions[0].policy)
    assert f"Draft {report.subject['Draft']}" in pdf_words(files.report_file(ledger, report, "pdf").content)


@pytest.mark.parametrize("name", NEED_NO_ARGUMENTS)
def test_every_reports_files_say_what_they_are_in_their_readers_words(ledger, name, monkeypatch):
    monkeypatch.setattr(files, "MAX_PAGE_ROWS", 30)  # Only to be quick.
    monkeypatch.setattr(files, "LONG_TABLE_ROWS", 30)
    monkeypatch.setattr(document, "MAX_ROWS", 600)
    definition = all_reports()[name]
    arguments = {definition.entity_filter.name: ["marsa"]} if definition.entity_filter else {}
    report = run_report(ledger, ADMIN, name, **arguments)
    pdf, workbook = (files.report_file(ledger, report, each) for each in ("pdf", "xlsx"))
    text, (about, *tables) = pdf_words(pdf.content), sheets(workbook.content).values()
    facts = dict(about)
    assert facts["Report"] == report.title and len(tables) == len(report.tables)
    for label in ("Entity" if "Entity" in facts else "Entities", "Period", "Time zone"):
        assert f"{label} {facts[label]}" in text
    assert text.startswith(report.title) and ("Coverage" in facts) == report.counts_events
    assert facts["Coverage"] in text if report.counts_events else "incomplete" not in pdf.name + text
    if arguments and report.coverage.entities:
        assert "_marsa_" in pdf.name and facts["Entity"] == "Marsa Azraq Freight LLC"
    if "engineering" not in definition.rights:
        [right] = {"finance"} & {*definition.rights} or {"compliance"}
        assert jargon_in(text.partition(" Definitions ")[0], right) == []


@pytest.mark.parametrize("path", ["cases", "evidence", "controls"])
def test_a_gap_is_dated_in_the_chosen_zone_on_a_page_and_in_its_workbook(ledger, path):
    oldest = min(run_report(ledger, ADMIN, "cases").table("cases").rows, key=lambda row: row["first_ms"])
    page = open_page(ledger, f"{path}?zone=Asia/Riyadh&case={oldest['case']}")
    files = [content for name, content in downloads_of(page).values() if name.endswith(".xlsx")]
    gaps = [text for each in files for label, text in sheets(each)["About this file"] if label == "Missing"]
    assert gaps and all("(Asia/Riyadh)" in each and each in page.text for each in gaps)
