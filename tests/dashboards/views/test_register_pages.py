import json

from cacheledger_app.demo.incidents import LOST_SALT
from tests.support.pages import open_page

NAKHEEL = "شركة نخيل الوادي للتأمين"


def test_a_cell_of_the_heat_map_leads_to_the_planted_incident_which_downloads_as_pdf(demo_ledger):
    page = open_page(demo_ledger, "exposures")
    page.follow(f"{LOST_SALT.exposed_tokens:,} in violation", page.row("Heat map", "Brévanne"))
    assert page.figures["tokens"] == f"{LOST_SALT.exposed_tokens:,} tokens"
    assert [row["Recipient"] for row in page.rows("Each reuse")] == ["Falkenried Maschinenbau GmbH"]
    assert page.download("Download PDF").startswith(b"%PDF")


def test_exposures_lead_with_the_few_that_broke_a_rule_and_the_worst_of_them(demo_ledger):
    page = open_page(demo_ledger, "exposures")
    assert page.texts("cl-lead")[0].startswith(
        f"{page.figures['violations']} of {page.figures['exposures']} reuses"
    )
    broken = page.rows("The rules that were broken")
    assert (broken[0]["Severity"], broken[0]["Finding"]) == ("Critical", "Served to another entity")
    page.open("findings?groups_sort=-severity")
    assert list(dict.fromkeys(row["Severity"] for row in page.rows("By kind"))) == [
        "Low",
        "Medium",
        "High",
        "Critical",
    ]


def test_the_register_shows_the_planted_transfers_and_a_flow_leads_to_their_entries(demo_ledger):
    page = open_page(demo_ledger, "transfers")
    lines = [row for row in page.rows("Register") if row["Status"] != "Permitted"]
    assert [(row["Owner"], row["To"], row["Status"]) for row in lines] == [
        (NAKHEEL, "European Union", "No permission"),
        ("Qanat Ridge Capital Ltd", "UAE (onshore)", "After expiry"),
    ]
    page.follow("Saudi Arabia to European Union")
    sent = page.rows("Each transfer")
    assert {row["Owner"] for row in sent} == {NAKHEEL}
    assert f"{sum(int(row['Tokens'].replace(',', '')) for row in sent):,}" == lines[0]["Tokens"]


def test_retention_shows_the_write_abroad_that_served_nobody(demo_ledger):
    page = open_page(demo_ledger, "retention?entity=nakheel")
    abroad = [
        row for row in page.rows("By owner, engine") if row["Engine's jurisdiction"] == "European Union"
    ]
    assert [(row["Sensitivity"], row["Served to"]) for row in abroad] == [
        ("Personal", "Nobody"),
        ("Public", "Nobody"),
    ]
    page.follow(page.links(page.row("By owner, engine", "European Union"))[0])
    stored = sum(int(row["Tokens"].replace(",", "")) for row in page.rows("Stored, newest"))
    assert f"{stored:,}" == abroad[0]["Stored (tokens)"]


def test_residency_lists_each_entity_and_downloads_as_json(demo_ledger):
    page = open_page(demo_ledger, "residency?entity=nakheel")
    assert [(row["Entity"], row["Status"]) for row in page.rows("Whose records")] == [
        (NAKHEEL, "Same jurisdiction")
    ]
    assert json.loads(page.download("Download JSON"))["holdings"][0]["entity_place"] == "sa"
