import csv
import io
from decimal import Decimal

from playwright.sync_api import expect

from tests.support.closing import begin, shared_prefix
from tests.support.command import answer, run
from tests.support.dashboard import DashboardServer, download, figure, rows, table


def test_page_command_and_exports_agree_to_the_minor_unit(ledger, home, page, tmp_path):
    begin(ledger, input="333333.3", storage="0.0123")
    shared_prefix(ledger)
    closed = answer(
        home, "close", "2026-03", "--zone", "UTC", "--sharing", "pro-rata", "--gpu-bill", "99 USD"
    )
    assert closed["total_USD"] == "38.21"
    run(home, "statement", "--pdf", tmp_path / "command.pdf")
    with DashboardServer(home) as dashboard:
        dashboard.open(page, "statements?prompt_tokens=420")
        expect(table(page, "Steps")).to_be_visible()
        assert figure(page, "total_USD").inner_text() == "38.21 USD"
        assert [row["Total"] for row in rows(page, "Totals")] == [row["total"] for row in closed["totals"]]
        assert {row["What"]: row["Prompt tokens"] for row in rows(page, "Steps")}["Unexplained"] == "6"
        files = [download(page, name) for name in ("Download PDF", "Download FOCUS 1.2")]
    assert files == [(tmp_path / "command.pdf").read_bytes(), run(home, "statement", "--focus").stdout_bytes]
    for text, column in (
        (files[1].decode(), "BilledCost"),
        (run(home, "statement", "--csv").stdout, "amount"),
    ):
        assert sum(Decimal(row[column]) for row in csv.DictReader(io.StringIO(text))) == Decimal("38.21")
