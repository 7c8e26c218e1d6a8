import pytest

from cacheledger.core.errors import BadInput
from cacheledger.core.events import DecisionEvent, EngineStop, SegmentRestriction, UnstoredTokens
from cacheledger.core.times import DAY_MS, Period, parse_instant
from ledger.access import Viewer
from ledger.analytics.reader import Filters, LedgerReader
from ledger.reports.compliance.exposures import exposures
from ledger.reports.compliance.findings import findings
from ledger.reports.compliance.residency import residency
from ledger.reports.compliance.retention import retention
from ledger.reports.compliance.transfers import transfers
from ledger.reports.export import to_csv, to_json
from ledger.reports.model import Page
from tests.support.events import POLICY, T0, eviction, exposure, hit, labels, send, start, store

CLAUSES = """
[[transfers]]
id = "scc"
from = "de"
to = "ae"
sensitivities = ["confidential", "personal"]
valid_until = 2026-03-10
basis = "=Clauses"
"""
IN_UAE = '\n[ledger]\njurisdiction = "ae"\n'
GERMAN = labels(owner="gamma")
LATER = T0 + DAY_MS
MINUTE = 60_000
STOP = EngineStop(T0 + 3 * DAY_MS)


def load(ledger, policy, *events):
    ledger.apply_policy(POLICY + policy, "policy.toml", "test")
    send(ledger, [start(), *events])


def ask(ledger, report, *arguments, only=None):
    with LedgerReader(ledger, Viewer(only and frozenset(only))) as reader:
        return report(reader, *arguments)


def cells(report, table, keys):
    return [tuple(row[key] for key in keys.split()) for row in report.table(table).rows]


@pytest.mark.parametrize("report", [transfers, retention, residency])
def test_an_empty_ledger_rules_nothing_out(ledger, report):
    answer = ask(ledger, report)
    assert answer.tables[0].empty.startswith("Incomplete") and not to_json(answer)["coverage"]["complete"]


def test_exposures_narrow_down_to_the_entries_behind_a_figure(ledger):
    personal = labels(scope="project+user", sensitivity="personal")
    events = exposure("a", tokens=5), exposure("b", "gamma", tokens=7), exposure("c", tokens=9, of=personal)
    load(ledger, "", *events, STOP)
    assert cells(ask(ledger, exposures), "consumers", "consumer exposures tokens") == [
        ("alpha", 2, 14),
        ("gamma", 1, 7),
    ]
    for only, tokens in (
        ({"consumer": "gamma"}, [7]),
        ({"place": "de"}, [7]),
        ({"sensitivity": " Personal"}, [9]),
        ({"scope": "user"}, [9]),
        ({"scope": "entity", "verdict": "violation"}, [7]),
        ({"owner": "beta"}, []),
    ):
        report = ask(ledger, exposures, Filters(), Page(), only)
        assert [row["tokens"] for row in report.table("entries").rows] == tokens
        assert report.value("tokens") == sum(tokens)
    with pytest.raises(BadInput, match="'fr' is not a place"):
        ask(ledger, exposures, Filters(), Page(), {"place": "fr"})


def test_a_write_abroad_counts_even_if_never_reused_and_names_the_permission_that_expired(ledger):
    load(ledger, CLAUSES, store(), store("a", 10, of=GERMAN), store("b", 20, LATER, GERMAN), STOP)
    report = ask(ledger, transfers)
    assert cells(report, "register", "from_place to_place state permission valid_until tokens first_ms") == [
        ("de", "ae", "after_expiry", "scc", "2026-03-10", 20, LATER),
        ("de", "ae", "permitted", "scc", "2026-03-10", 10, T0),
    ]
    assert cells(report, "permissions", "state transfers") == [("expired", 1)]
    assert report.value("unpermitted") == 1 and "'=Clauses" in to_csv(report.table("register"))
    assert not any(table.rows for table in ask(ledger, transfers, only={"beta"}).tables)


def test_data_served_uncached_abroad_is_a_transfer_and_a_refusal_is_not(ledger):
    why = {
        "restrictions": (SegmentRestriction(0, "residency"),),
        "unstored": (UnstoredTokens("gamma", "internal", 30),),
    }
    decisions = [DecisionEvent(T0, each, "gamma", each, **why) for each in ("uncached", "refused")]
    load(ledger, CLAUSES, *decisions, exposure(consumer="gamma"), STOP)
    assert cells(ask(ledger, transfers), "register", "owner state uncached_tokens shared_tokens") == [
        ("alpha", "no_permission", 0, 64),
        ("gamma", "no_permission", 30, 0),
    ]


def test_a_transfer_keeps_the_terms_of_its_day(ledger):
    load(ledger, CLAUSES, store(of=GERMAN))
    ledger.apply_policy(POLICY + CLAUSES.replace("2026-03-10", "2030-01-01"), "policy.toml", "test")
    send(ledger, [store("b", at=LATER, of=GERMAN), STOP])
    assert cells(ask(ledger, transfers), "register", "valid_until") == [("2026-03-10",), ("2030-01-01",)]


def test_an_empty_register_is_incomplete_if_an_owners_jurisdiction_is_unknown(ledger):
    load(ledger, "", store(of=labels(owner="stranger")), STOP)
    report = ask(ledger, transfers)
    assert report.value("undecided") == 1 and "cannot be ruled out" in report.table("register").empty


def test_retention_compares_each_segments_lifetime_with_how_long_it_was_held(ledger):
    brief, personal = labels(ttl_s=60), labels(sensitivity="personal", owner="beta")
    load(
        ledger,
        "[sensitivities.personal]\nlongest_ttl_s = 600",
        *(store(name, tokens, of=brief) for name, tokens in (("on-time", 1), ("late", 2), ("never", 4))),
        store("personal", 8, of=personal),
        store("free", 16, of=GERMAN),
        eviction("on-time", 1, T0 + MINUTE + 500, brief),
        exposure(consumer="beta", writer="late", tokens=2, at=T0 + 2 * MINUTE, of=brief),
        eviction("late", 2, T0 + 5 * MINUTE, brief),
        eviction("personal", 8, T0 + 9 * MINUTE, personal),
        hit(at=T0 + 20 * MINUTE),
    )
    keys = "owner state declared_ms longest_ms held_tokens overdue_tokens late_tokens consumers"
    assert cells(ask(ledger, retention), "record", keys) == [
        ("alpha", "kept_too_long", MINUTE, 20 * MINUTE, 4, 6, 2, ["beta"]),
        ("beta", "within_lifetime", 10 * MINUTE, 9 * MINUTE, 0, 0, 0, []),
        ("gamma", "no_limit", None, 20 * MINUTE, 16, 0, 0, []),
    ]
    assert cells(ask(ledger, retention, only={"beta"}), "record", "owner") == [("beta",)]
    early = ask(ledger, retention, Filters(Period(0, T0 + 1000)))
    assert (early.value("held_tokens"), early.value("overdue_tokens")) == (31, 0)


def test_a_recipient_with_no_entity_is_shown_as_unknown(ledger):
    load(ledger, "", store(), exposure(consumer=None), STOP)
    assert cells(ask(ledger, retention), "record", "consumers") == [(["unknown"],)]


def test_a_stop_ends_memory_but_not_storage(ledger):
    load(ledger, "", store(), store(tier="storage"), STOP)
    assert cells(ask(ledger, retention), "record", "tier held_tokens longest_ms") == [
        ("device", 0, 3 * DAY_MS),
        ("storage", 100, 3 * DAY_MS),
    ]
    assert cells(ask(ledger, retention, Filters(Period(STOP.at + 1))), "record", "tier") == [("storage",)]


def test_a_gap_before_the_period_may_hide_an_eviction(ledger):
    load(ledger, "", store())
    send(ledger, [hit(at=T0 + MINUTE)], first=5)
    send(ledger, [STOP])
    assert ask(ledger, transfers, Filters(Period(LATER))).coverage.complete
    assert not ask(ledger, retention, Filters(Period(LATER))).coverage.complete


def test_holding_events_past_a_permission_is_one_finding_however_many_there_are(ledger):
    load(ledger, IN_UAE + CLAUSES, hit(), *(hit(f"g{n}", "gamma") for n in range(50)), STOP)
    expiry = parse_instant("2026-03-11")
    assert cells(ask(ledger, residency), "holdings", "entity state since_ms until_ms") == [
        ("gamma", "after_expiry", expiry, None),
        ("alpha", "same_place", T0, None),
        ("gamma", "permitted", T0, expiry),
    ]
    found = ask(ledger, findings)
    assert cells(found, "groups", "code owner findings") == [("ledger_residency", "gamma", 1)]
    assert to_json(found)["violations"] == 1
    assert ask(ledger, findings, Filters(Period(0, expiry))).value("violations") == 0
    assert ask(ledger, findings, Filters(Period.month("2026-06"))).value("violations") == 1
    assert ask(ledger, findings, only={"alpha"}).value("violations") == 0


def test_a_refused_request_still_leaves_its_entitys_event_in_the_ledger(ledger):
    load(ledger, IN_UAE, DecisionEvent(T0, "r", "gamma", "refused"), hit(entity="stranger"), STOP)
    report = ask(ledger, residency)
    assert cells(report, "holdings", "entity state") == [
        ("gamma", "no_permission"),
        ("stranger", "place_unknown"),
    ]


def test_a_ledger_with_no_declared_jurisdiction_says_so_and_shows_no_zero(ledger):
    load(ledger, "", hit(entity="gamma"), STOP)
    report = ask(ledger, residency)
    assert report.value("violations") is None and "does not say in which jurisdiction" in report.notes[0]
    assert not ask(ledger, findings).table("groups").rows
    with pytest.raises(BadInput, match=r"ledger\.jurisdiction: 'AE' .* did you mean 'ae'"):
        ledger.apply_policy(POLICY + IN_UAE.replace("ae", "AE"), "policy.toml", "test")


def test_a_segment_in_chunks_is_one_violation_for_each_writer(ledger):
    """An engine reports each chunk that it stores, and one of version 0.1.0 each chunk that it serves."""
    chunks = [("r1", 128), ("r1", 128), ("r1", 23), ("r0", 1)]
    served = [exposure("r2", "beta", writer, tokens) for writer, tokens in chunks]
    load(ledger, "", *served, *(store(writer, tokens, of=GERMAN) for writer, tokens in chunks))
    report = ask(ledger, findings)
    found = {row["code"]: (row["findings"], row["tokens"]) for row in report.table("groups").rows}
    assert found["cross_entity"] == found["residency_stored"] == (2, 280)
    assert len(report.table("entries").rows) == 8
