import json
from pathlib import Path

from playwright.sync_api import expect

from cacheledger.demo.incidents import LOST_SALT
from tests.support.dashboard import figure, rows

NAKHEEL = "شركة نخيل الوادي للتأمين"


def downloaded(page, label):
    with page.expect_download() as download:
        page.get_by_role("button", name=label).click()
    return Path(download.value.path()).read_bytes()


def test_exposures_narrow_to_the_planted_incident_and_download_as_pdf(demo, page):
    demo.open(page, "exposures?owner=brevanne&verdict=violation")
    expect(figure(page, "tokens")).to_contain_text(f"{LOST_SALT.exposed_tokens:,}")
    assert [row["Consumer"] for row in rows(page, "By consumer")] == ["Falkenried Maschinenbau GmbH"]
    assert downloaded(page, "Download PDF").startswith(b"%PDF")


def test_the_register_shows_exactly_the_planted_transfers_without_permission(demo, page):
    demo.open(page, "transfers")
    lines = [row for row in rows(page, "Register") if row["Status"] != "Permitted"]
    assert [(row["Owner"], row["To"], row["Status"]) for row in lines] == [
        ("Qanat Ridge Capital Ltd", "UAE (onshore)", "After expiry"),
        (NAKHEEL, "European Union", "No permission"),
    ]


def test_retention_shows_the_write_abroad_that_served_nobody(demo, page):
    demo.open(page, "retention?entity=nakheel")
    abroad = [row for row in rows(page, "By owner, engine") if row["Engine's place"] == "European Union"]
    assert [(row["Sensitivity"], row["Served to"]) for row in abroad] == [
        ("Personal", "Nobody"),
        ("Public", "Nobody"),
    ]


def test_residency_lists_each_entity_and_downloads_as_json(demo, page):
    demo.open(page, "residency?entity=nakheel")
    assert [row["Entity"] for row in rows(page, "Whose events")] == [NAKHEEL]
    assert json.loads(downloaded(page, "Download JSON"))["holdings"][0]["entity_place"] == "sa"
