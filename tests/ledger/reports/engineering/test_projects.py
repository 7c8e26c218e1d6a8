"""The project as a filter and a column of the engineering reports."""

from io import BytesIO
from zipfile import ZipFile

import pyarrow.parquet as pq
import pytest

from cacheledger.core.errors import BadInput, NotFound
from cacheledger.core.events import EngineStop, HostedUsage, Miss
from ledger.access import Principal, Viewer, administrator
from ledger.analytics.projections import generations
from ledger.reports.catalogue.runner import run_report
from ledger.reports.engineering import miss_causes
from ledger.services.imports import move_import, void_import
from tests.support.archive import archive, fill_days
from tests.support.command import answer
from tests.support.events import POLICY, T0, hit, send, start

ANA = administrator("ana")


@pytest.fixture
def chats(ledger):
    """Two entities each have a project `chat`."""
    sent = [("alpha", "chat", 10), ("alpha", "search", 90), ("beta", "chat", 50), ("beta", "secret", 70)]
    hits = [
        hit(
            f"r{n}",
            entity,
            100,
            cached,
            at=T0 + n,
            project=project,
            misses=(Miss(0, 100 - cached, "evicted"),),
        )
        for n, (entity, project, cached) in enumerate(sent)
    ]
    send(ledger, [start(), *hits])
    return ledger


@pytest.mark.parametrize("compared", [1, 100])
def test_projects_come_worst_first_with_their_causes_from_events_or_roll_ups(chats, monkeypatch, compared):
    monkeypatch.setattr(miss_causes, "MAX_COMPARED_REQUESTS", compared)
    rows = run_report(chats, ANA, "misses").table("projects").rows
    assert [(row["entity"], row["project"], row["hit_rate"], row["cause_tokens"]) for row in rows] == [
        ("alpha", "chat", 0.1, 90),
        ("beta", "chat", 0.5, 50),
        ("beta", "secret", 0.7, 30),
        ("alpha", "search", 0.9, 10),
    ]


def test_the_filter_counts_one_entitys_project_in_every_report(chats):
    def report(name, **more):
        return run_report(chats, ANA, name, entities=["beta"], project="chat", **more)

    assert report("hit-rate").value("hit_rate") == 0.5
    assert [row["tokens"] for row in report("misses").table("causes").rows] == [50]
    assert report("neighbours").value("recomputed_tokens") == 50
    assert report("what-if").value("requests") == report("readiness").value("requests") == 1
    for listed in (report("requests"), report("missed-requests", cause="evicted")):
        assert ([row["request"] for row in listed.tables[0].rows], listed.tables[0].total_rows) == (["r2"], 1)


def test_a_project_needs_its_entity_only_if_several_have_it(chats):
    assert answer(chats.home, "report", "misses", "--project", "search")["hit_rate"] == 0.9
    with pytest.raises(BadInput, match="several projects"):
        run_report(chats, ANA, "misses", project="chat")
    with pytest.raises(NotFound, match="write its id, 'search'"):
        run_report(chats, ANA, "misses", project="serch")


def test_a_limited_viewer_learns_nothing_of_another_entitys_projects(chats):
    alpha = Principal("ali", {"engineering": Viewer(frozenset({"alpha"}))})
    assert run_report(chats, alpha, "misses", project="chat").value("hit_rate") == 0.1
    with pytest.raises(NotFound, match=r"it knows: chat, search$"):
        run_report(chats, alpha, "misses", project="secret")


def test_the_demos_projects_add_up_to_the_whole(demo_ledger):
    report = run_report(demo_ledger, ANA, "misses")
    for table, key in (("projects", "uncached_tokens"), ("project_causes", "tokens"), ("causes", "tokens")):
        assert sum(row[key] for row in report.table(table).rows) == report.value("uncached_tokens")
    assert run_report(demo_ledger, ANA, "divergence", project="support").value("compared_requests") == 225


def test_causes_follow_an_import_that_was_moved_or_voided(ledger, monkeypatch):
    ledger.apply_policy(POLICY, "policy", "test")
    for boot in ("a" * 16, "b" * 16):
        usage = hit(boot, None, 100, at=T0, segments=(), hosted=HostedUsage("acme"))
        send(ledger, [start(T0, origin="provider"), usage, EngineStop(T0)], boot=boot, engine="acme")
    send(ledger, [start(), hit("newest", "beta", 10, at=T0 + 1)])
    move_import(ledger, ANA, "a" * 16, "Found.", "alpha", "chat", unowned=True)
    void_import(ledger, ANA, "b" * 16, "Another company's.")
    for compared in (1, 100):
        monkeypatch.setattr(miss_causes, "MAX_COMPARED_REQUESTS", compared)
        rows = run_report(ledger, ANA, "misses").table("project_causes").rows
        assert [(row["entity"], row["tokens"]) for row in rows] == [("alpha", 100), ("beta", 10)]


def test_totals_that_expired_before_misses_had_a_project_are_still_read(ledger, monkeypatch):
    fill_days(ledger, archive=1, expire=2)
    before = run_report(ledger, ANA, "misses").value("uncached_tokens")
    assert archive(ledger).entries_expired
    stripped = []

    def as_released_earlier(archived, member):
        content = read_member(archived, member)
        if not member.startswith("misses_by_"):
            return content
        stripped.append(member)
        pq.write_table(pq.read_table(BytesIO(content)).drop_columns(["project", "boot"]), out := BytesIO())
        return out.getvalue()

    read_member = ZipFile.read
    monkeypatch.setattr(ZipFile, "read", as_released_earlier)
    monkeypatch.setattr(miss_causes, "MAX_COMPARED_REQUESTS", 1)
    monkeypatch.setattr(generations, "SCHEMA_VERSION", generations.SCHEMA_VERSION + 1)
    rows = run_report(ledger, ANA, "misses").table("project_causes").rows
    assert stripped and sum(row["tokens"] for row in rows) == before > 0
