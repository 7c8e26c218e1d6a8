import csv
import io
import json
import re
from decimal import Decimal

import pytest

from cacheledger.core.events import CacheContract
from tests.support.closing import begin, price, shared_prefix
from tests.support.command import answer, run
from tests.support.events import T0, hit, send, start

# FOCUS 1.2: the columns that every dataset must have, and those of them that may be null.
MANDATORY = """BilledCost BillingAccountId BillingAccountName BillingCurrency BillingPeriodEnd
    BillingPeriodStart ChargeCategory ChargeClass ChargeDescription ChargePeriodEnd ChargePeriodStart
    ContractedCost EffectiveCost InvoiceIssuerName ListCost PricingQuantity PricingUnit ProviderName
    PublisherName ServiceCategory ServiceName"""
OPTIONAL = (
    "ChargeFrequency ConsumedQuantity ConsumedUnit InvoiceId ServiceSubcategory SubAccountId SubAccountName"
)

METRICS = """# HELP sglang:prompt_tokens_total Number of prefill tokens processed.
# TYPE sglang:prompt_tokens_total counter
sglang:prompt_tokens_total{{is_streaming="false",model_name="m"}} {0}.0
sglang:prompt_tokens_total{{is_streaming="true",model_name="m"}} 1e2
sglang:generation_tokens_total{{is_streaming="false",model_name="m"}} {1}.0
sglang:cached_tokens_total{{cache_source="device",model_name="m"}} {2}.0
sglang:num_requests_total{{is_streaming="false",model_name="m"}} {3}.0
sglang:num_running_reqs{{model_name="m"}} 7.0
"""


def test_the_focus_export_keeps_the_specifications_rules(ledger, home):
    begin(ledger, storage="0.37", input="123456.7")
    shared_prefix(ledger)
    run(home, "close", "2026-03", "--zone", "Europe/Berlin", "--sharing", "Pro rata")
    april = T0 + 30 * 86_400_000
    late = [hit("late", None), hit("new", project="=cmd()", at=april), hit("free?", model="x", at=april)]
    send(ledger, late, boot="00000000000000bb")
    price(ledger, storage="0.11")
    closed = answer(home, "close", "2026-04")
    result = run(home, "statement", "--focus")
    assert "100 unpriced tokens" in result.stderr
    rows = list(csv.DictReader(io.StringIO(result.stdout)))
    assert {name for name in rows[0] if not name.startswith("x_")} == {*MANDATORY.split(), *OPTIONAL.split()}
    for row in rows:
        assert all(row[name] for name in MANDATORY.split() if name != "ChargeClass")
        for name, value in row.items():
            if re.search("Period", name):
                assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ", value)
            if name.endswith(("Cost", "Quantity")):
                assert re.fullmatch(r"-?\d+(\.\d+)?", value)
        assert (row["BillingPeriodStart"], row["BillingPeriodEnd"]) == (
            "2026-03-31T22:00:00Z",
            "2026-04-30T22:00:00Z",
        )
        assert row["ChargeClass"] == (
            "Correction" if row["ChargePeriodEnd"] <= row["BillingPeriodStart"] else ""
        )
        assert bool(row["SubAccountId"]) == bool(row["SubAccountName"])
        assert not row["SubAccountName"].startswith("=")
        assert row["PricingUnit"] in ("Tokens", "GB-Hours")
    assert {row["x_LineKind"] for row in rows} == {"usage", "late", "repricing"}
    for total in (each for each in closed["totals"] if each["currency"]):
        invoice = f"2026-04/{total['entity'] or '(no owner)'}/USD"
        assert sum(Decimal(row["BilledCost"]) for row in rows if row["InvoiceId"] == invoice) == Decimal(
            total["total"]
        )


def test_the_bridge_explains_what_it_can_and_shows_the_rest(ledger, home, tmp_path):
    send(
        ledger,
        [
            start(contract=CacheContract("m", page_size=16)),
            hit("r1", prompt=100, cached=64, output_tokens=12, samples=4),
        ],
    )
    run(home, "close", "2026-03", "--zone", "UTC")
    send(ledger, [hit("late", prompt=10, output_tokens=1), hit("cut", prompt=50, status="aborted")])
    (before := tmp_path / "before").write_text(METRICS.format(6, 8, 0, 1))
    (after := tmp_path / "after").write_text(METRICS.format(6 + 510, 8 + 13, 64 + 4 * 96, 1 + 6))
    found = answer(home, "bridge", "--month", "2026-03", "--metrics", after, "--before", before)
    assert found["reconciled"]
    assert {row["step"]: row["prompt_tokens"] for row in found["steps"]} == {
        "ledger": 100,
        "late": 60,
        "samples": 400,
        "aborted": -50,
        "unexplained": 0,
        "engine": 510,
    }
    found = answer(home, "bridge", "--prompt-tokens", 517)
    assert (found["reconciled"], found["unexplained_prompt_tokens"]) == (False, 7)
    assert found["unexplained_requests"] is None
    assert "starts" in json.dumps(found["leads"])
    assert "restarted" in run(home, "bridge", "--metrics", before, "--before", after, status=2).stderr


def test_the_bridge_follows_each_engines_own_way_of_counting(ledger, home, tmp_path):
    hits = [
        hit("r1", prompt=100, output_tokens=12, samples=3),
        hit("r2", prompt=50, cached=32, output_tokens=4, status="aborted"),
    ]
    for engine, software, boot in (("dubai", "sglang 1.0.1", "a" * 16), ("riyadh", "vllm 0.35.0", "b" * 16)):
        contract = CacheContract("m", page_size=16, settings={"engine": software})
        send(ledger, [start(contract=contract), *hits], engine=engine, boot=boot)
    (sglang := tmp_path / "sglang").write_text(METRICS.format(4 * 100 + 50 - 100, 16, 3 * 96 + 32, 5))
    (vllm := tmp_path / "vllm").write_text(
        'vllm:prompt_tokens_total{engine="0"} 350.0\n'
        'vllm:prompt_tokens_by_source_total{engine="0",source="local_compute"} 126.0\n'
        'vllm:prompt_tokens_cached_total{engine="0"} 224.0\n'
        'vllm_generation_tokens_total{engine="0"} 16.0\n'
        'vllm:request_success_total{engine="0",finished_reason="length"} 3.0\n'
        'vllm:request_success_total{engine="0",finished_reason="abort"} 1.0\n'
    )
    found = answer(home, "bridge", "--engine", "riyadh", "--metrics", vllm)
    assert [row["requests"] for row in found["steps"]] == [2, 2, -1, 0, 3] and found["reconciled"]
    assert answer(home, "bridge", "--metrics", vllm, "--metrics", sglang)["reconciled"]
    replicas = answer(home, "report", "engines")["replicas"]
    assert [each["software"] for each in replicas] == ["sglang 1.0.1", "vllm 0.35.0"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("<html>Not found</html>", "no metric of SGLang"),
        ("sglang:prompt_tokens_total{a=", "line 1"),
        ("sglang:prompt_tokens_total NaN", "not a count"),
        (METRICS.format(1, 1, 1, 1) * 2, "comes twice"),
    ],
)
def test_text_that_is_not_one_scrape_is_refused(home, tmp_path, text, words):
    (tmp_path / "metrics").write_text(text)
    assert words in run(home, "bridge", "--metrics", tmp_path / "metrics", status=2).stderr


@pytest.mark.parametrize("bill", ["1.500 USD", "1,500 USD", "-5 USD", "1500", "5 ABC"])
def test_an_ambiguous_or_invalid_gpu_bill_closes_nothing(ledger, home, bill):
    run(home, "close", "2026-03", "--zone", "UTC", f"--gpu-bill={bill}", status=2)
    assert answer(home, "statement", "2026-03")["state"] == "draft"
