"""Popular models and settings, on SGLang's own classes. The tables of the manual must equal the results."""

import json
import re
import subprocess
from decimal import Decimal
from pathlib import Path

import msgspec
import pytest

from cacheledger.core.events import (
    CacheContract,
    EngineStop,
    Event,
    EventLoss,
    Eviction,
    Exposure,
    Hit,
    PurgeProgress,
)
from cacheledger.core.times import HOUR_MS
from ledger.access import EVERYONE
from ledger.analytics.costing.cost import compute_spend, total_cost
from ledger.analytics.reader import Filters, LedgerReader
from tests.sglang_hooks.real.model_configs import MODELS, SETTINGS
from tests.support import sglang, tiers
from tests.support.events import T0, send, start, store
from tests.support.money import load_rates, rate

pytestmark = pytest.mark.sglang

PUBLIC, PROMPT = 32, 96
MANUAL = (sglang.CHECKOUT / "docs/sglang-support.md").read_text()
ROWS = {
    cells[0]: cells[1:] for row in re.findall(r"^\| (.*) \|$", MANUAL, re.M) if (cells := row.split(" | "))
}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    tiers.require("sglang", sglang.installed(), sglang.HOW_TO_GET)
    folder = tmp_path_factory.mktemp("matrix")
    done = subprocess.run(
        [sglang.PYTHON, Path(__file__).with_name("support_matrix.py"), folder / "results.json"],
        env=sglang.environment(
            CACHELEDGER_HOME=folder, CACHELEDGER_ENGINE="test", SGLANG_DISABLED_MODEL_ARCHS=""
        ),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return json.loads((folder / "results.json").read_text())


def of_kind(events, kind):
    return [each for each in msgspec.convert(events, list[Event]) if isinstance(each, kind)]


def contract_of(results, model):
    return msgspec.convert(results["models"][model]["contract"], CacheContract)


def matched(setting, shared_tokens):
    """SGLang's hit on a prefix: whole pages, and with bigram keys one token less."""
    flags = SETTINGS[setting]
    page, bigram = flags.get("page_size", 1), "EAGLE" in flags.get("speculative_algorithm", "")
    return (shared_tokens - bigram) // page * page


@pytest.mark.parametrize("model", [name for name, served in MODELS.items() if not served.draft_layers])
def test_the_contract_gives_the_bytes_that_the_pools_allocate(results, model):
    contract, served = contract_of(results, model), MODELS[model]
    rank_bytes, tokens, window_tokens = results["models"][model]["growth"]
    heads = 1 if "kv_lora_rank" in served.config else served.config.get("num_key_value_heads", 1)
    shards = min(served.flags.get("tp_size", 1), heads)
    stated = contract.kv_bytes_per_token * tokens + contract.window_bytes_per_token * window_tokens
    assert stated == pytest.approx(rank_bytes * shards, abs=tokens)  # Rounded to a whole byte per token.
    assert results["models"][model]["warnings"] == []


def test_a_draft_model_adds_its_layer_and_recurrent_state_is_the_same_on_any_number_of_ranks(results):
    assert contract_of(results, "Llama 3.3 70B, EAGLE3").kv_bytes_per_token == (80 + 1) * 2 * 8 * 128 * 2
    convolution, recurrence = (2 * 16 + 32) * 128 * 3 * 2, 32 * 128 * 128 * 4
    for model in ("Qwen3-Next 80B", "Qwen3-Next 80B, 4 ranks"):
        assert contract_of(results, model).state_bytes == 36 * (convolution + recurrence)


@pytest.mark.parametrize("model", MODELS)
def test_the_manual_gives_each_models_sizes_and_the_gigabytes_billed_for_128000_tokens(
    results, ledger, model
):
    contract = contract_of(results, model)
    load_rates(ledger, rate(storage=1))
    send(ledger, [start(contract=contract), store(tokens=128_000), EngineStop(T0 + HOUR_MS)])
    with LedgerReader(ledger, EVERYONE) as reader:
        gigabytes = Decimal(total_cost(compute_spend(reader, Filters(), ())).summary_fields()["cost"])
    window = contract.window_tokens and f"{contract.window_bytes_per_token:,} for {contract.window_tokens:,}"
    state = contract.state_bytes and f"{contract.state_bytes:,}"
    assert ROWS[model] == [
        f"{contract.kv_bytes_per_token:,}",
        window or "-",
        state or "-",
        f"{gigabytes:.2f}",
    ]


@pytest.mark.parametrize("setting", SETTINGS)
def test_sharing_only_public_text_causes_no_eviction_and_no_exposure_between_entities(results, setting):
    events = results["settings"][setting]["shared_prefix"]
    hits = of_kind(events, Hit)
    assert [hit.cached_tokens for hit in hits] == [0, matched(setting, PUBLIC), matched(setting, PROMPT - 1)]
    assert of_kind(events, Eviction | EventLoss) == []
    assert [(each.writer, each.consumer) for each in of_kind(events, Exposure)] == [(hits[0].request, "a")]
    assert {miss.cause for hit in hits for miss in hit.misses} <= {
        "first_seen",
        "last_token",
        "page_rounding",
    }


@pytest.mark.parametrize("setting", SETTINGS)
def test_the_ledger_holds_what_the_tree_holds_and_knows_the_writer_of_every_hit(results, setting):
    traffic = results["settings"][setting]["random_traffic"]
    assert set(traffic["differences"]) == {0}
    assert traffic["evicted"] > 50 and traffic["attributed"] == traffic["cached"] > 100


@pytest.mark.parametrize("setting", SETTINGS)
def test_enforce_mode_is_refused_as_the_manual_says_or_holds_its_forks_and_purges(results, setting):
    result = results["settings"][setting]
    assert ROWS[setting][:2] == ["works", "refused" if result["refused"] else "works"]
    if result["refused"]:
        return
    enforced, public, own = result["enforced"], matched(setting, PUBLIC), matched(setting, PROMPT - 1)
    assert enforced["cached"] == [0, public, own, own, public, public, own, public]
    two_entities, with_a_third, after_purge = enforced["held"]
    private = (two_entities - public) // 2
    assert (with_a_third, after_purge) == (two_entities, public + private)
    evictions = of_kind(enforced["events"], Eviction)
    assert {(each.cause, each.labels.owner) for each in evictions} == {("purge", "a")}
    assert sum(each.tokens for each in evictions) == private
    progress = of_kind(enforced["events"], PurgeProgress)
    assert (progress[-1].evicted, progress[-1].remaining) == (progress[0].remaining, {})


def test_an_evict_command_waits_through_skipped_steps_and_is_delivered_once(results):
    delivered = results["settings"]["`--scheduler-recv-interval 30`"]["enforced"]["delivered"]
    assert (delivered.index(1), sum(delivered)) == (29, 1)


def test_prefill_and_decode_nodes_report_the_prompt_and_all_50_output_tokens_once(results):
    without_decode_cache, with_it = results["disaggregated"]
    for events in (without_decode_cache, with_it):
        counts = [(each.prompt_tokens, each.output_tokens, each.decode_only) for each in of_kind(events, Hit)]
        assert counts == [(PROMPT, 1, False), (0, 49, True)]
        assert {each.caller.entity for each in of_kind(events, Hit)} == {"a"}


@pytest.mark.parametrize("step", ["read_pool_sizes", "read_contract", "tool_call_tokens"])
def test_a_fault_at_start_up_stops_an_enforcing_engine_and_an_observing_one_records_it(results, step):
    enforcing, observing = (results["faults"][step][mode] for mode in ("enforce", "observe"))
    (warning,) = observing["warnings"]
    assert (enforcing, observing["hits"]) == ("stopped", 1) and warning.endswith("failed: KeyError")


def test_each_flag_that_the_manual_marks_as_live_is_given_to_a_live_server():
    sources = "".join(
        text
        for path in (*Path(__file__).parent.glob("*.py"), sglang.CHECKOUT / "tests/conformance/drivers.py")
        if re.search(r"SGLang\(|_server\(|serving\(|Rig\(", text := path.read_text())
        and path != Path(__file__)
    )
    live = [name for name, cells in ROWS.items() if cells[-1:] == ["a live server"]]
    flags = {flag for name in live for flag in re.findall(r"--[a-z-]+", name)}
    assert flags and {flag for flag in flags if f'"{flag}"' not in sources} == set()
