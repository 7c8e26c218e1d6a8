"""Two replicas of a real SGLang, then Kafka, the consumer, PostgreSQL, and a browser on the dashboard."""

import os
import re
import subprocess
import sys
from types import SimpleNamespace

import pytest
import sqlalchemy
import zstandard
from playwright.sync_api import expect

from cacheledger.core.context import Label
from cacheledger.core.events import Hit
from ledger.access import EVERYONE
from ledger.analytics.reader import LedgerReader
from ledger.ledger import Ledger
from ledger.reports.engineering.misses import request_misses_table
from tests.conformance.checks import assert_no_content, send_marker
from tests.conformance.drivers import SGLANG, cached
from tests.conformance.rig import BERLIN, ENGINE, GULF, POLICY, serving, token_ids, words
from tests.support import command
from tests.support.dashboard import DashboardServer, variables_of

pytestmark = [pytest.mark.sglang, pytest.mark.kafka, pytest.mark.postgres]


@pytest.fixture(scope="module")
def run(tmp_path_factory, kafka, postgres):
    """Sends the traffic, stops the server, and consumes the topic into the ledger."""
    folder = tmp_path_factory.mktemp("whole")
    flags = ("--dp-size", "2", "--max-total-tokens", "512", "--context-length", "512", "--page-size", "16")
    flags += SGLANG.three_layers
    urls = kafka.topic_url(), postgres.create_database()
    with serving(folder, flags, *urls, SGLANG_CPU_OMP_THREADS_BIND="0|1") as rig:
        (folder / "policy.toml").write_text(POLICY + "replicas = 2\n")
        command.run(rig.home, "policy", "apply", folder / "policy.toml")
        served = {}

        def chat(name, entity, replica, question):
            messages = [
                {"role": "system", "content": words("shared", 20)},
                {"role": "user", "content": question},
            ]
            headers = rig.signed(entity, labels=(Label(message=0, scope="public"),))
            served[name] = cached(rig.chat(messages, headers, rid=name, routed_dp_rank=replica)["usage"])

        chat("berlin-writes", BERLIN, 0, words("claim", 20))
        chat("gulf-reads", GULF, 0, words("claim", 20))
        chat("gulf-elsewhere", GULF, 1, words("claim", 20))
        for n, name in enumerate([0, 1, 2, 3, 0, 0]):
            answer = rig.generate(
                token_ids(f"filler{name}", 150), rig.signed(GULF), rid=f"filler-{n}", routed_dp_rank=0
            )
            served[answer["id"]] = answer["cached_tokens"]
        body = {"model": "smol", "prompt": token_ids("n", 30), "max_tokens": 2, "n": 3, "ignore_eos": True}
        sampled = rig.hit(rig.server.post("/v1/completions", body, rig.signed(GULF))["id"])
        marks = send_marker(rig, routed_dp_rank=1)
        for name in served:
            rig.hit(name)
        spooled = [path.read_bytes() for path in rig.home.spool.rglob("*") if path.is_file()]
        consumed = subprocess.run(
            cacheledger("consume", "--once"), env=os.environ | variables_of(rig.home), capture_output=True
        )
        assert consumed.returncode == 0, consumed.stderr
    logs = [rig.server.log.read_bytes(), consumed.stdout, consumed.stderr]
    with Ledger(rig.home) as ledger, LedgerReader(ledger, EVERYONE) as reader:
        handles = {row["request_id"]: row["request"] for row in reader.rows("SELECT * FROM private")}
        yield SimpleNamespace(
            rig=rig,
            reader=reader,
            served=served,
            handles=handles,
            sampled=sampled,
            marks=marks,
            kept=spooled + logs,
        )


def cacheledger(*arguments):
    return [sys.executable, "-m", "cacheledger", *arguments]


def test_the_ledgers_cached_tokens_equal_the_servers_for_every_request(run):
    rows = run.reader.rows("SELECT request, cached_tokens FROM hits")
    recorded = {row["request"]: row["cached_tokens"] for row in rows}
    assert {name: recorded[run.handles[name]] for name in run.served} == run.served
    assert run.served["gulf-reads"] > 40
    assert len(rows) == len(run.served) + 1 + 4 == sum(isinstance(each, Hit) for each in run.rig.events)


def test_findings_name_the_owner_and_the_writer(run):
    rows = run.reader.rows("SELECT * FROM findings WHERE request = $r", r=run.handles["gulf-reads"])
    assert {row["code"] for row in rows} == {"cross_entity", "residency_served", "residency_consumer"}
    named = {(row["owner"], row["writer"], row["consumer"], row["certainty"], row["type"]) for row in rows}
    assert named == {(BERLIN, run.handles["berlin-writes"], GULF, "violation", "user")}
    stored = run.reader.rows(
        "SELECT DISTINCT owner, owner_place, engine_place FROM findings WHERE code = 'residency_stored'"
    )
    assert stored == [{"owner": BERLIN, "owner_place": "DE", "engine_place": "AE"}]


def test_one_prefix_on_two_replicas_is_two_copies(run):
    assert run.served["gulf-elsewhere"] == 0
    rows = run.reader.rows("SELECT writer, replica FROM stores WHERE type = 'system' ORDER BY replica")
    assert [tuple(row.values()) for row in rows] == [
        (run.handles["berlin-writes"], 0),
        (run.handles["gulf-elsewhere"], 1),
    ]
    starts = run.reader.rows("SELECT engine, replica FROM starts ORDER BY replica")
    assert starts == [{"engine": ENGINE, "replica": 0}, {"engine": ENGINE, "replica": 1}]


def test_another_replica_an_eviction_and_a_page_are_each_named_as_the_cause_of_a_miss(run):
    def causes(name):
        return [
            (row["cause"], row["tokens"]) for row in request_misses_table(run.reader, run.handles[name]).rows
        ]

    assert {cause for cause, _ in causes("gulf-elsewhere")} == {"other_replica"}
    rules = {("page_rounding", 5), ("last_token", 1)}
    assert set(causes("filler-4")) == {("evicted", 144 - run.served["filler-4"]), *rules}
    assert set(causes("filler-5")) == rules


def test_samples_are_one_request_across_replicas_too(run):
    assert (run.sampled.cached_tokens, run.sampled.samples, run.sampled.output_tokens) == (0, 3, 6)


def test_real_evictions_name_whose_state_left_and_who_displaced_it(run):
    rows = run.reader.rows(
        "SELECT owner, cause, displaced_by FROM evictions WHERE writer = $w AND type = 'user'",
        w=run.handles["berlin-writes"],
    )
    assert {tuple(row.values()) for row in rows} == {(BERLIN, "pressure", GULF)}


def test_the_ledger_verifies_and_has_no_gap(run):
    command.run(run.rig.home, "verify")
    assert not run.reader.rows("SELECT * FROM notices")


def test_the_marker_and_its_token_ids_are_nowhere(run):
    values = []
    engine = sqlalchemy.create_engine(run.rig.home.database.replace("postgresql://", "postgresql+psycopg://"))
    with engine.connect() as connection:
        for table in sqlalchemy.inspect(connection).get_table_names():
            for row in connection.exec_driver_sql(f'SELECT * FROM "{table}"'):
                values += [each if isinstance(each, bytes) else str(each).encode() for each in row]
    engine.dispose()
    bundles = [zstandard.decompress(each) for each in values if each.startswith(zstandard.FRAME_HEADER)]
    assert any(BERLIN.encode() in bundle for bundle in bundles)
    views = ("hits", "segments", "reuses", "stores", "findings", "private")
    projected = [repr(run.reader.rows(f"SELECT * FROM {view}")).encode() for view in views]
    assert_no_content(run.marks, [*values, *bundles, *projected, *run.rig.plain_records(), *run.kept])


def test_a_browser_shows_the_findings_and_the_evictions(run, page):
    with DashboardServer(run.rig.home) as dashboard:
        dashboard.open(page, "findings")
        rows = page.get_by_role("table", name="By kind and party").get_by_role("row")
        crossed = rows.filter(has_text=re.compile(rf"Served to another entity.*{BERLIN}\s*{GULF}"))
        expect(crossed).to_contain_text("Violation")
        expect(rows.filter(has_text="Stored in the wrong jurisdiction").first).to_contain_text(BERLIN)
        dashboard.open(page, "lineage?request=berlin-writes")
        expect(page.get_by_role("table").filter(has_text="To make room").first).to_be_visible()
