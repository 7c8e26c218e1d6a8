"""What the pages show, and the links between them."""

import re
import sqlite3
from contextlib import closing
from decimal import Decimal

import pytest

from cacheledger.home import Home
from ledger.ledger import Ledger
from tests.support.command import answer
from tests.support.events import POLICY, exposure, hit, labels, send, start, store
from tests.support.pages import open_page


def test_a_finding_leads_to_its_request_its_writer_and_back_and_to_its_proof(demo_ledger):
    def open_lineage(row):
        page.follow(page.links(row, to="lineage")[0])

    page = open_page(demo_ledger, "findings?entity=falkenried")
    open_lineage(page.row("Each finding", "Served to another entity"))
    assert "Request id: lost-salt-2" in page.text
    assert page.texts("cl-legend") == ["Reused from cache: 3,712 tokensComputed: 40 tokens"]
    assert page.rows("Reused from")[-1]["Writer"] == "Société Brévanne Énergie SAS"
    open_lineage(page.table("Reused from").findall("tbody/tr")[-1])
    assert "Request id: lost-salt-1" in page.text
    open_lineage(page.row("Reused later by", "Falkenried"))
    assert "Request id: lost-salt-2" in page.text
    page.follow("Verify this entry")
    assert re.search(r"Entry \d+ is verified", page.text)


def test_lineage_explains_what_an_engine_kept_from_the_cache_and_what_it_refused(demo_ledger):
    page = open_page(demo_ledger, "lineage?request=pasted-key-2")
    assert [row["Explanation"] for row in page.rows("Decision")] == [
        "Kept for everyone.",
        "Not reused or stored from here on: the segment looks like a credential (Private Key).",
    ]
    entries = answer(demo_ledger.home, "report", "findings", "--page-size", "1000")["entries"]
    refused = next(row["request"] for row in entries if row["code"] == "residency_refused")
    page = open_page(demo_ledger, f"lineage?request={refused}")
    assert [row["Outcome"] for row in page.rows("Findings")] == ["Prevented"]


def test_the_page_and_the_command_agree_on_budgets_to_the_minor_unit(demo_ledger):
    page = open_page(demo_ledger, "budgets")
    printed = [
        (row["name"], row["spent"]) for row in answer(demo_ledger.home, "budgets", "status")["budgets"]
    ]
    shown = [(row["For"], row["Spent"].replace(",", "")) for row in page.rows("Budgets for")]
    assert shown == printed[: len(shown)] and any(Decimal(spent) for _, spent in shown)
    assert "At an even pace" in str(page.charts)


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("findings?zone=Mars/Olympus", "is not a time zone"),
        ("findings?entity=nobody", "knows no entity 'nobody'"),
        ("budgets?month=soon", "is not a month"),
        ("exposures?period=days&from=2026-02-30", "is not a date"),
        ("lineage?request=nobody", "No finished request has the id"),
        ("audit?entry=99999999", "has no entry 99999999"),
    ],
)
def test_a_bad_link_gets_a_plain_message(demo_ledger, path, message):
    assert any(message in notice for notice in open_page(demo_ledger, path).notices)


def test_users_text_stays_text_and_a_stored_finding_leads_to_its_writer(ledger):
    name = '<b id="x">bold</b> **strong** [link](/x) :red[a] & "b"'
    ledger.apply_policy(POLICY.replace('"Gamma"', f"'{name}'"), "policy", "test")
    secret = labels(owner="gamma")
    first = hit("r1", "gamma", project=name, model=name)
    send(ledger, [start(), store(of=secret), first, exposure(of=secret), hit("r2", cached=64)])
    for path in ("", "budgets", "exposures", "findings"):
        page = open_page(ledger, path)
        assert name in page.text
        assert [page.html.find(f".//{each}") for each in ("*[@id='x']", "strong", "a[@href='/x']")] == [
            None
        ] * 3
        assert not any("**strong**" in each.value for each in (*page.app.markdown, *page.app.caption))
    assert {row["Owner"] for row in page.rows("Each finding")} == {name}
    page.follow("r1", page.row("Each finding", "Stored in the wrong jurisdiction"))
    assert page.figures["project"] == name


def test_an_entry_that_was_altered_fails_verification(ledger, tmp_path):
    send(ledger, [start(), hit(prompt=100)])
    ledger.sign()
    with Ledger(Home(tmp_path / "other")) as other:
        send(other, [start(), hit(prompt=999)])
    page = open_page(ledger, "audit?log=events")
    page.fill("Entry", "1")
    page.press("Verify this entry")
    assert "Entry 1 is verified." in page.text
    with closing(sqlite3.connect(ledger.home.folder / "ledger.db")) as database, database:
        database.execute("ATTACH ? AS other", [str(other.home.folder / "ledger.db")])
        for (trigger,) in database.execute(
            "SELECT name FROM sqlite_master WHERE type = 'trigger'"
        ).fetchall():
            database.execute(f"DROP TRIGGER main.{trigger}")
        forged = "SELECT data FROM other.bundles WHERE log = 'local'"
        database.execute(f"UPDATE main.bundles SET data = ({forged}) WHERE log = 'local'")
    page.press("Verify this entry")
    assert "Entry 1 failed verification." in page.text
