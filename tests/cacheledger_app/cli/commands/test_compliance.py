"""Every compliance report takes the same flags, wherever its command stands."""

import json

import pytest

from tests.support.command import answer, run
from tests.support.events import POLICY, exposure, hit, labels, send, start, store

ODD = "=<b>x</b>"
PERIOD = ("--month", "2026-03", "--zone", "Asia/Dubai", "--entity", "alpha")


@pytest.mark.parametrize(
    "command",
    [
        ("report", "exposures"),
        ("case", "list"),
        ("report", "transfers"),
        ("report", "retention"),
        ("incident", "--request", "r1"),
        ("report", "extract", "--person", "anna", "--page-size", 5),
        ("policy", "dry-run", "DRAFT"),
        ("report", "provenance"),
        ("report", "residency"),
    ],
    ids=lambda command: " ".join(command[:2]),
)
def test_each_report_takes_a_period_and_an_entity_and_gives_csv_json_and_pdf(ledger, home, tmp_path, command):
    ledger.apply_policy(POLICY, "p", "ana")
    send(ledger, [start(), hit(), store(), exposure(consumer=ODD, of=labels())], engine=ODD)
    (tmp_path / "draft").write_text(POLICY + '[ledger]\njurisdiction = "de"')
    asked = [tmp_path / "draft" if each == "DRAFT" else each for each in (*command, *PERIOD)]
    found = answer(home, *asked, "--pdf", tmp_path / "out.pdf")
    assert found["coverage"]["period"]["start"] == "2026-02-28T20:00:00.000Z"
    assert (tmp_path / "out.pdf").read_bytes().startswith(b"%PDF")
    assert "compliant" not in json.dumps(found)
    for table in [key for key, value in found.items() if isinstance(value, list) and key != "notes"]:
        text = run(home, *asked, "--csv", "--table", table).stdout
        assert len(text.splitlines()) == len(found[table]) + 1
        assert ",=" not in text
        assert "\n=" not in text
