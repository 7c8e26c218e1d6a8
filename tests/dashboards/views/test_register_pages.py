import json

from playwright.sync_api import expect

from cacheledger_app.demo.incidents import LOST_SALT
from tests.support.dashboard import download, figure, follow, rows, table

NAKHEEL = "شركة نخيل الوادي للتأمين"


def test_a_cell_of_the_heat_map_leads_to_the_planted_incident_which_downloads_as_pdf(demo, page):
    demo.open(page, "exposures")
    owner = page.get_by_role("rowheader", name="Brévanne")
    cells = table(page, "Heat map").get_by_role("row").filter(has=owner)
    follow(page, cells.get_by_role("link", name=f"{LOST_SALT.exposed_tokens:,} in violation"))
    expect(figure(page, "tokens")).to_contain_text(f"{LOST_SALT.exposed_tokens:,}")
    assert [row["Consumer"] for row in rows(page, "Each exposure")] == ["Falkenried Maschinenbau GmbH"]
    assert download(page, "Download PDF").startswith(b"%PDF")


def test_the_register_shows_the_planted_transfers_and_a_flow_leads_to_their_entries(demo, page):
    demo.open(page, "transfers")
    lines = [row for row in rows(page, "Register") if row["Status"] != "Permitted"]
    assert [(row["Owner"], row["To"], row["Status"]) for row in lines] == [
        ("Qanat Ridge Capital Ltd", "UAE (onshore)", "After expiry"),
        (NAKHEEL, "European Union", "No permission"),
    ]
    follow(page, "Saudi Arabia to European Union")
    sent = rows(page, "Each transfer")
    assert {row["Owner"] for row in sent} == {NAKHEEL}
    assert f"{sum(int(row['Tokens'].replace(',', '')) for row in sent):,}" == lines[1]["Tokens"]


def test_retention_shows_the_write_abroad_that_served_nobody(demo, page):
    demo.open(page, "retention?entity=nakheel")
    abroad = [row for row in rows(page, "By owner, engine") if row["Engine's place"] == "European Union"]
    assert [(row["Sensitivity"], row["Served to"]) for row in abroad] == [
        ("Personal", "Nobody"),
        ("Public", "Nobody"),
    ]
    line = table(page, "By owner, engine").get_by_role("row").filter(has_text="European Union").first
    follow(page, line.get_by_role("link").first)
    stored = sum(int(row["Tokens"].replace(",", "")) for row in rows(page, "Stored, newest"))
    assert f"{stored:,}" == abroad[0]["Stored (tokens)"]


def test_residency_lists_each_entity_and_downloads_as_json(demo, page):
    demo.open(page, "residency?entity=nakheel")
    assert [row["Entity"] for row in rows(page, "Whose events")] == [NAKHEEL]
    assert json.loads(download(page, "Download JSON"))["holdings"][0]["entity_place"] == "sa"
