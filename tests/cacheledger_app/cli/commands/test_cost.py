import csv
from decimal import ROUND_HALF_UP, Decimal

import pytest
from openpyxl import Workbook

from tests.support.command import answer, run
from tests.support.events import POLICY, hit, send, start


def test_a_map_as_finance_saves_it_loads_like_a_clean_one(ledger, home, tmp_path):
    ledger.apply_policy(POLICY, "policy", "test")
    send(ledger, [start(), hit(project="chat"), hit("r2", "beta")])
    messy, clean = tmp_path / "map.csv", tmp_path / "map.xlsx"
    messy.write_text(
        "Owners 2026\n\nLegal Entity;PROJECT;Cost Center;Valid from\nALPHA;chat;4711;31.01.2026\n",
        "utf-8-sig",
    )
    book = Workbook()
    for row in (["entity", "project", "cost_centre", "from"], ["alpha", "chat", 4711, "2026-01-31"]):
        book.active.append(row)
    book.save(clean)
    assert "changed: 1" in run(home, "owners", "load", messy).stdout
    assert "changed: 0" in run(home, "owners", "load", clean).stdout
    spent = answer(home, "report", "spend", "--by", "Cost center")["spend"]
    assert [(row["cost_centre"], row["name"]) for row in spent] == [
        ("4711", "4711"),
        (None, "No cost centre"),
    ]


def test_a_map_that_contradicts_itself_loads_nothing(home, tmp_path):
    (tmp_path / "map.csv").write_text("entity,cost centre\nalpha,1\nbeta,2\nalpha,3\n")
    assert "row 4" in run(home, "owners", "load", tmp_path / "map.csv", status=2).stderr
    assert answer(home, "owners", "list")["owners"] == []


def test_spend_its_export_and_the_summary_agree_to_the_minor_unit(demo_ledger):
    home = demo_ledger.home
    exact = Decimal(answer(home, "report", "summary")["cost"])
    spent = answer(home, "report", "spend", "--by", "cost_centre,segment_type")
    assert Decimal(spent["cost"]) == exact.quantize(Decimal("0.01"), ROUND_HALF_UP)
    exported = run(home, "report", "spend", "--by", "cost_centre,segment_type", "--csv").stdout
    rows = list(csv.DictReader(exported.splitlines()))
    assert [row["cost"] or None for row in rows] == [row["cost"] for row in spent["spend"]]
    assert abs(sum(Decimal(row["exact_cost"] or 0) for row in rows) - exact) < Decimal("1e-15")


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("memory --context-tokens 128,000 --concurrency 10", {"total_bytes": 419_430_400_000}),
        ("memory --context-tokens 1000 --layers 61 --latent-width 576", {"total_bytes": 70_272_000}),
        ("memory --window-layers 40 --window-tokens 1000", {"total_bytes": 4096 * 40 * 129_000}),
        ("reload", {"faster": "reload", "reload_ms": 4194, "break_even_bytes_per_s": 3_276_800_000}),
        ("reload --bandwidth 3", {"faster": "recompute", "recompute_ms": 12_800}),
        ("retrieval --retrieved-tokens 128000", {"break_even_questions": 1.278, "cached_cost": "0.7872"}),
        ("retrieval --retrieved-tokens 1000", {"cheaper": "retrieval", "break_even_questions": None}),
    ],
)
def test_the_calculators(home, line, expected):
    assert expected.items() <= answer(home, "calculate", *line.split()).items()


@pytest.mark.parametrize(
    "line",
    ["reload --bandwidth 0", "reload --bandwidth 1,5", "memory --layers -1", "memory --window-layers 81"],
)
def test_a_calculator_refuses_what_makes_no_sense(home, line):
    assert run(home, "calculate", *line.split(), status=2).stderr.startswith("cacheledger: ")
