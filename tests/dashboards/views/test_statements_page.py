import csv
import io
from decimal import Decimal

from tests.support.closing import begin, shared_prefix
from tests.support.command import answer, run
from tests.support.pages import open_page


def test_page_command_and_exports_agree_to_the_minor_unit(ledger, home, tmp_path):
    begin(ledger, input="333333.3", storage="0.0123")
    shared_prefix(ledger)
    closed = answer(
        home, "close", "2026-03", "--zone", "UTC", "--sharing", "pro-rata", "--gpu-bill", "99 USD"
    )
    assert closed["total_USD"] == "38.21"
    run(home, "statement", "--pdf", tmp_path / "command.pdf")
    page = open_page(ledger, "statements?prompt_tokens=420")
    assert page.figures["total_USD"] == "38.21 USD"
    assert [row["Total"] for row in page.rows("Totals")] == [row["total"] for row in closed["totals"]]
    assert {row["What"]: row["Prompt tokens"] for row in page.rows("Steps")}["Unexplained"] == "6"
    files = [page.download(name) for name in ("Download PDF", "Download FOCUS 1.2")]
    assert files == [(tmp_path / "command.pdf").read_bytes(), run(home, "statement", "--focus").stdout_bytes]
    for text, column in (
        (files[1].decode(), "BilledCost"),
        (run(home, "statement", "--csv").stdout, "amount"),
    ):
        assert sum(Decimal(row[column]) for row in csv.DictReader(io.StringIO(text))) == Decimal("38.21")


def test_a_payers_usage_links_to_the_same_amount_on_the_spend_page(ledger):
    begin(ledger, input="333333.3")
    shared_prefix(ledger)
    page = open_page(ledger, "statements?month=2026-03")
    usage = page.rows("Totals")[0]["This month"]
    page.follow(page.links(page.table("Totals"), to="spend")[0])
    assert page.figures["cost"] == f"{usage} USD"


def test_a_pdf_saved_beside_the_focus_export_is_the_plain_statement(ledger, home, tmp_path):
    begin(ledger)
    shared_prefix(ledger)
    run(home, "close", "2026-03", "--zone", "UTC")
    run(home, "statement", "--pdf", tmp_path / "alone.pdf")
    both = run(home, "statement", "--focus", "--pdf", tmp_path / "both.pdf")
    assert both.stdout_bytes == run(home, "statement", "--focus").stdout_bytes
    assert (tmp_path / "both.pdf").read_bytes() == (tmp_path / "alone.pdf").read_bytes()
