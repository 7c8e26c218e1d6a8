import pytest

from tests.support.command import answer, run
from tests.support.events import POLICY, hit, send, start
from tests.support.usage import anthropic_body, save_bodies

RATES = "model;currency;input;cache read;output\nm;EUR;2,00;0,20;8\n"


@pytest.fixture
def load(home, tmp_path):
    def load(kind, text, status=0):
        (tmp_path / "sheet.csv").write_text(text)
        return run(home, kind, "load", tmp_path / "sheet.csv", "--author", "finance", status=status)

    return load


def test_a_budget_written_with_the_policys_name_measures_that_entity(home, ledger, load):
    ledger.apply_policy(POLICY.replace('"Alpha"', '"Alpha Trading"'), "policy", "test")
    send(ledger, [start(), hit(project="chat", prompt=3_000_000, cached=2_000_000, output_tokens=500_000)])
    load("rates", RATES)
    loaded = load("budgets", "entity,project,amount,currency\nALPHA TRADING,chat,6,EUR\nbetta,,1,EUR")
    assert "does not name betta" in loaded.stderr
    row = answer(home, "budgets", "status")["budgets"][0]
    assert [row[key] for key in ("entity", "spent", "remaining", "state")] == [
        "alpha",
        "6.40",
        "-0.40",
        "over",
    ]
    assert "Over budget" in run(home, "budgets", "status", "--month", "2026-03").stdout
    assert (
        "2026-03-10,6.40,6.40,-0.40" in run(home, "budgets", "status", "--table", "burn_down", "--csv").stdout
    )
    assert [each["amount"] for each in answer(home, "budgets", "list")["budgets"]] == ["6.00", "1.00"]


def test_a_payer_that_matches_nothing_known_gets_a_warning(home, ledger, load, tmp_path):
    policy = POLICY.replace('"Alpha"', '"Alpha", projects.desk.name = "Help desk"')
    ledger.apply_policy(policy, "policy", "test")
    rows = "alpha,help desk,North\nalpha,dsek,North\nbeta,any,North\ngama,,North"
    assert "name alpha/dsek, gama;" in load("owners", f"entity,project,cost centre\n{rows}").stderr
    rows = "alpha,dsek,,1,EUR\n,,NORTH,1,EUR\n,,Nroth,1,EUR"
    warned = load("budgets", f"entity,project,cost centre,amount,currency\n{rows}").stderr
    assert "name alpha/dsek;" in warned
    assert "cost centre Nroth;" in warned
    usage = save_bodies(
        tmp_path,
        anthropic_body(entity="Alpha", project="Desk"),
        anthropic_body(entity="gama"),
        anthropic_body(),
    )
    assert "name them: 'gama'." in run(home, "import", "usage", usage, "--format", "anthropic").stdout


@pytest.mark.parametrize(
    ("kind", "sheet"),
    [
        (
            "rates",
            "model,tier,from,zone,currency,input\n@cf/m,batch,2026-07-01,Asia/Dubai,USD,0.075\nm,,,,EUR,2",
        ),
        (
            "owners",
            "entity,project,from,zone,cost centre\nalpha,chat,2026-07-01,Asia/Dubai,0400\nbeta,,,,-N",
        ),
        (
            "budgets",
            "entity,model,amount,unit,period,zone,thresholds,from,until,kill switch\n"
            "alpha,@cf/m,5000.5,EUR,week,Asia/Dubai,50 90,2026-01,2026-06,yes\n,,2000000,tokens,,,,,,",
        ),
    ],
)
def test_what_a_listing_prints_loads_back_unchanged(home, ledger, load, kind, sheet):
    load(kind, sheet)
    before = ledger.sizes()
    load(kind, run(home, kind, "list", "--csv").stdout)
    assert ledger.sizes() == before and len(answer(home, kind, "list")[kind]) == 2


def test_a_name_in_place_of_an_entity_makes_no_budget_for_all_traffic(load):
    assert "'name' is not a column" in load("budgets", "name,amount,currency\nalpha,1,EUR", status=2).stderr


def test_a_sheet_with_one_bad_row_loads_nothing(home, load):
    assert "row 3: input" in load("rates", RATES + "n;EUR;soon;;\n", status=2).stderr
    assert answer(home, "rates", "list")["rates"] == []


def test_loading_a_sheet_again_records_nothing(home, ledger, load):
    load("rates", RATES)
    before = ledger.sizes()
    assert "New or changed: 0" in load("rates", RATES).stdout
    assert ledger.sizes() == before
    assert [rate["cache_read"] for rate in answer(home, "rates", "list")["rates"]] == ["0.20"]
