"""The whole ledger is verified on its page, which claims no more than was checked."""

import sqlite3
from contextlib import closing

from cacheledger.home import Home
from ledger.access import Principal, Viewer
from ledger.ledger import Ledger
from ledger.reports.catalogue.runner import run_report
from ledger.services.evidence.proofs import latest_checkpoint
from tests.support.controls import ANA
from tests.support.events import hit, send, start
from tests.support.pages import open_page


def verify(page):
    page.press("Verify the whole ledger")
    page.press("Start")


def test_an_empty_ledger_is_not_called_verified(ledger):
    page = open_page(ledger, "verify")
    verify(page)
    assert page.figures["verified"] == "No" and "nothing could be verified" in page.text


def test_an_intact_ledger_gets_a_record_and_an_altered_one_fails(ledger, tmp_path):
    send(ledger, [start(), hit(prompt=100)])
    ledger.sign()
    page = open_page(ledger, "verify")
    verify(page)
    assert page.figures["verified"] == "Yes" and int(page.figures["signed"]) == sum(ledger.sizes().values())
    assert "cannot show that someone who holds the signing key" in page.text
    assert page.download("Download PDF").startswith(b"%PDF") and '"Checked by": "ana"' in page.downloads()[-1]
    with Ledger(Home(tmp_path / "other")) as other:
        send(other, [start(), hit(prompt=999)])
        other.sign()
        other_key = str(other.verifiers()[-1])
    page.fill("The public key that you kept", other_key)
    verify(page)
    assert page.figures["verified"] == "No"
    with closing(sqlite3.connect(ledger.home.folder / "ledger.db")) as database, database:
        database.execute("ATTACH ? AS other", [str(other.home.folder / "ledger.db")])
        for (name,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'trigger'").fetchall():
            database.execute(f"DROP TRIGGER main.{name}")
        forged = "SELECT data FROM other.bundles WHERE log = 'local'"
        database.execute(f"UPDATE main.bundles SET data = ({forged}) WHERE log = 'local'")
    page.fill("The public key that you kept", "")
    verify(page)
    assert "The ledger failed the check." in page.text
    assert {row["Result"] for row in page.rows("What was checked")} == {"Failed", "Intact"}


def test_a_key_and_a_checkpoint_that_were_kept_elsewhere_are_used(ledger):
    send(ledger, [start(), hit()])
    kept = {"checkpoints": [latest_checkpoint(ledger, ANA, None)[1].note], "key": str(ledger.verifiers()[-1])}
    ledger.sign()
    report = run_report(ledger, ANA, "verification", **kept)
    assert report.value("verified") and "the public key that you gave" in report.notes[1]
    page = open_page(ledger, "verify")
    page.upload("Checkpoint files", "a.checkpoint", b"Something else")
    verify(page)
    assert "The ledger was not verified." in page.text


def test_an_officer_of_one_entity_gets_the_key_and_no_count_of_entries(ledger):
    send(ledger, [start(), hit()])
    ledger.sign()
    page = open_page(ledger, "verify", Principal("cy", {"compliance": Viewer(frozenset({"alpha"}))}))
    assert page.buttons == [] and str(ledger.verifiers()[-1]) in page.text
