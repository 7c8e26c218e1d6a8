"""Files as they are really saved, flags as they are really typed, and answers that cannot be misread."""

import gzip
import sys

import pytest

from cacheledger.core.errors import BadInput
from cacheledger.key_files import read_engine_keys
from cacheledger_app.cli.output import print_report
from dashboards.access.file import read_access
from ledger.access import EVERYONE
from ledger.analytics.coverage import coverage
from ledger.analytics.reader import LedgerReader
from ledger.reports.model import Column, Report, Table
from ledger.services.alerts.destinations import read_destinations
from tests.support import packs
from tests.support.command import answer, run
from tests.support.events import POLICY, hit, send, start


@pytest.fixture
def used(ledger):
    ledger.apply_policy(POLICY.replace('"Beta"', '"The Second"'), "policy", "ana")
    send(ledger, [start(), *(hit(f"r{number}") for number in range(25))])
    return ledger.home


def test_a_csv_file_holds_more_rows_than_a_screen_and_json_only_the_chosen_table(used):
    assert len(run(used, "report", "costs", "--csv").stdout.splitlines()) == 1 + 25
    whole, chosen = answer(used, "report", "costs"), answer(used, "report", "costs", "--table", "requests")
    assert len(chosen["requests"]) == 20
    assert whole.keys() - chosen.keys() == {"segments"}


def test_an_entity_typed_as_reports_show_it_is_answered_with_its_id(used):
    assert "write its id, 'beta'" in run(used, "statement", "--entity", "the second", status=2).stderr
    assert "write its id, 'alpha'" in run(used, "budgets", "status", "--entity", "ALPHA", status=2).stderr


def test_a_draft_names_unpriced_models_and_a_close_keeps_the_zones_own_spelling(used):
    assert "have no price" in run(used, "statement", "2026-03").stdout
    assert "begin and end in Asia/Dubai." in run(used, "close", "2026-03", "--zone", "asia/dubai").stdout


def test_a_mistyped_person_does_not_read_as_erased_or_as_having_no_data(used, tmp_path):
    who = ("--entity", "alpha", "--person", "nobody")
    assert "No such person" in run(used, "report", "extract", *who, "--pdf", tmp_path / "x.pdf").stderr
    assert "Nothing matches yet" in run(used, "erase", *who, "--reason", "asked", "--wait", 0).stderr
    assert [each["found"] for each in answer(used, "report", "erasures")["erasures"]] == [False]


def test_evidence_that_went_through_mail_is_not_called_damaged(used, tmp_path):
    note = run(used, "checkpoint").stdout
    (kept := tmp_path / "kept").write_bytes(("\n" + note + " \n").replace("\n", " \r\n").encode("utf-8-sig"))
    assert "extend the checkpoints" in run(used, "verify", "--checkpoint", kept).stdout

    pack, key = packs.make_pack(used, tmp_path / "pack"), packs.verifier_key(used)
    pack.write_bytes(gzip.decompress(pack.read_bytes()))
    assert "gzip it again" in run(used, "verify", pack, "--key", key, status=1).stderr
    pack.write_bytes(gzip.compress(pack.read_bytes()))
    assert answer(used, "verify", pack, "--key", key)["verified"]


def test_a_key_file_is_read_past_a_byte_order_mark(home, tmp_path):
    run(home, "keys", "engine", "dubai", "--out", file := tmp_path / "dubai.json")
    text = file.read_text()
    file.write_text(text, encoding="utf-8-sig")
    assert read_engine_keys(file) == home.engine_keys("dubai")
    file.write_text(text, encoding="utf-16")
    with pytest.raises(BadInput, match="not UTF-8"):
        read_engine_keys(file)


def test_settings_are_read_in_any_letter_case_and_names_are_kept(home, tmp_path):
    home.make()
    (home.folder / "alerts.toml").write_bytes(b'[Team]\rKind = "Chat"\rURL = "https://example.com/Hook"\r')
    team = read_destinations(home)["Team"]
    assert (team.kind, team.url) == ("chat", "https://example.com/Hook")

    (file := tmp_path / "access.toml").write_text(
        '[Login]\nURL = "https://example.com"\nIssuer = "https://example.org"\nClient_ID = "Ledger"\n'
        f'client_secret = "s"\ncookie_secret = "{"c" * 32}"\n'
        '[[Grants]]\nGroups = "Audit"\nRights = "Finance"\nEntities = "All"\n'
    )
    [grant] = read_access(file).grants
    assert (grant.groups, grant.rights, grant.entities) == (("Audit",), ("finance",), "all")


@pytest.mark.parametrize(("terminal", "lines"), [(True, 3), (False, 1)])
def test_long_text_is_folded_to_fit_a_terminal_and_not_a_pipe(ledger, capsys, monkeypatch, terminal, lines):
    monkeypatch.setenv("COLUMNS", "60")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: terminal)
    columns = (Column("where", "Where"), Column("what", "What"))
    table = Table("remains", "Remains", columns, [{"where": "Spools", "what": " ".join(["word"] * 30)}])
    with LedgerReader(ledger, EVERYONE) as reader:
        print_report(Report("Receipt", coverage(reader), tables=[table]))
    shown = [line for line in capsys.readouterr().out.splitlines() if "word" in line]
    assert [line.count("word") for line in shown] == [30 // lines] * lines
    assert {line.index("word") for line in shown} == {10}
