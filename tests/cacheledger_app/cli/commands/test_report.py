import csv
import io
from decimal import Decimal

import pytest

from cacheledger.core.events import EngineStop, PrivateFields
from cacheledger.core.money.rates import Rate, RatesLoaded
from cacheledger.core.times import parse_instant
from tests.support.command import answer, run
from tests.support.events import POLICY, eviction, exposure, hit, send, start, store

LATE_IN_MARCH = parse_instant("2026-03-31T22:00:00Z")
REPORTS = ["summary", "exposures", "findings", "resident", "engines", "coverage", "audit"]


@pytest.fixture
def home_with_a_leak(ledger):
    ledger.apply_policy(POLICY, "policy.toml", "test")
    events = [
        start(),
        store(),
        hit(private=PrivateFields("first")),
        exposure(consumer="beta"),
        hit("r2", "beta", cached=64, private=PrivateFields("second")),
        eviction(),
        hit("r3", model="other", at=LATE_IN_MARCH),
        EngineStop(LATE_IN_MARCH),
    ]
    send(ledger, events)
    return ledger.home


def price(ledger, model):
    rate = Rate(model=model, effective=0, currency="AED", input=Decimal(10_000), cache_read=Decimal(1000))
    ledger.record(RatesLoaded((rate,), source="rates.csv"), "test")


def line(output, label):
    return next(" ".join(each.split()) for each in output.splitlines() if each.strip().startswith(label))


@pytest.mark.parametrize("report", REPORTS)
def test_every_report_states_its_coverage_as_text_json_and_csv(home_with_a_leak, report):
    assert "Coverage complete" in run(home_with_a_leak, "report", report).stdout
    assert answer(home_with_a_leak, "report", report)["coverage"]["complete"] is True
    sheet = run(home_with_a_leak, "report", report, "--csv")
    assert "Coverage complete" in sheet.stderr
    assert len({len(row) for row in csv.reader(io.StringIO(sheet.stdout))}) == 1


def test_the_summary_of_a_new_home_has_every_promised_key(home):
    summary = answer(home, "report", "summary")
    counts = ("requests", "prompt_tokens", "cached_tokens", "out_of_scope_tokens", "unpriced_tokens")
    assert [summary[key] for key in counts] == [0] * 5
    assert (summary["cost"], summary["currency"], summary["coverage"]["complete"]) == ("0.00", "USD", False)


def test_unpriced_tokens_have_a_decimal_cost_in_json_and_never_read_as_free(ledger, home_with_a_leak):
    price(ledger, "unused")
    summary = answer(home_with_a_leak, "report", "summary")
    assert (summary["cost"], summary["currency"], summary["unpriced_tokens"]) == ("0.00", "AED", 300)
    assert line(run(home_with_a_leak, "report", "summary").stdout, "Cost") == "Cost unknown"


def test_a_cost_that_leaves_tokens_out_says_so(ledger, home_with_a_leak):
    price(ledger, "m")
    summary = answer(home_with_a_leak, "report", "summary")
    assert (summary["cost"], summary["unpriced_tokens"]) == ("1.424", 100)
    shown = run(home_with_a_leak, "report", "summary").stdout
    assert line(shown, "Cost") == "Cost of priced tokens 1.424 AED"


@pytest.mark.parametrize(
    ("options", "requests", "out_of_scope"),
    [
        ("", 3, 64),
        ("--month 2026-03 --zone Asia/Dubai", 2, 64),
        ("--month 2026-04 --zone Asia/Dubai", 1, 0),
        ("--from 2026-03-11 --to 2026-03-31", 1, 0),
        ("--entity beta", 1, 64),
        ("--entity gamma", 0, 0),
    ],
)
def test_a_period_and_an_entity_cut_the_summary(home_with_a_leak, options, requests, out_of_scope):
    summary = answer(home_with_a_leak, "report", "summary", *options.split())
    assert (summary["requests"], summary["out_of_scope_tokens"]) == (requests, out_of_scope)


def test_lineage_shows_the_writer_to_the_consumer_and_the_consumer_to_the_writer(home_with_a_leak):
    second = run(home_with_a_leak, "lineage", "second").stdout
    assert "64 reused from device, computed by alpha in r1" in second
    assert "cross_entity (violation)" in second
    first = run(home_with_a_leak, "lineage", "first").stdout
    assert "64 reused later by beta in r2 at 2026-03-10 12:00:00 UTC (violation)" in first
    assert "100 evicted from device" in first
    assert [row["writer"] for row in answer(home_with_a_leak, "lineage", "r2")["sources"]] == ["r1"]


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("report summary --month March", "write it as 2026-07"),
        ("report summary --month 0001-01 --zone Asia/Dubai", "1970 to 9998"),
        ("report summary --from 01/02/2026", "is not a date"),
        ("report summary --from 2026-03-02 --to 2026-03-01", "the period is empty"),
        ("report summary --zone Dubai", "is not a time zone"),
        ("report summary --json --csv", "not both"),
        ("report findings --entity alhpa", "write its id, 'alpha'"),
        ("report findings --entity zz", "it knows: alpha, beta, gamma"),
        ("report findings --page 0", "pages count from 1"),
        ("report findings --table rows", "it has: groups, entries"),
        ("report audit --entry 99", "has no entry 99"),
        ("lineage third", "no finished request has the id"),
    ],
)
def test_a_bad_argument_exits_two_with_one_line(home_with_a_leak, command, cause):
    refused = run(home_with_a_leak, *command.split(), status=2)
    assert cause in refused.stderr
    assert (refused.stdout, refused.stderr.count("\n")) == ("", 1)
