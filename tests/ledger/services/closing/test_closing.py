import csv
import random
import shutil
from collections import Counter
from decimal import Decimal
from fractions import Fraction

import pytest

from cacheledger.core.currencies import round_money
from cacheledger.core.errors import BadInput
from cacheledger.core.events import CacheContract, EngineStop
from cacheledger.core.keys import pseudonym
from cacheledger.core.money.apportionment import apportion
from cacheledger.core.money.owners import CostCentreAssignment, OwnersLoaded
from cacheledger.core.times import DAY_MS, Period, parse_instant, parse_time_zone
from ledger.access import EVERYONE, Viewer, administrator
from ledger.analytics.costing.cost import compute_cost, compute_spend, total_cost
from ledger.analytics.reader import Filters, LedgerReader
from ledger.reports.finance.cost_ledger import cost_ledger
from ledger.reports.finance.statements import find_statement, statement_report
from ledger.reports.summary import traffic_totals
from ledger.services.closing import draft
from ledger.services.closing.close import close_month, closed_months
from ledger.services.closing.draft import draft_close
from ledger.services.closing.model import GpuBill
from ledger.services.closing.options import CloseOptions
from ledger.services.privacy.lookups import look_up
from tests.support.closing import HOUR, PUBLIC, begin, price, read, shared_prefix, write
from tests.support.command import answer, run
from tests.support.events import POLICY, T0, eviction, hit, send, start, store
from tests.support.usage import anthropic_body, import_file, save_bodies

APRIL = parse_instant("2026-04-10")


def close(ledger, month, sharing=None, bill=None, zone="UTC", **more):
    return close_month(
        ledger,
        administrator("ann"),
        month,
        CloseOptions(zone, sharing, bill and GpuBill(Decimal(bill), "USD")),
        **more,
    )


def summed(closed):
    return [(line.month, line.kind, line.item.entity, line.amount) for line in closed.lines]


def by_payer(closed):
    totals = Counter()
    for line in closed.lines:
        totals["central" if line.item.central else line.item.entity] += line.amount
    return dict(totals)


def test_a_month_closed_at_100_stays_100_and_a_late_10_is_corrected_once(each_ledger):
    begin(each_ledger)
    send(each_ledger, [hit("r1", prompt=100)])
    march = close(each_ledger, "2026-03")
    send(each_ledger, [hit("r2", prompt=10)])
    assert summed(march) == [("2026-03", "usage", "alpha", 100)]
    assert summed(close(each_ledger, "2026-04")) == [("2026-03", "late", "alpha", 10)]
    assert summed(close(each_ledger, "2026-05")) == []
    assert closed_months(each_ledger)[0] == march


def test_a_decode_nodes_output_is_billed_once_and_is_not_another_request(ledger):
    def decoded(request, tokens):
        return hit(request, prompt=0, cached=0, output_tokens=tokens, decode_only=True)

    begin(ledger, output=2 * 10**6)
    send(ledger, [hit("r1", prompt=100, output_tokens=1), hit("r2", prompt=10, output_tokens=1)])
    send(ledger, [start(), decoded("d1", 49)], boot="d" * 16)
    assert [line.amount for line in close(ledger, "2026-03").lines] == [110, 2 * 51]
    send(ledger, [decoded("d2", 9)], boot="d" * 16)
    assert summed(close(ledger, "2026-04")) == [("2026-03", "late", "alpha", 2 * 9)]

    with LedgerReader(ledger, EVERYONE) as reader:
        totals = {each.key: each.value for each in traffic_totals(reader).figures}
        assert (totals["requests"], totals["prompt_tokens"], totals["output_tokens"]) == (2, 110, 60)
        for levels in ((), ("segment_type",), ("route",)):
            spends = compute_spend(reader, Filters(), levels)
            assert sum(each.requests for each in spends) == 2
            assert Decimal(total_cost(spends).summary_fields()["cost"]) == 230
        assert sum(Decimal(row["cost"]) for row in cost_ledger(reader).tables[0].rows) == 230


def test_late_events_are_told_apart_from_repricing(ledger):
    begin(ledger)
    send(ledger, [hit("r1", prompt=100), hit("r2", "beta", prompt=5, model="new")])
    assert close(ledger, "2026-03").lines[1].amount is None
    send(ledger, [hit("r3", prompt=10)])
    price(ledger, input=500_000)
    price(ledger, "new")
    assert [line[1:] for line in summed(close(ledger, "2026-04"))] == [
        ("late", "alpha", 10),
        ("repricing", "alpha", -55),
        ("repricing", "beta", None),
        ("repricing", "beta", 5),
    ]


def test_late_tokens_that_the_same_statement_prices_are_not_called_unpriced(ledger, home):
    begin(ledger)
    send(ledger, [hit("r1")])
    close(ledger, "2026-03")
    send(ledger, [hit("r2", prompt=5, model="new"), hit("r3", "beta", 7, model="unknown")])
    price(ledger, "new")
    totals = answer(home, "statement", "2026-04")["totals"]
    assert [(row["entity"], row["total"], row["unpriced_tokens"]) for row in totals] == [
        ("alpha", "5.00", 0),
        ("beta", None, 7),
    ]


def test_a_statement_does_not_pass_list_prices_off_as_the_providers_invoice(home, tmp_path):
    import_file(home, save_bodies(tmp_path, anthropic_body()))
    assert "own invoice may differ" in run(home, "statement", "2025-06").stdout


def test_hosted_usage_closes_with_its_fees_and_a_late_import_is_corrected(ledger, home, tmp_path):
    searches = {"server_tool_use": {"web_search_requests": 300}}
    import_file(home, save_bodies(tmp_path, anthropic_body(10**6, 0, searches, id="a", entity="alpha")))
    june = answer(home, "close", "2025-06", "--zone", "UTC")
    assert [(row["provider"], row["meter"], row["tokens"], row["amount"]) for row in june["lines"]] == [
        ("anthropic", "input", 10**6, "3.00"),
        ("anthropic", "other", None, "3.00"),
    ]
    exported = csv.DictReader(run(home, "statement", "2025-06", "--focus").stdout.splitlines())
    assert [(row["ConsumedQuantity"], row["ConsumedUnit"]) for row in exported] == [
        ("1000000.000000", "Tokens"),
        ("1.000000", "Units"),
    ]
    import_file(home, save_bodies(tmp_path, anthropic_body(0, 10**6, id="b", entity="alpha")))
    assert summed(close(ledger, "2025-07")) == [("2025-06", "late", "alpha", 15)]


def move(ledger, centre, effective=0):
    owner = CostCentreAssignment(entity="alpha", cost_centre=centre, effective=effective)
    ledger.record(OwnersLoaded((owner,), "test"), "test")


def test_a_backdated_cost_centre_moves_a_closed_months_cost_and_not_its_total(ledger):
    begin(ledger)
    move(ledger, "sales")
    send(ledger, [hit("r1", prompt=100), hit("r2", prompt=7, at=T0 + DAY_MS)])
    march = close(ledger, "2026-03")
    move(ledger, "legal", T0 + HOUR)
    lines = *march.lines, *close(ledger, "2026-04").lines
    assert [(line.kind, line.item.cost_centre, line.amount) for line in lines] == [
        ("usage", "sales", 107),
        ("repricing", "legal", 7),
        ("repricing", "sales", -7),
    ]


def test_an_erasure_changes_no_closed_month_and_no_later_one(ledger, home):
    begin(ledger)
    home.keys("control")
    anna = pseudonym(home.key("pseudonym"), "person", "alpha", "anna@x")
    send(ledger, [hit("r1", prompt=100, person=anna), hit("r2", prompt=20, person=anna, at=APRIL)])
    march = close(ledger, "2026-03")
    assert look_up(ledger, administrator("ann"), "person", "alpha", "anna@x", purpose="extract").handles
    run(home, "erase", "--entity", "alpha", "--person", "anna@x", "--reason", "asked", "--wait", 0)
    assert not look_up(ledger, administrator("ann"), "person", "alpha", "anna@x", purpose="extract").handles
    send(ledger, [hit("r3", prompt=1)])
    assert summed(close(ledger, "2026-04")) == [
        ("2026-04", "usage", "alpha", 20),
        ("2026-03", "late", "alpha", 1),
    ]
    assert closed_months(ledger)[0] == march


def test_a_title_gives_the_month_in_its_own_zone(ledger, home):
    begin(ledger)
    send(ledger, [hit()])
    asked = ("2026-03", "--zone", "Asia/Dubai")
    for command in (("close",), ("statement",), ("report", "spend", "--month")):
        title = run(home, *command, *asked).stdout.splitlines()[0]
        assert title.endswith("from 2026-03-01 00:00:00 Asia/Dubai up to 2026-04-01 00:00:00 Asia/Dubai")


def test_a_closed_month_that_nothing_new_touches_is_not_shared_out_again(ledger, monkeypatch):
    begin(ledger, storage=1)
    send(ledger, [*write("w", "alpha", 100), hit("r1", at=APRIL)])
    close(ledger, "2026-03")
    send(ledger, write("later", "alpha", 5, APRIL + HOUR))
    price(ledger, storage=1)
    price(ledger, effective=APRIL, input=3)
    shared_out, allocate = [], draft.allocate_shared_prefixes
    monkeypatch.setattr(
        draft,
        "allocate_shared_prefixes",
        lambda *given, **more: shared_out.append(given[1].start) or allocate(*given, **more),
    )
    close(ledger, "2026-04")
    assert shared_out == [Period.month("2026-04").start]


@pytest.mark.parametrize(
    ("before", "after", "boot"),
    [
        ([], [hit("r1", at=APRIL)], {}),
        ([], [start(at=APRIL, contract=CacheContract("m", kv_bytes_per_token=1))], {"boot": "f" * 16}),
        ([hit("r1", at=APRIL)], [eviction("lost", 9, APRIL, PUBLIC, written_at=T0)], {}),
        ([hit("r0", prompt=9), hit("r1", at=APRIL)], [store("r0", 9, APRIL, PUBLIC)], {}),
        ([EngineStop(APRIL)], read("r1", "beta", "w", 100)[:1], {"boot": "f" * 16}),
    ],
    ids=["a silent engine is heard", "or restarts", "a lost store's eviction", "a slow write", "a late hit"],
)
def test_a_later_event_that_affects_a_closed_month_is_corrected(ledger, monkeypatch, before, after, boot):
    begin(ledger, storage=1, cache_write=2 * 10**6, cache_read=10**5)
    send(ledger, [*write("w", "alpha", 100), *before])
    closes = [close(ledger, "2026-03")]
    send(ledger, after, **boot)
    with LedgerReader(ledger, EVERYONE) as reader:
        lines = draft_close(reader, closes, "2026-04", CloseOptions()).lines
        monkeypatch.setattr(draft, "changed_since", lambda *_: 0)
        assert lines == draft_close(reader, closes, "2026-04", CloseOptions()).lines
    assert any(line.kind == "late" for line in lines)


def test_a_statements_files_never_change(ledger, home, tmp_path):
    def files():
        asked = ("statement", "2026-03", "--entity", "alpha")
        texts = [run(home, *asked, each).stdout for each in ("--csv", "--json", "--focus")]
        run(home, *asked, "--pdf", tmp_path / "statement.pdf")
        return texts, (tmp_path / "statement.pdf").read_bytes()

    begin(ledger)
    send(ledger, [hit("r1", person="p" * 32)])
    run(home, "close", "2026-03", "--zone", "Asia/Dubai")
    before = files()
    send(ledger, [hit("r2")])
    price(ledger, input=1)
    ledger.apply_policy(POLICY.replace('"Alpha"', '"Renamed"'), "policy", "test")
    run(home, "close", "2026-04")
    shutil.rmtree(home.projections)
    run(home, "rebuild")
    assert files() == before
    assert "incomplete when it closed" in before[0][1]
    assert "closed the month 2026-03" in run(home, "report", "audit", "--log", "admin").stdout


def test_months_close_once_in_order_and_not_before_they_end(ledger, monkeypatch):
    begin(ledger)
    send(ledger, [hit()])
    for month, zone, words in [("2026-03", None, "name it"), ("2026-04", "UTC", "begins in 2026-03")]:
        with pytest.raises(BadInput, match=words):
            close(ledger, month, zone=zone)
    close(ledger, "2026-03")
    for month, zone, words in [
        ("2026-03", "UTC", "already closed"),
        ("2026-05", "UTC", "next is 2026-04"),
        ("2026-02", "UTC", "next is 2026-04"),
        ("2999-01", "UTC", "has not ended"),
        ("2026-04", "Asia/Dubai", "twice or never"),
    ]:
        with pytest.raises(BadInput, match=words):
            close(ledger, month, zone=zone)
    monkeypatch.setattr("ledger.services.closing.close.closed_months", lambda _: [])
    with pytest.raises(BadInput, match="someone else"):
        close(ledger, "2026-03")
    assert len(closed_months(ledger)) == 1


@pytest.mark.parametrize(("first", "corrected"), [(False, [("2026-01", "late", "alpha", 3)]), (True, [])])
def test_traffic_before_the_first_close_is_corrected_unless_it_was_excluded(ledger, first, corrected):
    begin(ledger)
    send(ledger, [hit()])
    close(ledger, "2026-03", first=first)
    send(ledger, [hit("old", prompt=3, at=T0 - 60 * DAY_MS)])
    assert summed(close(ledger, "2026-04")) == corrected


def test_the_zones_midnight_ends_the_month(ledger):
    begin(ledger)
    midnight = parse_instant("2026-03-31T20:00:00Z")
    send(ledger, [hit("r1", prompt=1, at=midnight - 1), hit("r2", prompt=20, at=midnight)])
    assert by_payer(close(ledger, "2026-03", zone="Asia/Dubai")) == {"alpha": 1}
    assert by_payer(close(ledger, "2026-04", zone=None)) == {"alpha": 20}


@pytest.mark.parametrize(
    ("sharing", "owed"),
    [
        ("writer", {"alpha": 314, "beta": 0, "gamma": 0}),
        ("pro_rata", {"alpha": 89, "beta": 150, "gamma": 75}),
        ("central", {"alpha": 14, "beta": 0, "gamma": 0, "central": 300}),
    ],
)
def test_who_pays_for_a_shared_prefix_is_a_choice(ledger, sharing, owed):
    """Its write costs 100 and its storage 200. What only Alpha read costs 14, and stays with Alpha."""
    begin(ledger, storage=1)
    shared_prefix(ledger)
    assert by_payer(close(ledger, "2026-03", sharing)) == owed
    assert close(ledger, "2026-04", "writer").lines == ()


def test_shares_add_up_to_the_last_minor_unit():
    assert apportion(Decimal(100), [Fraction(100, 3)] * 3, "USD") == [
        *map(Decimal, ("33.34", "33.33", "33.33"))
    ]
    assert apportion(Decimal(0), [Decimal("-1.4"), Decimal("0.7"), Decimal("0.7")], "JPY") == [-2, 1, 1]
    with pytest.raises(ValueError, match="not the sum"):
        apportion(Decimal(5), [Decimal(1)], "USD")


@pytest.mark.parametrize(
    ("bill", "model", "parts"),
    [
        ("1000.00", "m", ("60.00", "900.00", "40.00")),
        ("10.01", "m", ("6.01", "0.00", "4.00")),
        ("1000.00", "unpriced", ("60.00", "0.00", "940.00")),
    ],
)
def test_allocated_idle_and_unallocated_equal_the_gpu_bill(ledger, home, bill, model, parts):
    begin(ledger)
    send(ledger, [hit("r1", prompt=60), hit("r2", None, prompt=40, model=model)])
    found = answer(home, "close", "2026-03", "--zone", "UTC", "--gpu-bill", f"{bill} usd")
    assert (found["allocated"], found["idle"], found["unallocated"]) == parts
    assert sum(Decimal(row["amount"]) for row in found["gpu_bill_parts"]) == Decimal(bill)
    assert ("scaled down" in run(home, "statement", "--entity", "alpha").stdout) == (Decimal(bill) < 100)


@pytest.mark.parametrize("closed", [False, True])
def test_a_limited_viewer_sees_its_own_lines_and_not_the_bill(ledger, closed):
    begin(ledger)
    shared_prefix(ledger)
    choices = CloseOptions("UTC", "pro_rata", GpuBill(Decimal(1000), "USD"))
    if closed:
        close_month(ledger, administrator("ann"), "2026-03", choices)
    with LedgerReader(ledger, Viewer(frozenset({"beta"}))) as reader:
        report = statement_report(find_statement(reader, "2026-03", (), choices))
        assert not find_statement(reader, "2026-03", ("alpha",), choices).record.lines
    assert report.value("total_USD") == 50
    assert {row.get("entity", "beta") for table in report.tables for row in table.rows} == {"beta"}
    assert [row["total"] for row in report.table("cost_centres").rows] == [report.value("total_USD")]
    assert "gpu_bill" not in {figure.key for figure in report.figures}


@pytest.mark.parametrize("seed", range(2))
def test_statements_always_sum_to_the_ledger(ledger, seed):
    chance, zone = random.Random(seed), parse_time_zone("Europe/Berlin")
    months, writers = ["2026-03", "2026-04", "2026-05", "2026-06"], []
    begin(ledger, input="3.7", cache_read="0.31", storage="0.0000007")
    for turn, month in enumerate(months):
        events = []
        for number in range(40):
            entity, name = chance.choice(["alpha", "beta", "gamma", None]), f"r{turn}-{number}"
            more = {"at": T0 + chance.randrange((20 + 30 * turn) * DAY_MS), "project": chance.choice("ab")}
            if writers and chance.random() < 0.6:
                writer, tokens, model = chance.choice(writers)
                events += read(name, entity, writer, chance.randint(1, tokens), model=model, **more)
            else:
                writers.append((name, chance.randint(1, 90_000), chance.choice(["m", "n", "unpriced"])))
                events += write(name, entity, writers[-1][1], model=writers[-1][2], **more)
        send(ledger, events)
        since = T0 + chance.randrange(-20, 30) * DAY_MS
        price(ledger, "n", chance.choice(["JPY", "KWD", "USD"]), since, input=f"{chance.random() * 99:.5f}")
        closed = close(ledger, month, chance.choice(["writer", "pro_rata", "central"]), "3.33", zone.key)
        assert sum(each.amount for each in closed.portions) == Decimal("3.33")
        lines = [line for each in closed_months(ledger) for line in each.lines]
        assert all(abs(line.amount - line.exact) <= 1 for line in lines if line.amount is not None)
        with LedgerReader(ledger, EVERYONE) as reader:
            for name in months[: turn + 1]:
                stated, whole = Counter(), compute_cost(reader, Period.month(name, zone))
                for line in lines:
                    if line.month == name and (line.amount is not None or line.item.meter != "storage"):
                        stated[line.item.currency] += line.quantity if line.amount is None else line.amount
                owed = {code: round_money(amount, code) for code, amount in whole.amounts.items()}
                assert stated == Counter({**owed, None: whole.unpriced_tokens})
    assert {line.kind for line in lines} >= {"usage", "late"}
    assert close(ledger, "2026-07", zone=None).lines == tuple(
        line for line in closed_months(ledger)[-1].lines if line.kind == "usage"
    )
