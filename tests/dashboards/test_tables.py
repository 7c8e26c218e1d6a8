"""What every table and filter offers: sorting, paging and a download of all rows."""

import csv
import io

from ledger.analytics.residency import RESIDENCY_CODE
from tests.support.command import answer
from tests.support.pages import open_page


def test_a_paged_table_is_sorted_over_all_its_pages(demo_ledger):
    def times():
        return [row["Time (UTC)"] for row in page.rows("Each finding")]

    page = open_page(demo_ledger, "findings")
    newest = times()
    page.press("Next", table="findings")
    for _ in range(2):
        page.sort("Each finding", "Time (UTC)")
    assert "findings_page" not in page.query
    assert times() == sorted(times()) and times()[0] < min(newest)


def test_a_figure_follows_the_chosen_entity(demo_ledger):
    page = open_page(demo_ledger)
    [own] = [row["Requests"] for row in page.rows("By entity") if "Falkenried" in row["Entity"]]
    page.choose("Entities", "Falkenried")
    assert page.figures["requests"] == own


def test_a_download_holds_every_row_and_not_only_the_page(demo_ledger):
    page = open_page(demo_ledger, "findings?zone=Asia/Tokyo")
    groups = answer(demo_ledger.home, "report", "findings")["groups"]
    total = sum(each["findings"] for each in groups if each["code"] != RESIDENCY_CODE)
    assert "Time (Asia/Tokyo)" in page.rows("Each finding")[0]
    page.press("Next", table="findings")
    assert f"Rows 16 to 30 of {total}" in page.text
    assert page.query["findings_page"] == "2"
    text = page.download(table="findings").decode("utf-8-sig")
    assert len(list(csv.DictReader(io.StringIO(text)))) == total
