"""Observe mode: the events say what the server's cache did, and who computed each cached token."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from cacheledger.core.contracts import CONTRACT_FIELDS
from cacheledger.core.events import EngineStart, EventLoss, Eviction, Exposure, Heartbeat, Hit, Store
from tests.conformance.checks import MARKER, assert_no_content, overflow, resident, send_marker
from tests.conformance.rig import BERLIN, GULF, shape, token_ids, words
from tests.conformance.routes import RAW, ask, labels, whole_and_streamed
from tests.conformance.shared_servers import CAPACITY
from tests.support.engine_server import USER_FILES
from tests.support.monitoring import get, scrape
from tests.support.servers import wait_until


@pytest.fixture
def rig(observing):
    return observing


def test_the_engine_starts_with_its_live_contract_and_keeps_a_heartbeat(rig):
    wait_until(lambda: rig.read(Heartbeat), "a heartbeat")
    (start,) = rig.read(EngineStart)
    contract = start.contract
    assert (start.mode, start.release, start.route, start.warnings) == ("observe", "2026.12", "chat", ())
    assert (contract.model, contract.capacity_tokens, contract.tiers) == ("smol", CAPACITY, ("device",))
    assert contract.page_size == rig.engine.page_size
    assert contract.kv_bytes_per_token == 2 * 3 * 3 * 64 * 4
    assert contract.reuse_key["kv_dtype"] == "float32"
    assert contract.settings["engine"].split()[0] == rig.engine.name
    assert contract.settings["self_check"] == "passed"
    assert contract.settings["isolation"] == "the caller's cache salt"
    assert contract.settings["match_scope"] == "exact token prefix, within one replica"
    assert contract.settings.keys() | contract.reuse_key.keys() <= CONTRACT_FIELDS.keys()


def test_the_metrics_agree_with_the_servers_own_counts_and_our_log_lines_are_json(rig):
    rig.settle()
    before = scrape(rig.metrics_port)
    answers = [rig.generate(token_ids("metered", 40), rig.signed(GULF)) for _ in range(2)]
    rig.hit(answers[-1]["id"])
    after = scrape(rig.metrics_port)
    for name in ("prompt_tokens", "cached_tokens"):
        grown = after[f"engine_{name}_total"] - before[f"engine_{name}_total"]
        assert grown == sum(each[name] for each in answers) > 0
    assert get(rig.metrics_port, "/readyz")[0] == 200
    assert '"message": "cacheledger: recording replica 0", "service": "plugin"' in rig.server.log.read_text()


def test_the_server_and_its_tracker_work_beside_files_named_like_our_packages(rig):
    rig.settle()
    (tracker,) = rig.server.tracker_pids()
    assert {path.name for path in Path(f"/proc/{tracker}/cwd").iterdir()} >= set(USER_FILES)
    assert "a file of the user was imported" not in rig.server.log.read_text()


@whole_and_streamed
def test_each_route_reports_the_servers_own_counts_and_names_the_writer(rig, route, stream):
    rig.server.flush_cache()
    system, question = words(f"s{route}{stream}", 20), words(f"q{route}{stream}", 16)
    callers = [rig.signed(each, labels=labels(route, system)) for each in (GULF, BERLIN)]
    seen = [ask(rig, route, system, question, each, stream) for each in callers]
    cold, warm = (rig.hit(each.id) for each in seen)

    assert [(hit.prompt_tokens, hit.cached_tokens) for hit in (cold, warm)] == [each[1:] for each in seen]
    assert (cold.cached_tokens, warm.cached_tokens) == (0, rig.whole(warm.prompt_tokens))
    assert (warm.endpoint, warm.context, warm.caller.entity) == (route, "signed", BERLIN)
    assert shape(warm) == (["system", "user"] if route in RAW else ["template", "system", "user"])
    assert warm.status == "finished" and warm.output_tokens > 0 and 0 < warm.first_token_us < 60e6
    assert rig.writers(warm) == {cold.request: warm.cached_tokens}
    (exposure,) = rig.read(Exposure, request=warm.request)
    assert (exposure.labels.type, exposure.labels.owner, exposure.consumer) == ("user", GULF, BERLIN)
    assert exposure.tokens == warm.cached_tokens - sum(each.tokens for each in warm.segments[:-1])


def test_reused_output_names_the_request_that_wrote_it(rig):
    prompt, headers = token_ids("continued", 32), rig.signed(GULF, conversation="c-1")
    answer = rig.generate(prompt, headers, 33)
    following = rig.generate(prompt + answer["output_ids"], headers)
    first, second = rig.hit(answer["id"]), rig.hit(following["id"])
    assert second.cached_tokens == following["cached_tokens"] == 64
    last = rig.reuses(second)[-1]
    assert (last.labels.type, last.tokens, last.writer, last.writer_segment) == (
        "output",
        32,
        first.request,
        1,
    )
    assert last.shared == "project+user+conversation"


def test_a_cold_prompt_prefilled_in_chunks_has_nothing_cached_and_is_stored_once(rig):
    prompt = token_ids("chunked", 500)
    answers = [rig.generate(prompt, rig.signed(entity), 1) for entity in (GULF, BERLIN)]
    cold, warm = (rig.hit(answer["id"]) for answer in answers)
    assert [cold.cached_tokens, warm.cached_tokens] == [each["cached_tokens"] for each in answers]
    stores = [store.tokens for store in rig.read(Store, writer=cold.request)]
    assert len(stores) > 1 and sum(stores) == rig.rounded(500)
    assert (rig.writers(cold), rig.writers(warm)) == ({}, {cold.request: rig.whole(500)})


def test_a_preempted_request_counts_once_with_what_it_first_found(rig):
    """The three requests do not fit the cache together."""
    stem = token_ids("preempted", 48)
    writer = rig.hit(rig.generate(stem, rig.signed(GULF), 1)["id"])
    hits, preemptions = len(rig.read(Hit)), rig.engine.preemptions_so_far(rig.server)
    with ThreadPoolExecutor(3) as pool:
        prompts = [stem + token_ids(f"preempted{n}", 252) for n in range(3)]
        answers = list(pool.map(lambda prompt: rig.generate(prompt, rig.signed(BERLIN), 120), prompts))
    assert rig.engine.preemptions_so_far(rig.server) > preemptions
    for answer in answers:
        hit = rig.hit(answer["id"])
        assert (hit.prompt_tokens, hit.cached_tokens, hit.output_tokens) == (300, 48, 120)
        assert answer["cached_tokens"] == 48
        assert rig.writers(hit) == {writer.request: 48}
    rig.settle()
    assert len(rig.read(Hit)) == hits + 4


def test_each_prompt_of_a_completion_is_a_request(rig):
    prompts = [token_ids("several-a", 50), token_ids("several-b", 20)]
    writer = rig.hit(rig.generate(prompts[0][:32], rig.signed(GULF))["id"])
    body = {"model": "smol", "prompt": prompts, "max_tokens": 2}
    hits = rig.hits(rig.server.post("/v1/completions", body, rig.signed(BERLIN))["id"], 2)
    assert {hit.prompt_tokens: rig.writers(hit) for hit in hits} == {50: {writer.request: 32}, 20: {}}


def test_four_samples_are_one_request_with_the_64_tokens_that_were_warm(rig):
    prompt = token_ids("samples", 100)
    writer = rig.hit(rig.generate(prompt[:64], rig.signed(GULF))["id"])
    before = len(rig.read(Hit))
    body = {"model": "smol", "prompt": prompt, "max_tokens": 3, "n": 4, "ignore_eos": True}
    hit = rig.hit(rig.server.post("/v1/completions", body, rig.signed(BERLIN))["id"])
    rig.settle()
    assert len(rig.read(Hit)) == before + 2
    assert (hit.prompt_tokens, hit.cached_tokens, hit.samples, hit.output_tokens) == (100, 64, 4, 12)
    assert rig.writers(hit) == {writer.request: 64}


def test_a_writer_still_running_is_named_and_its_abort_is_recorded(rig):
    prompt = token_ids("running", 40)
    body = {"model": "smol", "prompt": prompt, "max_tokens": 880, "ignore_eos": True, "stream": True}
    with rig.server.open("/v1/completions", body, rig.signed(GULF)) as stream:
        running = json.loads(stream.readline().removeprefix(b"data: "))["id"]
        reader = rig.hit(rig.generate(prompt, rig.signed(BERLIN))["id"])
        assert not [hit for hit in rig.read(Hit) if hit.private.request_id == running]
    writer = rig.hit(running)
    assert writer.status == "aborted" and 0 < writer.output_tokens < 880
    assert rig.writers(reader) == {writer.request: rig.whole(40)}


@whole_and_streamed
def test_a_stop_string_finishes_a_request_and_is_no_abort(rig, stream):
    body = {"model": "smol", "prompt": words("stop", 20), "temperature": 0, "ignore_eos": True}
    text = rig.server.post("/v1/completions", body | {"max_tokens": 4}, rig.signed(GULF))["choices"][0][
        "text"
    ]
    body |= {"max_tokens": 200, "stop": [text], "stream": stream}
    answer = rig.server.post("/v1/completions", body, rig.signed(GULF))
    last = answer[-1] if stream else answer
    hit = rig.hit(last["id"])
    assert (last["choices"][0]["finish_reason"], hit.status) == ("stop", "finished")
    assert 0 < hit.output_tokens < 200 and hit.cached_tokens == rig.whole(hit.prompt_tokens)


def test_concurrent_requests_each_get_the_servers_count_and_a_known_writer(rig):
    stem = token_ids("crowd", 80)
    prompts = [stem[: 20 * (n % 4 + 1)] + token_ids(f"crowd{n}", 10) for n in range(12)]
    with ThreadPoolExecutor(6) as pool:
        answers = list(pool.map(lambda each: rig.generate(each, rig.signed(GULF), 3), prompts))
    for answer in answers:
        hit = rig.hit(answer["id"])
        assert hit.cached_tokens == answer["cached_tokens"] == sum(rig.writers(hit).values())
        assert None not in rig.writers(hit)
    assert sum(answer["cached_tokens"] for answer in answers) > 0


@pytest.mark.parametrize(
    ("header", "status"),
    [(None, "missing"), ("not.a.token", "invalid"), ('{"entity": "gulf-bank"}', "invalid")],
)
def test_a_request_with_no_trusted_context_is_served_and_belongs_to_nobody(rig, header, status):
    hit = rig.hit(rig.generate("Good day", {"X-Cache-Context": header} if header else {})["id"])
    assert (hit.context, hit.caller.entity) == (status, None)


def test_traceparent_gives_the_trace_id(rig):
    trace = "4bf92f3577b34da6a3ce929d0e0e4736"
    answer = rig.generate("Hello", rig.signed(GULF) | {"traceparent": f"00-{trace}-00f067aa0ba902b7-01"})
    assert rig.hit(answer["id"]).private.trace_id == trace


def test_salts_keep_one_prompts_writers_apart(rig):
    prompt = token_ids("salted", 20)
    asked = [(GULF, "a"), (BERLIN, "b"), (BERLIN, "b")]
    hits = [
        rig.hit(rig.generate(prompt, rig.signed(entity), cache_salt=salt)["id"]) for entity, salt in asked
    ]
    assert [rig.writers(hit) for hit in hits] == [{}, {}, {hits[1].request: rig.whole(20)}]


def test_evictions_under_pressure_name_who_displaced_whom_and_leave_what_fits(rig):
    overflow(rig, seed=3, requests=30, capacity=CAPACITY)


def test_no_content_reaches_the_spool_or_the_log(rig):
    marks = send_marker(rig)
    rig.chat([{"role": "user", "content": MARKER}], {"X-Cache-Labels": f'[{{"{MARKER}": 1}}]'})
    rig.settle()
    files = [path.read_bytes() for path in rig.home.spool.rglob("*") if path.is_file()]
    assert_no_content(marks, [*files, *rig.plain_records(), rig.server.log.read_bytes()])


def test_a_flush_evicts_all_that_was_stored_and_nothing_was_lost(rig):
    rig.generate(token_ids("flushed", 20), rig.signed(GULF))
    rig.server.flush_cache()
    wait_until(lambda: resident(rig.read()) == 0, "every store to be evicted", 30)
    assert rig.read(Eviction)[-1].cause == "flush"
    assert not rig.read(EventLoss)
    assert "in the hook on" not in rig.server.log.read_text()
    assert "segment boundaries" not in rig.server.log.read_text()
    assert [batch.first for batch in rig.batches[1:]] == [b.last + 1 for b in rig.batches[:-1]]
