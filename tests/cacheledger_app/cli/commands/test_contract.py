import pytest

from cacheledger.core.errors import BadInput
from cacheledger.core.events import CacheContract
from cacheledger.core.policy.parser import parse_policy
from tests.support.command import answer, run
from tests.support.events import POLICY, T0, hit, send, start

DECLARED = """
[contracts.chat]
KV_dtype = "BFloat16"
tiers = ["Host", "device"]
capacity_tokens = { min = 900 }
max_queued_requests = { max = 64 }
mem_fraction_static = 0.80
disable_radix_cache = false
"""
SETTINGS = {
    "kv_dtype": "bfloat16",
    "max_queued_requests": "64",
    "mem_fraction_static": "0.8",
    "disable_radix_cache": "false",
}


def boot(ledger, number, *hits, release="r1", route="chat", replica=0, capacity=1000, **changed):
    settings = {name: value for name, value in (SETTINGS | changed).items() if value}
    contract = CacheContract("m", capacity_tokens=capacity, tiers=("device", "host"), settings=settings)
    started = start(T0 + number, contract=contract, route=route, release=release)
    send(ledger, [started, *hits], boot=f"{number:016x}", replica=replica)


def found(ledger):
    entries = answer(ledger.home, "report", "findings")["entries"]
    return {(each["code"], each["certainty"], *each["fields"]) for each in entries}


def fields(ledger, *arguments):
    return {row["field"]: row for row in answer(ledger.home, "contract", "show", *arguments)["fields"]}


@pytest.fixture
def declared(ledger):
    ledger.apply_policy(POLICY + DECLARED, "policy.toml", "test")
    return ledger


def test_a_kept_contract_and_an_undeclared_route_raise_no_finding(declared):
    boot(declared, 1)
    boot(declared, 2, route=None, replica=1, kv_dtype="fp8")
    assert found(declared) == set()
    replicas = answer(declared.home, "contract", "show")["replicas"]
    assert [(row["route"], row["state"]) for row in replicas] == [("chat", "kept"), ("dubai", "not_declared")]


def test_drift_is_a_violation_that_names_its_fields_and_an_unreported_field_is_unknown(declared):
    boot(declared, 1, capacity=899, kv_dtype="fp8", max_queued_requests="none", mem_fraction_static=None)
    assert found(declared) == {
        ("contract_drift", "violation", "capacity_tokens", "kv_dtype", "max_queued_requests"),
        ("contract_drift", "unknown", "mem_fraction_static"),
    }
    assert "capacity tokens, kv dtype" in run(declared.home, "report", "findings").stdout
    assert fields(declared)["mem_fraction_static"]["state"] == "not_reported"


def test_a_contract_declared_later_shows_drift_and_changes_no_entry(ledger):
    boot(ledger, 1, kv_dtype="fp8")
    ledger.apply_policy(POLICY + DECLARED, "policy.toml", "test")
    assert fields(ledger, "chat")["kv_dtype"]["state"] == "drifted"
    assert found(ledger) == set()


def test_replicas_that_disagree_are_each_named_until_they_restart_alike(declared):
    boot(declared, 1)
    boot(declared, 2, replica=1, kv_dtype="fp8")
    assert fields(declared)["kv_dtype"]["recorded"] == "bfloat16 (dubai/0); fp8 (dubai/1)"
    boot(declared, 3, replica=1)
    assert fields(declared)["kv_dtype"]["recorded"] == "bfloat16"


def test_encryption_is_the_operators_word_or_unknown(ledger):
    ledger.apply_policy(POLICY[:-3] + ", encrypted = { host = true } }", "policy.toml", "test")
    boot(ledger, 1)
    shown = {name: row["recorded"] for name, row in fields(ledger).items() if name.endswith("_encrypted")}
    assert shown == {"device_encrypted": "not known", "host_encrypted": "yes (declared)"}


def test_a_tier_that_must_be_encrypted_is_closed_until_declared_so():
    rule = '\n[sensitivities.personal]\nencrypted_tiers = ["host", "storage"]'
    policy, _ = parse_policy(POLICY[:-3] + ", encrypted = { host = true } }" + rule)
    assert policy.tiers_for("dubai", "personal") == ("device", "host")
    assert policy.tiers_for("unlisted", "personal") == ("device",)
    assert policy.tiers_for("dubai", "internal") == ("device", "host", "storage")


def test_releases_are_compared_on_their_common_routes_with_warm_and_cold_evidence(declared):
    cold = [hit(f"c{ms}", cached=49, first_token_us=ms * 1000) for ms in (100, 200, 900)]
    left_out = [hit("u", cached=None, first_token_us=1), hit("a", status="aborted", first_token_us=1)]
    boot(declared, 1, *cold, *left_out, hit("w", cached=50, first_token_us=20_000))
    boot(declared, 2, route="other", replica=1, kv_dtype="float32")
    boot(declared, 3, hit("n", cached=99, at=T0 + 3, first_token_us=30_000), release="r2", kv_dtype="fp8")
    told = answer(declared.home, "contract", "compare", "r1", "r2")
    assert [(row["route"], row["field"], row["before"], row["after"]) for row in told["changes"]] == [
        ("chat", "kv_dtype", "bfloat16", "fp8")
    ]
    keys = ("release", "cold_requests", "cold_first_token_ms", "warm_requests", "warm_first_token_ms")
    assert [[row[key] for key in keys] for row in told["evidence"]] == [
        ["r1", 3, 200, 1, 20],
        ["r2", 0, None, 1, 30],
    ]


def test_releases_with_no_common_route_are_still_compared(declared):
    boot(declared, 1)
    boot(declared, 2, release="r2", route="canary", replica=1, capacity=5)
    [change] = answer(declared.home, "contract", "compare", "r1", "r2")["changes"]
    assert (change["field"], change["before"], change["after"]) == ("capacity_tokens", "1000", "5")


def test_an_unknown_route_or_release_is_refused_with_the_known_ones(declared):
    assert answer(declared.home, "contract", "show")["replicas"] == []
    boot(declared, 1)
    assert "it knows: chat" in run(declared.home, "contract", "show", "caht", status=2).output
    assert "it knows: r1" in run(declared.home, "contract", "compare", "r1", "r9", status=2).output


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('kv_dtpye = "fp8"', "did you mean 'kv_dtype'"),
        ("release = 2026-01-01", "contracts.chat.release: should be"),
        ("page_size = { min = 2, max = 1 }", "contracts.chat.page_size: should be"),
        ('page_size = { min = "2" }', "contracts.chat.page_size: should be"),
        ("page_size = nan", "contracts.chat.page_size: should be"),
    ],
)
def test_a_bad_declaration_names_its_place(line, message):
    with pytest.raises(BadInput, match=message):
        parse_policy(f"{POLICY}[contracts.chat]\n{line}")
