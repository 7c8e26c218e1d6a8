"""Real SGLang with its default cache, embedded: the spool is the transport."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from cacheledger.clock import now_ms
from cacheledger.core.context import Label, sign_context
from cacheledger.core.contracts import CONTRACT_FIELDS
from cacheledger.core.events import EngineStart, EventLoss, Eviction, Exposure, Heartbeat, Hit, Store
from cacheledger_app.probes.canaries import check_contamination, check_isolation
from cacheledger_app.probes.engine_client import EngineClient, ProbeLimits
from ledger.access import administrator
from ledger.reports.catalogue.runner import run_report
from tests.sglang_hooks.real.checks import (
    MARKER,
    assert_no_content,
    compare_with_cache_model,
    resident,
    send_marker,
)
from tests.sglang_hooks.real.rig import (
    BERLIN,
    ENFORCED_POLICY,
    ENGINE,
    GULF,
    cached,
    serving,
    shape,
    token_ids,
    words,
)
from tests.support.events import send
from tests.support.mixed_traffic import Team, hit_rates, mixed_traffic, predicted_hit_rates
from tests.support.monitoring import get, scrape
from tests.support.servers import free_ports, wait_until
from tests.support.sglang import USER_FILES

pytestmark = pytest.mark.sglang

CAPACITY = 1024
PUBLIC_SYSTEM = (Label(message=0, scope="public"),)
READINESS_TEAMS = (
    (
        Team(GULF, "chat", "chat", ("user",)),
        Team(BERLIN, "agent", "agent", ("user",)),
        Team(None, None, "chat"),
    ),
    (Team(GULF, "agent", "agent", ("user", "conversation")), Team(BERLIN, "search", "rag")),
)


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    flags = ("--max-total-tokens", str(CAPACITY), "--context-length", "1024")
    settings = {"CACHELEDGER_RELEASE": "2026.12", "CACHELEDGER_ROUTE": "chat"}
    (port,) = free_ports(1)
    settings |= {"CACHELEDGER_ENGINE_LISTEN": port, "CACHELEDGER_LOG_FORMAT": "json"}
    with serving(tmp_path_factory.mktemp("one"), flags, **settings) as started:
        started.metrics_port = port
        yield started


def test_the_engine_starts_with_its_live_contract_and_keeps_a_heartbeat(rig):
    wait_until(lambda: rig.read(Heartbeat), "a heartbeat")
    (start,) = rig.read(EngineStart)
    contract = start.contract
    assert (start.mode, start.release, start.route, start.warnings) == ("observe", "2026.12", "chat", ())
    assert (contract.model, contract.page_size, contract.capacity_tokens) == ("smol", 1, CAPACITY)
    assert contract.kv_bytes_per_token == 2 * 30 * 3 * 64 * 4
    assert contract.reuse_key["kv_dtype"] == "float32"
    assert contract.settings["radix_eviction_policy"] == "lru"
    assert contract.settings["isolation"] == "the caller's cache salt"
    assert contract.settings["match_scope"] == "exact token prefix, within one replica"
    assert contract.settings["max_queued_requests"] == "none"
    assert contract.settings["disable_priority_preemption"] == "false"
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


def test_warm_up_and_health_checks_are_no_tenants_requests(rig):
    before = len(rig.read(Hit))
    rig.server.open("/health_generate").close()
    rig.settle()
    assert len(rig.read(Hit)) == before + 1
    first = rig.read(Store)[0]
    assert first.labels.public and first.labels.owner is None
    assert not rig.read(Hit, request=first.writer)


def ask(rig, route, stream, system, question, headers):
    """The id, prompt tokens and cached tokens that the caller sees."""
    turn = [{"role": "user", "content": question}]
    body = {"model": "smol", "temperature": 0, "stream": stream}
    usage = {"stream_options": {"include_usage": True}} if stream else {}
    body |= {
        "/generate": {"text": f"{system}\n{question}", "sampling_params": {"max_new_tokens": 2}},
        "/v1/completions": {"prompt": f"{system}\n{question}", "max_tokens": 2, **usage},
        "/v1/chat/completions": {
            "messages": [{"role": "system", "content": system}, *turn],
            "max_tokens": 2,
            **usage,
        },
        "/v1/responses": {"instructions": system, "input": question, "max_output_tokens": 4},
        "/v1/messages": {"system": system, "messages": turn, "max_tokens": 2},
    }[route]
    answer = rig.server.post(route, body, headers)
    if route == "/v1/messages":
        message = answer[0]["message"] if stream else answer
        usage = message["usage"]
        for event in answer[1:] if stream else ():
            usage |= {name: value for name, value in (event.get("usage") or {}).items() if value is not None}
        read = usage.get("cache_read_input_tokens") or 0
        return message["id"], usage["input_tokens"] + read, read
    last = answer[-1] if stream else answer
    if route == "/generate":
        return tuple(last["meta_info"][name] for name in ("id", "prompt_tokens", "cached_tokens"))
    if route == "/v1/responses":
        last = last.get("response", last)
        return (
            last["id"],
            last["usage"]["input_tokens"],
            last["usage"]["input_tokens_details"]["cached_tokens"],
        )
    return last["id"], last["usage"]["prompt_tokens"], cached(last["usage"])


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize(
    "route", ["/generate", "/v1/completions", "/v1/chat/completions", "/v1/responses", "/v1/messages"]
)
def test_each_route_reports_the_servers_own_counts_and_names_the_writer(rig, route, stream):
    rig.server.flush_cache()
    system, question = words(f"s{route}{stream}", 20), words(f"q{route}{stream}", 12)
    raw = route in ("/generate", "/v1/completions")
    labels = (Label(end=len(system) + 1, type="system", scope="public"),) if raw else PUBLIC_SYSTEM
    seen = [
        ask(rig, route, stream, system, question, rig.signed(each, labels=labels)) for each in (GULF, BERLIN)
    ]
    cold, warm = (rig.hit(request_id) for request_id, _, _ in seen)

    assert [(hit.prompt_tokens, hit.cached_tokens) for hit in (cold, warm)] == [each[1:] for each in seen]
    assert (cold.cached_tokens, warm.cached_tokens) == (0, warm.prompt_tokens - 1)
    assert (warm.endpoint, warm.context, warm.caller.entity) == (route, "signed", BERLIN)
    assert shape(warm) == (["system", "user"] if raw else ["template", "system", "user"])
    assert warm.output_tokens > 0 and 0 < warm.first_token_us < 60e6
    assert rig.writers(warm) == {cold.request: warm.cached_tokens}
    (exposure,) = rig.read(Exposure, request=warm.request)
    assert (exposure.labels.type, exposure.labels.owner, exposure.consumer) == ("user", GULF, BERLIN)
    assert exposure.tokens == warm.segments[-1].tokens - 1


def test_scaffolding_alone_is_nobodys_exposure(rig):
    system = {"role": "system", "content": words("scaffold", 10)}
    for entity, question in ((GULF, "Apples?"), (BERLIN, "Pears?")):
        answer = rig.chat(
            [system, {"role": "user", "content": question}], rig.signed(entity, labels=PUBLIC_SYSTEM)
        )
    hit = rig.hit(answer["id"])
    assert hit.cached_tokens == hit.segments[0].tokens + hit.segments[1].tokens
    assert not rig.read(Exposure, request=hit.request)


def test_a_match_that_ends_inside_a_turn_exposes_just_that_part(rig):
    rig.server.flush_cache()
    for entity, country in ((GULF, "France"), (BERLIN, "Spain")):
        answer = rig.chat(
            [{"role": "user", "content": f"What is the capital of {country}?"}], rig.signed(entity)
        )
    hit = rig.hit(answer["id"])
    (exposure,) = rig.read(Exposure, request=hit.request)
    assert (exposure.start, exposure.tokens, exposure.labels.owner) == (0, 5, GULF)


def test_a_conversations_next_turn_keeps_its_boundaries_and_reuses_the_answer(rig):
    headers = rig.signed(GULF, conversation="c-1")
    messages = [
        {"role": "system", "content": words("turns", 8)},
        {"role": "user", "content": "Name a fruit."},
    ]
    answer = rig.chat(messages, headers, max_tokens=4)
    messages += [{"role": "assistant", "content": answer["choices"][0]["message"]["content"]}]
    following = rig.chat([*messages, {"role": "user", "content": "Another."}], headers)
    first, second = rig.hit(answer["id"]), rig.hit(following["id"])
    assert shape(second) == ["template", "system", "user", "output", "user"]
    assert [each.tokens for each in second.segments[:3]] == [each.tokens for each in first.segments]
    last = rig.reuses(second)[-1]
    assert (last.labels.type, last.writer, last.writer_segment, last.shared) == (
        "output",
        first.request,
        3,
        "project+user+conversation",
    )


def test_each_prompt_of_a_batch_is_a_request(rig):
    prompts = [token_ids("batch-a", 30), token_ids("batch-b", 20)]
    rig.generate(prompts[0][:10], rig.signed(GULF))
    body = {"input_ids": prompts, "sampling_params": {"max_new_tokens": 2}}
    answers = [each["meta_info"] for each in rig.server.post("/generate", body, rig.signed(BERLIN))]
    hits = [rig.hit(answer["id"]) for answer in answers]
    assert [(hit.prompt_tokens, hit.cached_tokens) for hit in hits] == [(30, 10), (20, 0)]
    assert [answer["cached_tokens"] for answer in answers] == [10, 0]

    answer = rig.server.post(
        "/v1/completions", {"model": "smol", "prompt": prompts, "max_tokens": 2}, rig.signed(GULF)
    )
    assert sum(hit.cached_tokens for hit in rig.hits(answer["id"], 2)) == cached(answer["usage"]) == 29 + 19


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


def long_stream(rig, prompt, rid):
    body = {"input_ids": prompt, "stream": True, "rid": rid}
    body["sampling_params"] = {"max_new_tokens": 600, "ignore_eos": True}
    response = rig.server.open("/generate", body, rig.signed(GULF))
    response.readline()
    return response


def test_a_writer_still_running_is_named_and_its_abort_is_recorded(rig):
    prompt = token_ids("running", 40)
    with long_stream(rig, prompt, "slow-writer"):
        reader = rig.hit(rig.generate(prompt, rig.signed(BERLIN))["id"])
        assert not [hit for hit in rig.read(Hit) if hit.private.request_id == "slow-writer"]
    writer = rig.hit("slow-writer")
    assert writer.status == "aborted" and 0 < writer.output_tokens < 600
    assert rig.writers(reader) == {writer.request: 39}


def test_concurrent_requests_each_get_the_servers_count_and_a_known_writer(rig):
    stem = token_ids("crowd", 40)
    prompts = [stem[: 10 * (n % 4 + 1)] + token_ids(f"crowd{n}", 10) for n in range(12)]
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


def test_a_caller_cannot_write_the_plugins_metadata(rig):
    params = {"max_new_tokens": 1, "custom_params": {"cacheledger.note": "{}", "cacheledger.sample": 3}}
    answer = rig.server.post("/generate", {"text": "Hello", "sampling_params": params}, rig.signed(GULF))
    assert rig.hit(answer["meta_info"]["id"]).caller.entity == GULF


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
    assert [rig.writers(hit) for hit in hits] == [{}, {}, {hits[1].request: 19}]


def test_other_routes_are_recorded_too(rig):
    before = len(rig.read(Hit))
    body = {"model": "smol", "query": words("score", 6), "items": [" yes"], "label_token_ids": [10, 11]}
    rig.server.post("/v1/score", body, rig.signed(BERLIN))
    rig.settle()
    assert (rig.read(Hit)[before].endpoint, rig.read(Hit)[before].caller.entity) == ("/v1/score", BERLIN)


def test_the_replays_cache_model_agrees_with_the_real_cache_under_eviction(rig):
    real, modelled = compare_with_cache_model(rig, seed=1, requests=30, page_size=1, capacity=CAPACITY)
    assert real == modelled


def test_the_isolation_canary_fails_in_observe_mode(rig):
    engine = EngineClient(rig.server.url, rig.home.key("context"), ProbeLimits(seconds=300))
    found = {check.name: check.result for check in check_isolation(engine, GULF, BERLIN, 32)}
    assert (found.pop("same_tenant_hit"), list(found.values())) == ("passed", ["failed"] * 4)


def test_a_planted_document_outlives_its_turn_and_conversation_in_observe_mode(rig):
    checks = check_contamination(
        EngineClient(rig.server.url, rig.home.key("context"), ProbeLimits(seconds=300)), GULF, 32
    )
    assert [next(checks).result for _ in range(2)] == ["failed", "failed"]


def test_readiness_predicts_the_enforcing_servers_hit_rates_within_two_points(rig, enforcing, ledger):
    """Each round of traffic fits the smaller of the two caches."""
    rounds = [mixed_traffic(teams, sessions=1) for teams in READINESS_TEAMS]
    calls = [call for each in rounds for call in each]

    def serve(server):
        served = []
        for each in rounds:
            server.server.flush_cache()
            for call in each:
                headers = {}
                if call.context:
                    token = sign_context(call.context, server.home.key("context"), now_ms() + 600_000)
                    headers["X-Cache-Context"] = token
                answer = server.chat(call.body["messages"], headers, max_tokens=1)
                served.append((answer["usage"]["prompt_tokens"], cached(answer["usage"])))
        server.hit(answer["id"])
        server.server.flush_cache()
        return hit_rates(calls, served)

    rig.settle()
    earlier = len(rig.read())
    observed = serve(rig)
    send(ledger, [*rig.read(EngineStart), *rig.read()[earlier:]], engine=ENGINE)
    for addition in ("", '[enforcement]\nmissing_id = "nearest"\n'):
        ledger.apply_policy(ENFORCED_POLICY + addition, "policy", "ana")
        report = run_report(ledger, administrator("ana"), "readiness")
        with enforcing.under_policy(addition):
            enforced = serve(enforcing)
        print(addition, observed, enforced, predicted_hit_rates(report))
        assert report.value("hit_rate_before") == observed["all"] > enforced["all"] + 0.04
        assert predicted_hit_rates(report) == pytest.approx(enforced, abs=0.02)
    assert report.table("shared_prompts").rows[0]["entities"] == [BERLIN, GULF]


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
