"""The entries behind a figure add up to that figure."""

import pytest

from cacheledger.core.errors import BadInput
from cacheledger.core.policy.parser import parse_policy
from cacheledger.core.times import DAY_MS
from cacheledger.home import Home
from ledger.access import EVERYONE, Viewer
from ledger.analytics.reader import NO_FILTERS, LedgerReader
from ledger.ledger import Ledger
from ledger.reports.compliance.exposures import exposures
from ledger.reports.compliance.findings import ANY_PLACE, findings
from ledger.reports.compliance.lifetimes import FIGURES, retention_entries
from ledger.reports.compliance.policy_rules import policy_changes, policy_rules
from ledger.reports.compliance.retention import retention
from ledger.reports.compliance.transfers import transfers
from ledger.reports.model import Page
from ledger.reports.row_filters import NO_VALUE
from tests.support.events import POLICY, T0, eviction, exposure, hit, labels, send, start, store

CLAUSES = """
[[transfers]]
id = "scc"
from = "de"
to = "ae"
sensitivities = ["confidential"]
valid_until = 2026-03-10
"""
BRIEF, GERMAN = labels(ttl_s=60), labels(owner="gamma")
MINUTE = 60_000


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    with Ledger(Home(tmp_path_factory.mktemp("drilling") / "home")) as ledger:
        ledger.apply_policy(POLICY + CLAUSES, "p", "ana")
        events = [
            start(),
            *(store(name, tokens, of=BRIEF) for name, tokens in (("on-time", 1), ("late", 2), ("never", 4))),
            store("allowed", 8, of=GERMAN),
            store("nobodys", 32, of=labels(owner=None)),
            eviction("on-time", 1, T0 + MINUTE, BRIEF),
            exposure(consumer="beta", writer="late", tokens=2, at=T0 + 2 * MINUTE, of=BRIEF),
            eviction("late", 2, T0 + 5 * MINUTE, BRIEF),
            store("lapsed", 16, T0 + DAY_MS, GERMAN),
            exposure("r3", None, "lapsed", 16, T0 + DAY_MS, GERMAN),
            exposure("r4", "gamma", "lapsed", 5, T0 + 2 * DAY_MS, GERMAN),
            hit(at=T0 + 2 * DAY_MS),
        ]
        send(ledger, events)
        yield ledger


@pytest.fixture
def reader(filled):
    with LedgerReader(filled, EVERYONE) as opened:
        yield opened


def tokens(report):
    return [row["tokens"] for row in report.table("entries").rows]


@pytest.mark.parametrize("entities", [None, frozenset({"beta"}), frozenset({"alpha"})])
def test_each_figure_of_the_retention_record_is_the_sum_of_its_entries(filled, entities):
    with LedgerReader(filled, Viewer(entities)) as reader:
        record = retention(reader)
        found = {
            each: sum(tokens(retention_entries(reader, NO_FILTERS, Page(), {"figure": each})))
            for each in FIGURES
        }
    assert found == {each: record.value(f"{each}_tokens") for each in FIGURES}
    if entities is None:
        assert found == {"stored": 63, "held": 60, "unlimited": 56, "overdue": 6, "late": 2}


def test_a_party_that_is_not_known_can_be_chosen_too(reader):
    assert tokens(exposures(reader, only={"owner": "gamma", "consumer": NO_VALUE})) == [16]
    assert tokens(retention_entries(reader, NO_FILTERS, Page(), {"figure": "held", "owner": NO_VALUE})) == [
        32
    ]


def test_paging_through_exposures_crosses_days_and_loses_none(reader):
    assert [tokens(exposures(reader, page=Page(n, 1))) for n in (1, 2, 3, 4)] == [[5], [16], [2], []]


def test_each_count_of_findings_narrows_to_that_many_entries(reader):
    whole = findings(reader)
    for key, verdict in (("violations", "violation"), ("unknowns", "unknown")):
        assert len(tokens(findings(reader, only={"verdict": verdict}))) == whole.value(key) > 0
    undecided = findings(reader, only={"verdict": "unknown", "code": ANY_PLACE})
    assert len(tokens(undecided)) == transfers(reader).value("undecided") > 0


def test_filtering_by_flow_keeps_its_transfers(reader):
    way = {"source": "de", "target": "ae"}
    assert tokens(transfers(reader, only=way | {"status": "permitted"})) == [8]
    lapsed = transfers(reader, only=way | {"status": "unpermitted"})
    assert tokens(lapsed) == [5, 16, 16]


def test_a_mistyped_filter_is_an_error_and_not_an_empty_result(reader):
    for report, only in ((transfers, {"source": "germany"}), (findings, {"code": "out-of-scope"})):
        with pytest.raises(BadInput, match="choose from"):
            report(reader, only=only)


def test_a_changed_permission_reads_as_one_rule_removed_and_one_added(reader):
    old, new = (parse_policy(POLICY + each, "p")[0] for each in (CLAUSES, CLAUSES.replace("03-10", "12-31")))
    assert [(row["change"], row["rule"]) for row in policy_changes(reader, old, new).rows] == [
        (change, f"Confidential data may go from Germany to UAE (onshore), until {day}, under scc.")
        for change, day in (("removed", "2026-03-10"), ("added", "2026-12-31"))
    ]


def test_an_officer_of_one_entity_reads_no_rule_of_another(filled):
    with LedgerReader(filled, Viewer(frozenset({"alpha"}))) as reader:
        said = " ".join(row["rule"] for row in policy_rules(reader, reader.policies.versions[-1].policy).rows)
    assert "Alpha is in UAE (onshore)." in said
    assert not any(word in said for word in ("Gamma", "Beta", "scc"))
