"""The worst comes first, in findings, cases and the Overview."""

from io import BytesIO
from zipfile import ZipFile

import pyarrow.parquet as pq
import pytest

from cacheledger.core.times import DAY_MS, HOUR_MS
from ledger.analytics.projections import generations
from ledger.analytics.severity import FindingKind
from ledger.reports.catalogue.runner import run_report
from ledger.reports.compliance.cases import describe_open_cases
from tests.support.archive import archive, retention
from tests.support.clock import FakeClock
from tests.support.controls import ANA
from tests.support.events import POLICY, T0, exposure, hit, labels, send, start, store

PERSONAL = labels(sensitivity="personal")
ABROAD = labels(owner="gamma", sensitivity="internal")


@pytest.mark.parametrize(
    ("kind", "severity"),
    [
        (("cross_entity", "personal"), "critical"),
        (("cross_entity", "internal"), "high"),
        (("cross_entity", "personal", "unknown"), "high"),
        (("out_of_scope", "confidential"), "high"),
        (("residency_stored", "internal"), "medium"),
        (("provider_retention", "secret"), "high"),
        (("contract_drift", None), "medium"),
        (("unlabelled", None, "unknown"), "low"),
        (("count_mismatch", "secret", "unknown"), "low"),
        (("residency_refused", "secret", "violation", "prevented"), "low"),
        (("a_newer_code", "a_newer_level"), "medium"),
    ],
)
def test_severity_follows_from_what_happened_to_which_data(kind, severity):
    assert FindingKind(*kind).severity == severity


@pytest.fixture
def mixed(ledger):
    """One leak of personal data, older and rarer than five stores abroad and three requests with no owner."""
    ledger.apply_policy(POLICY, "policy", "ana")
    stores = [store(f"s{n}", at=T0 + n * HOUR_MS, of=ABROAD) for n in range(8, 13)]
    unowned = [hit(f"u{n}", None, at=T0 + DAY_MS + n) for n in range(3)]
    own = [exposure(f"o{n}") for n in range(4)]
    send(ledger, [start(), exposure(consumer="beta", of=PERSONAL), *own, *stores, *unowned])
    return ledger


def listed(ledger, **arguments):
    rows = run_report(ledger, ANA, "findings", **arguments).table("entries").rows
    return [row["request"] or row["writer"] for row in rows]


@pytest.mark.parametrize("size", [1, 2, 4, 20])
def test_every_page_size_lists_each_finding_once_with_the_worst_first(mixed, size):
    pages = [listed(mixed, page=number, page_size=size) for number in range(1, 9 // size + 2)]
    assert [each for rows in pages for each in rows] == [
        "r2",
        "s12",
        "s11",
        "s10",
        "s9",
        "s8",
        "u2",
        "u1",
        "u0",
    ]


def test_a_severity_narrows_the_figures_the_rows_and_the_days(mixed):
    report = run_report(mixed, ANA, "findings", severity="medium")
    assert (report.value("violations"), report.value("critical"), report.value("unknowns")) == (5, 0, 0)
    assert (
        report.table("entries").total_rows == sum(row["findings"] for row in report.table("days").rows) == 5
    )


@pytest.mark.parametrize(("zone", "by_day"), [("UTC", [5, 4]), ("Asia/Riyadh", [2, 7])])
def test_findings_are_counted_by_the_days_of_the_chosen_zone(mixed, zone, by_day):
    assert [
        row["findings"] for row in run_report(mixed, ANA, "findings", zone=zone).table("days").rows
    ] == by_day


def test_cases_and_the_overview_lead_with_the_leak(mixed):
    cases = run_report(mixed, ANA, "cases")
    first = cases.table("cases").rows[0]
    assert (first["severity"], first["sensitivity"], first["consumer"]) == ("critical", "personal", "beta")
    assert describe_open_cases(cases) == "3 cases need action: 1 critical, 1 medium, 1 low."
    assert run_report(mixed, ANA, "findings-status").value("worst") == (
        "Critical: personal data of Alpha was served to another entity, Beta, on 10 March 2026."
    )


def test_a_chance_overlap_is_not_named_as_the_worst_until_it_raises_a_case(ledger):
    def status():
        return run_report(ledger, ANA, "findings-status")

    ledger.apply_policy(POLICY, "policy", "ana")
    send(ledger, [start(), exposure("q0", "beta", tokens=3, of=PERSONAL)])
    assert (status().value("severity"), status().value("worst")) == (None, None)
    assert "chance overlap" in status().notes[-1]
    send(ledger, [store(of=ABROAD)])
    assert status().value("worst").startswith("Medium: internal data of")
    send(ledger, [exposure("q1", "beta", tokens=9, of=PERSONAL)])  # The two average under the threshold.
    assert status().value("worst").startswith("Critical: personal data of Alpha")


def test_exposures_say_how_many_broke_a_rule(mixed):
    assert run_report(mixed, ANA, "exposures").introduction[0] == (
        "1 of 5 reuses of non-public data broke a rule. "
        "The policy allows the other 4: each was an entity reusing its own data."
    )


def test_findings_that_expired_before_their_sums_had_a_sensitivity_still_count(ledger, monkeypatch):
    ledger.clock = FakeClock(T0)
    ledger.apply_policy(retention(expire=1), "policy", "ana")
    send(ledger, [start(), store(of=ABROAD), exposure(consumer="beta", of=PERSONAL), hit()])
    ledger.clock.set(later := T0 + 5 * DAY_MS)
    assert archive(ledger, trust_clock=True).entries_expired
    stripped, read_member = set(), ZipFile.read

    def as_released_earlier(archived, member):
        content, table = read_member(archived, member), member.partition("/")[0]
        if not table.startswith(("findings_by_", "counted_findings", "open_repeats")):
            return content
        stripped.add(table)
        pq.write_table(pq.read_table(BytesIO(content)).drop_columns(["sensitivity"]), out := BytesIO())
        return out.getvalue()

    monkeypatch.setattr(ZipFile, "read", as_released_earlier)
    monkeypatch.setattr(generations, "SCHEMA_VERSION", generations.SCHEMA_VERSION + 1)
    send(ledger, [store(of=ABROAD, at=later, segment=1)])
    report = run_report(ledger, ANA, "findings", page_size=1)
    assert {"findings_by_day", "open_repeats"} <= stripped
    assert [(row["severity"], row["sensitivity"]) for row in report.table("groups").rows] == [
        ("high", None),
        ("medium", "internal"),
        ("medium", None),
    ]
    assert (report.table("entries").total_rows, listed(ledger, page_size=1)) == (1, ["r1"])
