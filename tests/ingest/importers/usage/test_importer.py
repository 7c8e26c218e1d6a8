import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from threading import Event
from types import SimpleNamespace

import pytest
from sqlalchemy import text

from cacheledger.core.errors import BadInput, Forbidden, Unavailable
from cacheledger.core.policy.model import PolicyHistory
from cacheledger.home import Home
from ingest.importers.usage import chunks, importer, sending, staging, workers
from ingest.importers.usage.staged_chunks import unpack_hits
from ledger.access import EVERYONE, SYSTEM, Principal, Viewer
from ledger.ledger import Ledger
from ledger.store import database
from tests.support import events
from tests.support.clock import FakeClock
from tests.support.command import answer, run
from tests.support.usage import anthropic_body, import_file, save_bodies, summary


def test_cache_writes_are_not_also_charged_as_input(home, tmp_path):
    body = anthropic_body(3, 550, {"cache_creation_input_tokens": 12304, "cache_read_input_tokens": 0})
    done = import_file(home, save_bodies(tmp_path, body | {"content": [{"text": "the merger is off"}]}))
    total = summary(home)
    assert (total["cost"], total["currency"], total["prompt_tokens"]) == ("0.054399", "USD", 12307)
    assert (done["without_owner"], done["price_list"][:13]) == (1, "genai-prices ")
    assert (total["coverage"]["complete"], total["coverage"]["replicas"]) == (True, [])
    assert "merger" not in run(home, "entry", 1).stdout and "12304" in run(home, "entry", 1).stdout


def test_a_stream_that_reports_its_input_twice_counts_it_once(home, tmp_path):
    lines = (
        {"type": "message_start", "message": anthropic_body(27, 1, id="msg_1")},
        {"type": "content_block_delta", "delta": {"text": "Hello"}},
        {"type": "message_delta", "delta": {}, "usage": {"input_tokens": 27, "output_tokens": 16}},
        {"type": "message_stop"},
    )
    import_file(home, save_bodies(tmp_path, *lines))
    total = summary(home)
    assert (total["requests"], total["prompt_tokens"], total["cost"]) == (1, 27, "0.000321")


def test_an_unknown_model_is_unpriced_and_null_cache_details_stay_out_of_the_hit_rate(home, tmp_path):
    bodies = [
        {"model": "house-7b", "usage": {"prompt_tokens": 100, "prompt_tokens_details": details}}
        for details in (None, {"cached_tokens": 50})
    ]
    done = import_file(home, save_bodies(tmp_path, *bodies), "openai-chat", "--date", "2025-06-01")
    total = summary(home)
    assert done["without_list_price"] == {"house-7b": 2}
    assert (total["unpriced_tokens"], total["unpriced_models"], total["hit_rate"]) == (200, ["house-7b"], 0.5)


def test_an_id_counts_once_and_a_reused_id_loses_nothing_even_after_a_rebuild(home, tmp_path):
    one, other = anthropic_body(100, id="a"), anthropic_body(7, id="a")
    first = import_file(home, save_bodies(tmp_path, one, one, anthropic_body(20, id="b")))
    run(home, "rebuild")
    second = import_file(home, save_bodies(tmp_path, one, other, other, name="later.jsonl"))
    third = import_file(home, tmp_path / "later.jsonl")
    assert [(each["added"], each["repeats"]) for each in (first, second, third)] == [(2, 1), (1, 2), (0, 3)]
    assert second["id_reused"] == {"records": 1, "lines": [2]}
    assert summary(home)["prompt_tokens"] == 127
    assert "id_reused" in run(home, "report", "findings", "--json").stdout
    run(home, "verify")


def test_with_no_id_a_record_is_its_file_and_line_and_an_overlap_is_flagged(home, tmp_path):
    first = import_file(home, save_bodies(tmp_path, anthropic_body(1), anthropic_body(1)))
    copy = import_file(home, save_bodies(tmp_path, anthropic_body(1), anthropic_body(1), name="copy.jsonl"))
    longer = import_file(
        home, save_bodies(tmp_path, anthropic_body(5), anthropic_body(1), name="longer.jsonl")
    )
    assert (first["added"], first["likely_overlap"]["records"], copy["added"]) == (2, 0, 0)
    assert (longer["added"], longer["likely_overlap"]) == (2, {"records": 1, "lines": [2]})


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"usage": {"input_tokens": -1, "output_tokens": 1}}', "$.usage.input_tokens"),
        ('{"usage": {"prompt_tokens": 1}}', "check the chosen format"),
        ('{"timestamp": "01/02/2025", "usage": {"input_tokens": 1, "output_tokens": 1}}', "not a date"),
        ('{"timestamp": 20250201, "usage": {"input_tokens": 1, "output_tokens": 1}}', "not a time"),
        ('{"type": "message_delta", "usage": {"output_tokens": 1}}', "follows no open"),
        ("data: {}", "one whole JSON object"),
        ('{"usage": {"input_to', "truncated"),
    ],
)
def test_a_bad_line_is_named_and_nothing_is_half_loaded(home, ledger, tmp_path, line, cause):
    path = save_bodies(tmp_path, anthropic_body())
    path.write_text(f"{path.read_text()}\n{line}")
    said = run(home, "import", "usage", path, "--format", "anthropic", status=2).stderr
    assert f"{path}, line 3: " in said and cause in said
    assert ledger.boots() == []


def test_an_interrupted_import_is_a_coverage_gap_until_it_is_run_again(home, tmp_path, monkeypatch):
    path = save_bodies(
        tmp_path, *(anthropic_body(1, id=f"m{n}") if n % 2 else anthropic_body(1) for n in range(4500))
    )
    whole = importer.NewHits.__iter__

    def cut_short(*arguments):
        yield from (hit for hit, _ in zip(whole(*arguments), range(4100), strict=False))
        raise RuntimeError

    with monkeypatch.context() as patch, pytest.raises(RuntimeError):
        patch.setattr(sending, "EVENTS_PER_COMMIT", 2000)
        patch.setattr(importer.NewHits, "__iter__", cut_short)
        import_file(home, path)
    assert [hole["kind"] for hole in summary(home)["coverage"]["holes"]] == ["unknown_tail"]
    done = import_file(home, path)
    total = summary(home)
    assert (done["added"], done["likely_overlap"]["records"]) == (501, 0)
    assert (total["requests"], total["coverage"]["complete"]) == (4500, True)


def test_a_worker_that_writes_the_spool_changes_no_result(load, ledger, monkeypatch):
    monkeypatch.setattr(sending, "MAX_SINGLE_PROCESS_HITS", 0)
    monkeypatch.setattr(workers, "count_cores", lambda: 2)
    bodies = [anthropic_body(n, 0, id=f"m{min(n, 2099)}", entity="alpha") for n in range(1, 2101)]
    preview, done = load("anthropic", *bodies, dry_run=True), load("anthropic", *bodies)
    assert (done.owners, done.id_reused.lines, done.cost) == (preview.owners, [2100], {"USD": "6.61815"})
    assert [(boot.next_sequence, boot.stopped) for boot in ledger.boots()] == [(2102, True)]


def test_two_imports_at_once_count_their_common_records_once(home, tmp_path):
    command = [sys.executable, "-m", "cacheledger", "--home", home.folder, "import", "usage"]
    paths = [
        save_bodies(
            tmp_path, *(anthropic_body(id=f"m{n}") for n in range(first, first + 300)), name=f"{first}.jsonl"
        )
        for first in (0, 100)
    ]
    running = [subprocess.Popen([*command, path, "--format", "anthropic"]) for path in paths]
    assert [each.wait(120) for each in running] == [0, 0]
    assert summary(home)["requests"] == 400


@pytest.fixture
def two_homes(postgres_url, tmp_path):
    with Ledger(Home(tmp_path / "one", database_url=postgres_url)) as one:
        one.sign()
        one.home.engine_keys("anthropic")
        shutil.copytree(one.home.folder, tmp_path / "other")
        with Ledger(Home(tmp_path / "other", database_url=postgres_url)) as other:
            yield one, other


def import_ids(ledger, ids):
    path = save_bodies(ledger.home.folder, *(anthropic_body(id=f"m{n}") for n in ids))
    return importer.import_usage(ledger, SYSTEM, path, "anthropic", None, 0)


def ask(ledger, sql):
    with ledger.database.writing() as connection:
        return connection.scalar(text(sql))


ADVISORY_LOCKS = """pg_locks WHERE locktype = 'advisory'
    AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"""


@pytest.mark.postgres
def test_two_homes_that_share_a_database_count_their_common_records_once(two_homes, monkeypatch):
    """The second import starts just after the first has decided that its records are new."""
    (one, other), send, second = two_homes, importer.send_hits, []
    waiting, sleep = Event(), time.sleep
    monkeypatch.setattr(database, "time", SimpleNamespace(sleep=lambda s: (waiting.set(), sleep(s))))

    def let_the_other_in(ledger, *arguments):
        if ledger is one:
            second.append(pool.submit(import_ids, other, range(10, 40)))
            assert waiting.wait(60)
        return send(ledger, *arguments)

    monkeypatch.setattr(importer, "send_hits", let_the_other_in)
    with ThreadPoolExecutor() as pool:
        first = import_ids(one, range(30))
    assert (first.added, second[0].result().added, summary(one.home)["requests"]) == (30, 10, 40)


@pytest.mark.postgres
def test_an_import_that_lost_its_lock_adds_nothing_then_or_later(two_homes, monkeypatch):
    (one, other), send = two_homes, importer.send_hits

    def lose_the_turn(ledger, *arguments):
        assert ask(one, f"SELECT pg_terminate_backend(pid, 60000) FROM {ADVISORY_LOCKS}")
        monkeypatch.undo()
        assert import_ids(other, range(10, 40)).added == 30
        try:
            send(ledger, *arguments)
        finally:
            shutil.copytree(one.home.folder / ".usage", one.home.folder / "left")

    monkeypatch.setattr(importer, "send_hits", lose_the_turn)
    with pytest.raises(Unavailable):
        import_ids(one, range(30))
    (one.home.folder / "left").rename(one.home.folder / ".usage")  # As if it had been killed.
    assert (import_ids(one, range(30)).added, summary(one.home)["requests"]) == (10, 40)


def test_workers_and_the_size_of_a_chunk_change_no_result(tmp_path, monkeypatch):
    def staged():
        job = staging.StagingJob(path, "anthropic", "anthropic", 0, PolicyHistory([]).at(0).policy)
        parts = list((each := staging.UsageStager(job)).chunks())
        hits = [hit for part in parts for hit in unpack_hits(part.packed)]
        skipped = [line for part in parts for line in part.flagged.get("without_usage", ())]
        return hits, skipped, each.digest, b"".join(part.keys for part in parts)

    plain = [anthropic_body(n, id=f"m{n}" if n % 2 else None) for n in range(20)]
    start = {"type": "message_start", "message": anthropic_body(27, 1, id="s")}
    end = {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 16}}
    lines = [
        *plain,
        start,
        *plain,
        end,
        {"error": "busy"},
        *plain,
        start,
        *plain,
        anthropic_body(id="s"),
        start,
    ]
    path = save_bodies(tmp_path, *lines)
    whole = staged()
    assert (len(whole[0]), whole[1]) == (83, [43])
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 300)
    monkeypatch.setattr(staging, "MAX_SINGLE_PROCESS_BYTES", 0)
    monkeypatch.setattr(workers, "count_cores", lambda: 2)
    assert staged() == whole
    path = save_bodies(tmp_path, *plain, anthropic_body(timestamp=7), *plain, {"usage": 1})
    with pytest.raises(BadInput, match=r"line 21: .*not a time"):
        staged()


POLICY = """
effective = 2025-01-01
jurisdictions = { DE = {}, US = {} }
[entities.berlin]
jurisdiction = "DE"
projects.hr.segments.user = { sensitivity = "personal", ttl_s = 600 }
[providers.anthropic]
jurisdiction = "US"
regions = { EU = "DE" }
[[transfers]]
id = "clauses"
from = "DE"
to = "US"
sensitivities = ["confidential"]
"""


def test_a_providers_region_and_retention_are_judged_for_each_projects_data(home, ledger, tmp_path):
    from ledger.analytics.reader import LedgerReader

    ledger.apply_policy(POLICY, "policy", "ada")
    hour = {"cache_creation": {"ephemeral_1h_input_tokens": 5}}
    minutes = {"cache_creation": {"ephemeral_5m_input_tokens": 5}}
    nothing = {"cache_creation_input_tokens": 0, "cache_read_input_tokens": 0}
    cases = [
        ("sales", hour, []),
        ("hr", minutes | {"inference_geo": "eu"}, []),
        ("hr", nothing, ["residency_provider violation"]),
        ("hr", hour | {"inference_geo": "eu"}, ["provider_retention violation"]),
        ("hr", {"inference_geo": "global"}, ["provider_retention unknown", "residency_provider unknown"]),
    ]
    bodies = [anthropic_body(usage=usage, entity="berlin", project=project) for project, usage, _ in cases]
    import_file(home, save_bodies(tmp_path, *bodies))
    with LedgerReader(ledger, EVERYONE) as reader:
        rows = reader.rows("SELECT entry, code || ' ' || certainty AS found FROM findings ORDER BY ALL")
    assert [[row["found"] for row in rows if row["entry"] == n] for n in range(1, 6)] == [
        expected for *_, expected in cases
    ]
    register = answer(home, "report", "transfers")
    assert [
        (row["owner"], row["sensitivity"], row["state"], row["hosted_tokens"]) for row in register["register"]
    ] == [
        ("berlin", "personal", "no_permission", 100),
        ("berlin", "confidential", "permitted", 105),
    ]
    listed = run(home, "case", "list", "--json").stdout
    assert "provider_retention" in listed and "residency_provider" in listed
    draft = tmp_path / "draft.toml"
    draft.write_text(POLICY.replace("ttl_s = 600", "ttl_s = 60"))
    assert answer(home, "policy", "dry-run", draft)["gained"] == 1


def test_contract_rates_price_imported_records_from_their_date_by_tier_and_lifetime(home, tmp_path):
    million = 10**6
    lives = {"ephemeral_5m_input_tokens": million, "ephemeral_1h_input_tokens": million}
    writes = {"cache_creation_input_tokens": 2 * million, "cache_creation": lives}
    bodies = (
        anthropic_body(million, 0, entity="before", timestamp="2025-05-31T23:59:59Z"),
        anthropic_body(million, million, entity="listed output"),
        anthropic_body(million, 0, {"service_tier": "batch"}, entity="batch"),
        anthropic_body(0, 0, writes, entity="writes"),
        anthropic_body(million, 7, entity="private", model="tuned"),
    )
    import_file(home, save_bodies(tmp_path, *bodies))
    model = bodies[0]["model"]
    (sheet := tmp_path / "rates.csv").write_text(
        f"model,tier,from,currency,input,cache_write\n{model},,2025-06-01,EUR,2,3\n"
        f"{model},batch,2025-06-01,EUR,1,\n{model},1h,2025-06-01,EUR,,5\nTuned,,2025-06-01,EUR,9,\n"
    )
    run(home, "rates", "load", sheet)
    rows = answer(home, "report", "spend")["spend"]
    assert {(row["entity"], row["cost"], row["currency"]) for row in rows} == {
        ("before", "3.00", "USD"),
        ("listed output", "2.00", "EUR"),
        ("listed output", "15.00", "USD"),
        ("batch", "1.00", "EUR"),
        ("writes", "8.00", "EUR"),
        ("private", "9.00", "EUR"),
    }
    assert summary(home)["unpriced_tokens"] == 7


def test_an_owner_written_by_its_name_or_in_another_case_is_one_payer(home, ledger, tmp_path):
    ledger.apply_policy(events.POLICY.replace('"Alpha"', '"Alpha LLC"'), "p", "ana")
    written = (("a", "alpha"), ("a", "ALPHA"), ("b", "Alpha LLC"))
    done = import_file(
        home, save_bodies(tmp_path, *(anthropic_body(id=id, entity=entity) for id, entity in written))
    )
    rows = answer(home, "report", "spend")["spend"]
    assert ([(row["entity"], row["requests"]) for row in rows], done["repeats"]) == ([("alpha", 2)], 1)


def test_a_persons_extract_says_that_it_cannot_list_imported_usage(home, ledger, tmp_path):
    ledger.apply_policy(events.POLICY, "p", "ana")
    extract = ("report", "extract", "--entity", "alpha", "--person", "anna@x")
    assert "hosted providers" not in run(home, *extract).stdout
    import_file(home, save_bodies(tmp_path, anthropic_body(entity="alpha")))
    assert "hosted providers" in run(home, *extract).stdout


@pytest.mark.parametrize("rights", [{"engineering": EVERYONE}, {"finance": Viewer(frozenset({"alpha"}))}])
def test_importing_needs_the_finance_right_over_all_entities(ledger, tmp_path, rights):
    path = save_bodies(tmp_path, anthropic_body(entity="alpha"))
    with pytest.raises(Forbidden):
        importer.import_usage(ledger, Principal("ana", rights), path, "anthropic")
    assert ledger.boots() == []


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("csv",), "the format"),
        (("anthropic", "a b"), "the provider"),
        (("anthropic", ""), "the provider"),
        (("anthropic", None, -1), "the date"),
    ],
)
def test_the_service_validates_its_own_arguments(ledger, tmp_path, arguments, cause):
    with pytest.raises(BadInput, match=cause):
        importer.import_usage(ledger, SYSTEM, save_bodies(tmp_path, anthropic_body()), *arguments)
    assert ledger.boots() == []


def test_an_undated_record_takes_the_ledgers_time_and_a_provider_is_lower_case(home, tmp_path):
    path = save_bodies(tmp_path, anthropic_body(timestamp=None))
    with Ledger(home, FakeClock(events.T0)) as ledger:
        result = importer.import_usage(
            ledger, Principal("ana", {"finance": EVERYONE}), path, "anthropic", "AWS"
        )
        assert (result.provider, result.undated, ledger.boots()[0].first_at) == ("aws", 1, events.T0)
