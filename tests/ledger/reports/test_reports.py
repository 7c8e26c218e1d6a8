import pytest

from cacheledger.core.errors import BadInput
from cacheledger.core.events import EngineStop, EventLoss, PrivateFields
from cacheledger.core.times import DAY_MS, Period
from cacheledger.home import Home
from cacheledger_app.cli.output import print_report
from ledger.access import Viewer
from ledger.analytics.coverage import coverage
from ledger.analytics.reader import Filters, LedgerReader
from ledger.ledger import Ledger
from ledger.reports.catalogue.arguments import parse_period
from ledger.reports.compliance.audit import audit_trail, verify_entry
from ledger.reports.compliance.exposures import exposures
from ledger.reports.compliance.findings import findings
from ledger.reports.engineering.engines import coverage_report, engines
from ledger.reports.engineering.lineage import lineage
from ledger.reports.engineering.resident import resident
from ledger.reports.export import to_csv, to_json
from ledger.reports.model import Page
from ledger.reports.summary import summary as summary_for
from ledger.store import logs
from tests.support.controls import ANA
from tests.support.events import POLICY, T0, eviction, exposure, hit, labels, send, start, store

STOP = EngineStop(T0 + 5000)


@pytest.fixture
def ledger(tmp_path):
    with Ledger(Home(tmp_path)) as opened:
        opened.apply_policy(POLICY, "policy.toml", "test")
        yield opened


def summary(reader, *filters):
    return summary_for(reader, ANA, *filters)


def ask(ledger, report, *arguments, only=None):
    with LedgerReader(ledger, Viewer(only and frozenset(only))) as reader:
        return report(reader, *arguments)


@pytest.mark.parametrize(
    "report", [summary, exposures, findings, resident, engines, coverage_report, audit_trail]
)
def test_an_empty_ledger_answers_and_is_incomplete(ledger, report):
    assert to_json(ask(ledger, report))["coverage"]["complete"] is False


def test_unknown_cached_counts_stay_out_of_the_hit_rate_and_excess_is_capped(ledger):
    send(ledger, [start(), hit("a", cached=40), hit("b", cached=None), hit("c", cached=150), STOP])
    answer = to_json(ask(ledger, summary))
    assert (answer["requests"], answer["cached_tokens"], answer["hit_rate"]) == (3, 140, 0.7)
    assert (answer["count_mismatch_requests"], answer["cost"], answer["unpriced_tokens"]) == (1, "0.00", 300)
    assert answer["coverage"]["complete"]


def test_a_gap_makes_its_own_period_incomplete_until_it_closes(ledger):
    send(ledger, [start(), hit()])
    send(ledger, [hit("r3"), EngineStop(T0 + 2 * DAY_MS)], first=3)
    [gap] = ask(ledger, coverage).holes
    assert (gap.kind, gap.first_sequence, gap.last_sequence) == ("gap", 2, 2)
    assert ask(ledger, findings).table("groups").empty.startswith("Incomplete")
    assert ask(ledger, coverage, Filters(Period(0, T0 + 1))).complete is False
    send(ledger, [hit("r2")], first=2)
    assert ask(ledger, findings).table("groups").empty.startswith("No findings")


def test_a_silent_replica_and_dropped_events_are_named(ledger):
    ledger.apply_policy(POLICY.replace("dubai = {", "dubai = { replicas = 2,"), "policy.toml", "test")
    send(ledger, [start(), EventLoss(T0, T0, 7, "spool full"), STOP])
    covered = ask(ledger, coverage)
    assert (covered.silent, covered.events_in("dropped")) == (["dubai replica 1"], 7)


def test_an_eviction_that_arrives_before_its_store_leaves_nothing_resident(ledger):
    send(ledger, [eviction()], first=2)
    assert ask(ledger, resident).value("tokens") == 0
    send(ledger, [start(), store()], first=0)
    assert ask(ledger, resident).value("tokens") == 0


def test_each_tier_and_replica_holds_its_own_copy_until_a_stop_or_restart(ledger):
    send(ledger, [start(), store(), store(tier="host"), eviction()])
    send(ledger, [start(), store()], boot="b" * 16, replica=1)
    rows = ask(ledger, resident).table("copies").rows
    assert [(r["replica"], r["tier"], r["tokens"]) for r in rows] == [(0, "host", 100), (1, "device", 100)]
    send(ledger, [start(T0 + 9000)], boot="c" * 16)
    assert ask(ledger, resident).value("tokens") == 100
    send(ledger, [STOP], boot="b" * 16, replica=1)
    assert ask(ledger, resident).value("tokens") == 0


def test_storage_outlives_a_stop_and_a_restart_until_it_is_seen_to_be_evicted(ledger):
    gone = [store("r2", tier="storage"), eviction("r2", tier="storage")]
    send(ledger, [start(), store(), store(tier="storage"), *gone, STOP])
    assert ask(ledger, resident).value("tokens") == 100
    send(ledger, [start(T0 + 9000), store("r3", 30, T0 + 9000, tier="storage")], boot="c" * 16)
    (row,) = ask(ledger, resident).table("copies").rows
    assert (row["engine"], row["tier"], row["segments"], row["tokens"]) == ("dubai", "storage", 2, 130)


@pytest.fixture
def leaked(ledger):
    secret = labels(person="ann", document="memo", subjects=("bob",))
    first = hit(person="ann", project="merger", private=PrivateFields("alpha-id", "trace"))
    second = hit("r2", "gamma", cached=64, private=PrivateFields("gamma-id", "trace"))
    reuses = [exposure(consumer="gamma", of=secret), exposure("r3", at=T0 + 1)]
    send(ledger, [start(), store(of=secret), first, *reuses, second, STOP])
    return ledger


def test_only_a_reuse_against_policy_is_out_of_scope(leaked):
    report = ask(leaked, exposures)
    assert (report.value("tokens"), report.value("out_of_scope_tokens")) == (128, 64)
    assert ask(leaked, summary).value("out_of_scope_tokens") == 64
    assert ask(leaked, findings, Filters(entities=("beta",))).value("violations") == 0


def test_a_limited_viewer_sees_no_person_document_or_id_of_the_other_side(leaked):
    with LedgerReader(leaked, Viewer(frozenset({"gamma"}))) as reader:
        seen = reader.rows("SELECT owner, person, document, subjects FROM reuses")
        assert seen == [{"owner": "alpha", "person": None, "document": None, "subjects": None}]
        assert reader.rows("SELECT entity FROM hits UNION SELECT entity FROM private") == [
            {"entity": "gamma"}
        ]
        assert [row["entry"] for row in audit_trail(reader).tables[0].rows] == [6, 5, 3, 0]
        for call, *arguments in [
            (lineage, "alpha-id"),
            (verify_entry, "local", 2),
            (verify_entry, "admin", 0),
        ]:
            with pytest.raises(BadInput):
                call(reader, *arguments)


def test_lineage_walks_both_ways_pages_later_reuses_and_lists_a_trace(leaked):
    assert ask(leaked, lineage, "gamma-id").table("sources").rows[0]["writer"] == "r1"
    consumers = ask(leaked, lineage, "alpha-id", Page(2, 1)).table("consumers")
    assert (consumers.total_rows, [row["request"] for row in consumers.rows]) == (2, ["r2"])
    assert [row["request"] for row in ask(leaked, lineage, "trace").table("requests").rows][:2] == [
        "r1",
        "r2",
    ]


def test_an_edited_entry_does_not_verify(leaked, monkeypatch):
    assert ask(leaked, verify_entry, "local", 3).value("verified") is True
    real = logs.Bundle.leaves
    monkeypatch.setattr(logs.Bundle, "leaves", lambda b: [x.replace(b"gamma", b"alpha") for x in real(b)])
    assert ask(leaked, verify_entry, "local", 3).value("verified") is False


def test_users_text_stays_text(ledger, capsys):
    send(ledger, [start(), hit(entity="=1+1\x1b[2J")])
    report = ask(ledger, summary)
    assert to_csv(report.tables[0]).splitlines()[1].startswith("'=1+1")
    print_report(report)
    assert "=1+1\\x1b[2J" in capsys.readouterr().out


def test_the_last_date_of_a_period_is_included():
    assert parse_period("2026-03-01", "2026-03-31", None, "Asia/Dubai") == parse_period(
        None, None, "2026-03", "Asia/Dubai"
    )
