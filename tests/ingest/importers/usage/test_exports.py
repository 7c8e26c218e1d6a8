"""Providers' usage exports, in which each row is the sum of many requests."""

import gzip
import json

import pytest

from cacheledger.core.errors import BadInput
from cacheledger.core.events import Aggregate
from tests.support.usage import openai_page

JULY, DAY = 1_782_864_000_000, 86_400_000
ROW = {
    "object": "organization.usage.completions.result",
    "model": "gpt-5.4",
    "project_id": "proj_a",
    "api_key_id": "key_1",
    "batch": False,
    "num_model_requests": 900,
    "input_tokens": 10_000_000,
    "input_cached_tokens": 8_000_000,
    "output_tokens": 100_000,
}
PAGE = openai_page(ROW)
OPENAI_CSV = (
    "start_time,end_time,start_time_iso,end_time_iso,project_id,num_model_requests,user_id,api_key_id,model,"
    "batch,service_tier,input_tokens,output_tokens,input_cached_tokens,input_uncached_tokens\n"
    "1782864000,1782950400,2026-07-01T00:00:00+00:00,2026-07-02T00:00:00+00:00,proj_a,900.0,,key_1,gpt-5.4,"
    "False,,10000000.0,100000.0,8000000.0,2000000.0\n1782950400,1783036800,,,,,,,,,,,,,\n"
)
FORMS = {
    "a line": json.dumps(PAGE),
    "pretty": json.dumps(PAGE, indent=2),
    "buckets": json.dumps(PAGE["data"]),
    "run together": json.dumps(PAGE) + json.dumps(openai_page()),
    "console": OPENAI_CSV,
    "spreadsheet": "\ufeffJuly\r\n" + OPENAI_CSV.replace(",", ";").replace("10000000.0", "10.000.000"),
    "gzip": gzip.compress(OPENAI_CSV.encode()),
}


@pytest.mark.parametrize("form", FORMS)
def test_an_aggregate_is_priced_as_many_ordinary_requests_in_any_form(stage, form):
    [usual], staged = stage("openai", PAGE).hits, stage("openai-chat", FORMS[form])
    assert (staged.hits, staged.prices, staged.unknown) == ([usual], ["8.5"], {})
    assert (usual.at, usual.hosted.aggregate) == (JULY, Aggregate(JULY + DAY, 900, "file", False))
    assert usual.hosted.account == {"project": "proj_a", "key": "key_1"}


def test_anthropics_export_says_which_rows_had_long_prompts(stage):
    million = 10**6
    row = {
        "model": "claude-sonnet-4-5",
        "workspace_id": "w",
        "uncached_input_tokens": million,
        "output_tokens": 0,
    }
    writes = {"ephemeral_5m_input_tokens": million, "ephemeral_1h_input_tokens": million}
    results = [
        row | {"context_window": "0-200k", "cache_creation": writes, "cache_read_input_tokens": million},
        row | {"context_window": "200k-1M"},
        row | {"service_tier": "batch", "server_tool_use": {"web_search_requests": 100}},
    ]
    bucket = {"starting_at": "2026-01-01T00:00:00Z", "ending_at": "2026-01-02T00:00:00Z", "results": results}
    console = (
        "usage_date_utc,model_version,api_key,workspace,usage_type,context_window,usage_input_tokens_no_cache,"
        "usage_input_tokens_cache_write_5m,usage_input_tokens_cache_write_1h,usage_input_tokens_cache_read,"
        "usage_output_tokens,web_search_count\n"
        f"2026-01-01,claude-sonnet-4-5,--,w,standard,≤ 200k,{million},{million},{million},{million},0,0\n"
        f"2026-01-01,claude-sonnet-4-5,--,w,standard,> 200k,{million},0,0,0,0,0\n"
        f"2026-01-01,claude-sonnet-4-5,--,w,batch,≤ 200k,{million},0,0,0,0,100\n"
    )
    for staged in (stage("anthropic", {"data": [bucket]}), stage("anthropic", console)):
        assert (staged.prices, staged.unknown) == (["13.05", "6", "2.5"], {})
        assert {
            (hit.hosted.aggregate.until - hit.at, *hit.hosted.account.values()) for hit in staged.hits
        } == {(DAY, "w")}


def test_an_identical_row_is_a_repeat_and_one_with_other_counts_is_added_unflagged(load):
    first = load("openai", openai_page(ROW, {"images": 3, "num_model_requests": 1}, has_more=True))
    assert (first.aggregates, first.cost, first.unknown_counts) == (1, {"USD": "8.50"}, {"images": 1})
    assert "incomplete" in first.warnings[0]
    second = load("openai", openai_page(ROW, ROW | {"output_tokens": 200_000}, ROW | {"user_id": "u"}))
    assert (second.added, second.repeats) == (2, 1)
    assert [each.partition(".")[0] for each in second.warnings] == [
        "Rows that replace an earlier download's: 1"
    ]
    assert second.id_reused.records == second.likely_overlap.records == 0


@pytest.mark.parametrize(
    ("format", "text", "cause"),
    [
        ("openai", json.dumps(openai_page({"amount": {"value": 1}})), "reconcile it instead"),
        ("openai", "start_time,end_time,amount_value\n1782864000,1782950400,1.5\n", "reconcile it instead"),
        (
            "anthropic",
            "usage_date_utc,model,cost_usd,cost_type\n2026-07-01,m,1,token\n",
            "reconcile it instead",
        ),
        ("openai", OPENAI_CSV.replace("10000000.0", "1E+07"), "row 2: input_tokens: '1E.07' is not a whole"),
        ("openai", json.dumps(openai_page(ROW | {"input_tokens": 5})), "line 1: its cached"),
        ("openai", json.dumps(PAGE, indent=2)[:-9], "item 1: it is truncated"),
        ("openai", gzip.compress(json.dumps(PAGE).encode())[:-9], "gzip data is damaged"),
        ("anthropic", json.dumps(PAGE), "OpenAI's"),
    ],
    ids=range(8),
)
def test_an_export_that_cannot_be_imported_names_the_cause(stage, format, text, cause):
    with pytest.raises(BadInput, match=cause):
        stage(format, text)
