from dataclasses import replace
from zoneinfo import ZoneInfo

import pytest
from msgspec import structs

from cacheledger.core.errors import BadInput
from cacheledger.core.events import EngineStop
from cacheledger.core.policy.model import PolicyHistory
from cacheledger.core.times import to_datetime
from ledger.access import EVERYONE
from ledger.analytics.coverage import coverage
from ledger.analytics.reader import LedgerReader
from ledger.reports.display_names import DisplayNames
from ledger.reports.model import Column, Report, Table
from ledger.reports.pdf.canvas import PdfCanvas
from ledger.reports.pdf.document import MAX_ROWS, to_pdf
from tests.support.command import run
from tests.support.events import POLICY, T0, exposure, send, start
from tests.support.files import pdf_text

NAMING = DisplayNames(PolicyHistory(), ZoneInfo("UTC"))
ARABIC = "بنك نخيل الوادي"


@pytest.fixture
def listing(ledger):
    with LedgerReader(ledger, EVERYONE) as reader:
        covered = coverage(reader)

    def of(*names):
        table = Table("names", "Names", [Column("name", "Heading")], [{"name": name} for name in names])
        return Report("Listing", covered, tables=[table])

    return of


def test_names_print_as_they_are_written(listing):
    names = ["Société Brévanne", "Győri Şirket Łódź", "Жук", "=1+1", "<b>x</b> **y** [a](b) {nb}"]
    text = pdf_text(to_pdf(listing(*names, ARABIC, "Cafe\u0301"), NAMING))
    for name in (*names, ARABIC, "Café"):
        assert name in text


def test_arabic_letters_join_even_across_vowel_marks():
    sheet = PdfCanvas(landscape=False, created=to_datetime(0))
    joined = sheet.measure("بنك", 10)
    assert joined < 0.8 * sum(sheet.measure(letter, 10) for letter in "بنك")
    assert sheet.measure("بَنْك", 10) == pytest.approx(joined, rel=0.01)


def test_a_character_that_cannot_be_printed_is_written_as_its_code_point(listing):
    text = pdf_text(to_pdf(listing("a中b", "x\u202ey\n"), NAMING))
    assert "a[U+4E2D]b" in text and "x[U+202E]y[U+000A]" in text
    assert "written as its Unicode number" in text


def test_a_long_table_loses_no_row_and_repeats_its_header(listing):
    text = pdf_text(to_pdf(listing(*(f"row{n}." for n in range(120)), "q" * 9000), NAMING))
    pages = text.split("\f")[:-1]
    assert all(f"row{n}." in text for n in range(120)) and text.count("q") == 9000
    for number, page in enumerate(pages, 1):
        assert f"Page {number} of {len(pages)}" in page
        assert "Heading" in page or ("row" not in page and "qq" not in page)
    assert len(pages) > 3


def test_the_current_time_does_not_change_the_bytes(listing):
    report = listing(ARABIC, "Győr")
    later = replace(report, coverage=structs.replace(report.coverage, as_of=report.coverage.as_of + 10**7))
    assert to_pdf(report, NAMING) == to_pdf(later, NAMING)


def test_too_many_rows_are_refused(listing):
    with pytest.raises(BadInput, match="at most 5,000 rows"):
        to_pdf(listing(*"x" * (MAX_ROWS + 1)), NAMING)


def test_the_command_writes_names_period_figures_and_position(ledger, tmp_path):
    ledger.apply_policy(POLICY, "policy.toml", "test")
    send(ledger, [start(), exposure(consumer="beta", tokens=1234), EngineStop(T0 + 5)])
    asked = ("report", "exposures", "--month", "2026-03", "--zone", "Asia/Dubai", "--pdf")
    run(ledger.home, *asked, tmp_path / "out.pdf")
    text = pdf_text((tmp_path / "out.pdf").read_bytes())
    for words in ("March 2026", "Asia/Dubai", "Alpha", "1,234", "Trend", "For an auditor"):
        assert words in text
    assert "cannot be written" in run(ledger.home, *asked, tmp_path / "missing" / "out.pdf", status=2).output
