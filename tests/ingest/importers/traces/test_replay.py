"""`cacheledger replay`, from a file to the ledger's summary."""

import json

import pytest

from cacheledger.core.errors import BadInput, Forbidden
from cacheledger.core.events import EngineStart, Hit
from cacheledger.core.times import parse_instant
from ingest.importers.traces import event_feed, records
from ingest.importers.traces.replay import replay_trace
from ingest.importers.traces.simulation import SimulationOptions
from ingest.importers.traces.what_if import what_if_on_trace
from ledger.access import EVERYONE, SYSTEM, Principal, Viewer
from ledger.ledger import Ledger
from tests.support.clock import FakeClock
from tests.support.command import answer, run
from tests.support.events import entries

LINES = [
    {"timestamp": 1000, "input_length": 1200, "output_length": 5, "hash_ids": [0, 1, 2]},
    {"timestamp": 9000, "input_length": 1100, "output_length": 5, "hash_ids": [0, 1, 3]},
    {"timestamp": 4000, "input_length": 1200, "output_length": 5, "hash_ids": [0, 1, 2]},
]
CLEAN = "".join(json.dumps(line) + "\n" for line in LINES)
FIGURES = ("requests", "prompt_tokens", "cached_tokens", "out_of_scope_tokens")


def save_trace(folder, text, name="trace.jsonl"):
    (folder / name).write_bytes(text.encode() if isinstance(text, str) else text)
    return folder / name


def summary(home):
    figures = answer(home, "report", "summary")
    return tuple(figures[name] for name in FIGURES)


def events(home, kind):
    with Ledger(home) as ledger:
        return [entry.event for entry in entries(ledger) if isinstance(entry.event, kind)]


def test_ragpulse_gives_its_reference_figures_and_its_cache_buster(home, shared_data):
    run(home, "replay", shared_data / "ragpulse", "--format", "ragpulse", "--entities", 50)
    assert summary(home) == (7_106, 20_917_099, 6_574_248, 1_109)
    # Its real cache-buster: the system prompt's third chunk, with the passages behind it.
    worst = json.loads(run(home, "report", "busters", "--json").stdout)["busters"][0]
    assert (worst["type"], worst["segment"], worst["versions"]) == ("system", 2, 5_480)
    assert 0 < worst["saved_tokens"] < worst["stranded_tokens"]
    run(home, "verify")


def test_mooncake_reaches_the_summary_with_its_reference_figures(home, shared_data):
    run(home, "replay", shared_data / "mooncake" / "conversation_trace.jsonl", "--format", "mooncake")
    assert summary(home) == (12_031, 144_793_823, 54_098_411, 0)


def test_a_replay_says_that_its_labels_are_synthetic_and_its_time_never_runs_backwards(home, tmp_path):
    result = run(home, "replay", save_trace(tmp_path, CLEAN), "--format", "Mooncake", "--start", "2026-03-01")
    [start] = events(home, EngineStart)
    assert "synthetic" in result.stdout and "synthetic" in start.warnings[0] and start.origin == "trace"
    assert [(hit.at - parse_instant("2026-03-01"), hit.cached_tokens) for hit in events(home, Hit)] == [
        (0, 0),
        (8000, 1024),
        (8000, 1200),
    ]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "\n" + CLEAN.replace("\n", "\n  \n").rstrip(),
        CLEAN.replace(": 1200", ': "1200"').replace(": 5,", ': 5.0, "note": "é",'),
    ],
)
def test_one_trace_counts_once_however_it_is_saved_and_whenever_it_is_replayed(home, tmp_path, text):
    assert (
        answer(home, "replay", save_trace(tmp_path, CLEAN), "--format", "mooncake")["outcome"] == "replayed"
    )
    home.rotate("fingerprint")
    again = answer(
        home,
        "replay",
        save_trace(tmp_path, text, "copy.jsonl"),
        "--format",
        "mooncake",
        "--start",
        "2020-01-01",
    )
    assert again["outcome"] == "already replayed"
    assert len(events(home, Hit)) == 3


def test_other_options_make_another_replay(home, tmp_path):
    trace = save_trace(tmp_path, CLEAN)
    run(home, "replay", trace, "--format", "mooncake")
    bounded = answer(home, "replay", trace, "--format", "mooncake", "--capacity-tokens", 600)
    assert (bounded["outcome"], bounded["cached_tokens"]) == ("replayed", 1024)


@pytest.mark.parametrize("drains_before_the_fault", [1, 2])
def test_an_interrupted_replay_resumes_with_no_gap_and_no_repeat(
    home, tmp_path, monkeypatch, drains_before_the_fault
):
    lines = [{**LINES[0], "timestamp": number, "hash_ids": [0, 1, 2 + number]} for number in range(1200)]
    trace = save_trace(tmp_path, "\n".join(map(json.dumps, lines)))
    drains = iter([event_feed.drain_spool] * drains_before_the_fault)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(event_feed, "drain_spool", lambda *where: next(drains, lambda *_: 1 / 0)(*where))
        run(home, "replay", trace, "--format", "mooncake", "--start", "2026-03-01")
    assert answer(home, "replay", trace, "--format", "mooncake")["outcome"] == "resumed"
    assert [hit.at - parse_instant("2026-03-01") for hit in events(home, Hit)] == list(range(1200))
    with Ledger(home) as ledger:
        [boot] = ledger.boots()
        assert (boot.stopped, boot.missing, boot.next_sequence) == (True, (), ledger.sizes()["local"])


def agent_file(*requests):
    return json.dumps({"block_size": 64, "requests": list(requests)})


def nested(depth):
    return {"t": 0, "requests": [nested(depth - 1)] if depth else []}


@pytest.mark.parametrize(
    ("format", "text", "cause"),
    [
        ("mooncake", CLEAN + '{"timestamp": 1, "inp', "line 4: Input data was truncated"),
        (
            "mooncake",
            CLEAN + "\n" + CLEAN.replace("1200", "-1"),
            "line 5: Expected `int` >= 0 - at `$.input_length`",
        ),
        (
            "mooncake",
            CLEAN.replace("1100", "600"),
            "line 2: 3 blocks of 512 tokens are too many for a prompt of 600",
        ),
        ("mooncake", CLEAN.replace("[0, 1, 3]", f"[{2**70}]"), "line 2: Expected `int` <="),
        ("mooncake", CLEAN.replace("9000", '"nan"'), "line 2: Expected `float`"),
        ("mooncake", CLEAN.replace("9000", str(10**13)), "outside the years"),
        ("mooncake", CLEAN.encode("utf-16"), "line 1: it is not UTF-8"),
        ("mooncake", " " * records.MAX_LINE_BYTES + CLEAN, "line 1: it is longer than the limit"),
        ("mooncake", '{"x":' + "[" * 100_000, "line 1: its values are nested too deeply"),
        ("mooncake", "\n\n", "no request in the mooncake format"),
        ("ragpulse", CLEAN, "line 1: Expected `object`, got `array` - at `$.hash_ids`"),
        ("agent", CLEAN, "missing required field `requests`"),
        (
            "agent",
            agent_file({"t": 0, "in": 64, "hash_ids": [1]}, {"t": 1}),
            "$.requests[1]: a request needs `in`",
        ),
        ("agent", agent_file(nested(20)), "nested past the limit of 16"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_a_bad_trace_names_the_file_the_location_and_the_cause_and_changes_nothing(
    home, tmp_path, format, text, cause
):
    trace = save_trace(tmp_path, text)
    [message] = run(home, "replay", trace, "--format", format, status=2).stderr.splitlines()
    assert str(trace) in message and cause in message
    assert not home.folder.exists()


@pytest.mark.parametrize("format", ["mooncake", "ragpulse", "agent"])
@pytest.mark.parametrize("name", ["absent", "."])
def test_a_path_with_no_trace_is_bad_input(home, tmp_path, format, name):
    assert str(tmp_path) in run(home, "replay", tmp_path / name, "--format", format, status=2).stderr


def test_a_chunk_that_its_table_lacks_is_named(home, tmp_path):
    save_trace(tmp_path, '{"sys_prompt_id": 1, "token_length": 4}', "1_sys_prompt.jsonl")
    line = {**LINES[0], "hash_ids": {"sys_prompt": [1, 2]}, "session_id": "s"}
    save_trace(tmp_path, json.dumps(line), "0_trace.jsonl")
    message = run(home, "replay", tmp_path, "--format", "ragpulse", status=2).stderr
    assert "0_trace.jsonl, line 1: sys_prompt has the id 2, which 1_sys_prompt.jsonl lacks" in message


def test_agent_files_follow_each_other_and_a_sub_agent_counts_time_from_its_own_start(home, tmp_path):
    call = {"t": 2, "in": 130, "out": 1, "hash_ids": [1, 2]}
    for name in ("a.json", "b.json"):
        save_trace(tmp_path, "\ufeff" + agent_file(call, {"t": 10, "requests": [call]}), name)
    run(home, "replay", tmp_path, "--format", "agent", "--start", "1970-01-02")
    hits = events(home, Hit)
    assert [(hit.at - hits[0].at, hit.cached_tokens) for hit in hits] == [
        (0, 0),
        (10_000, 128),
        (12_000, 0),
        (22_000, 128),
    ]


@pytest.mark.parametrize("rights", [{"finance": EVERYONE}, {"engineering": Viewer(frozenset({"alpha"}))}])
def test_a_trace_needs_the_engineering_right_over_all_entities(ledger, tmp_path, rights):
    principal, trace = Principal("ana", rights), save_trace(tmp_path, CLEAN)
    with pytest.raises(Forbidden):
        replay_trace(ledger, principal, trace, SimulationOptions("mooncake"))
    with pytest.raises(Forbidden):
        what_if_on_trace(ledger, principal, trace, "mooncake")
    assert ledger.boots() == []


@pytest.mark.parametrize(
    "option",
    [{"format": "csv"}, {"sharing": "all"}, {"entities": 0}, {"entities": 10**6 + 1}, {"capacity_tokens": 0}],
)
def test_the_service_validates_its_own_options(ledger, tmp_path, option):
    [name] = option
    with pytest.raises(BadInput, match=name.replace("_", "-")):
        replay_trace(
            ledger, SYSTEM, save_trace(tmp_path, CLEAN), SimulationOptions("mooncake")._replace(**option)
        )
    assert ledger.boots() == []


def test_a_replay_ends_at_the_ledgers_time_and_never_later(home, tmp_path):
    now, trace, options = (
        parse_instant("2026-03-01"),
        save_trace(tmp_path, CLEAN),
        SimulationOptions("mooncake"),
    )
    with Ledger(home, FakeClock(now)) as ledger:
        with pytest.raises(BadInput, match="would end in the future"):
            replay_trace(ledger, SYSTEM, trace, options, start=now - 7999)
        replay_trace(ledger, Principal("ana", {"engineering": EVERYONE}), trace, options)
    assert [hit.at - now for hit in events(home, Hit)] == [-8000, 0, 0]
