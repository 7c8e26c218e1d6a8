"""Owners, the dry run, and the warnings of an import."""

from msgspec.structs import replace

from ingest.importers.usage import hits, scratch
from ledger.analytics.imports import ImportVoided
from tests.support import events
from tests.support.command import run
from tests.support.usage import anthropic_body, openai_page, save_bodies, spend_row

MILLION = 10**6


def owners(result):
    return [(each.entity, each.project, each.records) for each in result.owners]


def test_the_sheet_of_accounts_gives_owners_by_the_narrowest_id_in_force(load, home, ledger, tmp_path):
    ledger.apply_policy(events.POLICY, "p", "ana")
    (sheet := tmp_path / "accounts.csv").write_text(
        "provider,account,entity,project,from\nOpenAI,proj_a,Alpha,,\nopenai,KEY_2,beta,chat,\n"
        "openai,proj_a,beta,,2026-07-02\nanthropic,proj_b,beta,,\nlitellm,sales,alpha,crm,\n"
    )
    assert "New or changed: 5" in run(home, "accounts", "load", sheet).stdout
    ids = ("proj_a", "key_1"), ("proj_a", "key_2"), ("proj_b", "key_3")
    rows = [{"model": "gpt-4o", "input_tokens": 5, "project_id": a, "api_key_id": b} for a, b in ids]
    done = load("openai", openai_page(*rows), openai_page(rows[0], start=1_782_950_400))
    assert owners(done) == [("alpha", None, 1), ("beta", None, 1), ("beta", "chat", 1), (None, None, 1)]
    assert done.accounts_without_owner == {"proj_b / key_3": 1}
    team = {"user_api_key_team_alias": "Sales"}
    done = load("litellm", spend_row("a", metadata=team), spend_row("b", metadata=team, entity="beta"))
    assert owners(done) == [("alpha", "crm", 1), ("beta", None, 1)]


def test_a_dry_run_says_what_the_import_does_and_records_nothing(load, home, ledger, tmp_path):
    (sheet := tmp_path / "rates.csv").write_text(
        "model,currency,input\nclaude-haiku-4-5,USD,0.4\nclaude-3-7-sonnet-20250219,EUR,2\nother,USD,1\n"
    )
    run(home, "rates", "load", sheet)
    path = save_bodies(
        tmp_path,
        anthropic_body(MILLION, MILLION, entity="alpha"),
        anthropic_body(100_000, 0, entity="beta", model="claude-haiku-4-5-20251001", timestamp="2025-11-01"),
    )
    before = ledger.sizes()
    preview = load("anthropic", path, dry_run=True)
    said = run(home, "import", "usage", path, "--format", "anthropic", "--dry-run").stdout
    assert (
        ledger.sizes() == before and "alpha: 2.00 EUR and 15.00 USD" in said and preview.imports[0].id in said
    )
    assert replace(preview, dry_run=False) == load("anthropic", path)
    assert preview.cost == {"EUR": "2.00", "USD": "15.10"}
    [warning] = preview.warnings
    assert "claude-haiku-4-5 does not price the traffic of claude-haiku-4-5-20251001" in warning


def test_a_file_with_its_owners_corrected_is_not_charged_again_until_it_is_voided(load, ledger):
    def bodies(entity):
        return anthropic_body(1, entity=entity), anthropic_body(2, id="a", entity=entity)

    [first], corrected = load("anthropic", *bodies("alpha")).imports, load("anthropic", *bodies("beta"))
    assert (corrected.added, corrected.repeats, corrected.other_owner.lines) == (0, 2, [1, 2])
    assert "move the import" in corrected.warnings[0] and first.id in corrected.warnings[0]
    ledger.record(ImportVoided(first.id, "wrong owner"), "ana")
    assert owners(load("anthropic", *bodies("beta"))) == [("beta", None, 2)]


def test_a_file_that_an_earlier_version_imported_is_still_a_repeat(load, monkeypatch):
    """It named a record with no id by the digest of its file's text, and hashed the owner with the counts."""
    bodies = anthropic_body(1, entity="alpha"), anthropic_body(2, id="a", entity="alpha")
    with monkeypatch.context() as patch:
        patch.setattr(hits, "_NO_OWNER", ("alpha", ""))
        patch.setattr(scratch.StagedFile, "fingerprint", scratch.StagedFile.digest)
        load("anthropic", *bodies)
    again = load("anthropic", *bodies)
    assert (again.added, again.repeats, again.warnings) == (0, 2, [])


def test_usage_before_the_books_or_in_a_closed_month_is_pointed_out(load, home):
    load("anthropic", anthropic_body())
    run(home, "close", "2025-06", "--first", "--zone", "Asia/Tokyo")
    times = "2025-05-31T14:59:59Z", "2025-05-31T15:00:00Z", "2025-06-30T14:59:59Z", "2025-06-30T15:00:00Z"
    done = load("anthropic", *(anthropic_body(timestamp=each) for each in times))
    assert (done.before_books, done.in_closed_months, len(done.warnings)) == (1, 2, 2)
