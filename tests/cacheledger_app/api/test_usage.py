"""Usage that is posted, as records or as spans, is imported together and counts once."""

import json
import signal
import sys

import pytest
from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

from ingest.importers.usage import inbox
from tests.support.api import FILE, answer_of, api_client, bearer, new_token, problem_of
from tests.support.events import POLICY, hit, send, start
from tests.support.servers import Server, free_ports
from tests.support.usage import anthropic_body, span, trace_export

PROMPT = "my passport number is"


def usage_record(number, **more):
    counts = {"input_tokens": 1000, "cached_tokens": 400, "output_tokens": 10}
    names = {"id": f"chatcmpl-{number}", "provider": "openai", "model": "gpt-4o", "entity": "alpha"}
    return names | counts | {"timestamp": "2026-03-10T12:00:00+04:00"} | more


def call_span(number, parent=None):
    attributes = {"gen_ai__provider__name": "openai", "gen_ai__request__model": "gpt-4o"}
    return span(number, parent, **attributes, gen_ai__usage__input_tokens=100, gen_ai__input__messages=PROMPT)


def totals(client, **filters):
    summary = answer_of(client.post("/v1/reports/summary", json=filters))
    return summary["requests"], summary["prompt_tokens"], summary["cached_tokens"]


def imports_of(client):
    return answer_of(client.post("/v1/reports/imports", json={}))["imports"]


@pytest.fixture
def client(ledger):
    ledger.apply_policy(POLICY, "policy", "ann")
    return api_client(ledger)


def test_many_posts_become_one_import_and_a_retry_counts_once(client, ledger):
    for numbers in (*([number] for number in range(20)), [3], [4, 5]):
        answer_of(client.post("/v1/usage", json={"records": list(map(usage_record, numbers))}))
    assert answer_of(client.post("/v1/usage/import"))["added"] == 20
    sizes = ledger.sizes()
    answer_of(client.post("/v1/usage", json={"records": [usage_record(3)]}))
    assert answer_of(client.post("/v1/usage/import")) == {
        "added": 0,
        "repeats": 1,
        "skipped": 0,
        "refused_posts": 0,
    }
    hour = {"start": "2026-03-10T08:00:00Z", "end": "2026-03-10T09:00:00Z"}
    assert totals(client, entities=["alpha"], **hour) == (20, 20_000, 8000)
    assert len(imports_of(client)) == 1 and ledger.sizes() == sizes


def test_records_that_are_not_counted_are_said_to_be_skipped(client, ledger):
    send(ledger, [start(), hit()])
    empty = usage_record(1, input_tokens=0, cached_tokens=0, output_tokens=0)
    for records, added, skipped in (
        ([empty], 0, 1),
        ([empty, usage_record(2, model="m"), usage_record(3)], 1, 2),
    ):
        answer_of(client.post("/v1/usage", json={"records": records}))
        counts = answer_of(client.post("/v1/usage/import"))
        assert (counts["added"], counts["skipped"]) == (added, skipped)


def test_a_span_takes_its_owner_from_a_parent_in_a_later_post_and_its_prompt_is_never_stored(client, home):
    for each in (call_span(2, parent=1), span(1, cacheledger__entity="beta")):
        assert answer_of(client.post("/v1/traces", json=trace_export(each))) == {}
    queued = b"".join(each.read_bytes() for each in (home.folder / "inbox").iterdir())
    assert b"gpt-4o" in queued and PROMPT.encode() not in queued
    answer_of(client.post("/v1/usage/import"))
    assert totals(client, entities=["beta"]) == (1, 100, 0)


def test_what_an_import_would_refuse_is_refused_at_once(client, ledger, monkeypatch):
    for wrong in ({"cached_tokens": 1001}, {"timestamp": "0001-01-01T00:00:00Z"}):
        problem_of(
            client.post("/v1/usage", json={"records": [usage_record(1), usage_record(2, **wrong)]}), 422
        )
    for body in ([], {"resourceSpans": 1}, trace_export(call_span(1, parent=1))):
        problem_of(client.post("/v1/traces", json=body), 422)
    problem_of(
        client.post("/v1/traces", content=b"\xff", headers={"Content-Type": "application/x-protobuf"}), 422
    )
    good = {"records": [usage_record(1)]}
    problem_of(
        client.post("/v1/usage", json=good, headers=bearer(new_token(ledger, entities=("alpha",)))), 403
    )
    monkeypatch.setattr(inbox, "MAX_INBOX_BYTES", 100)
    problem_of(client.post("/v1/usage", json=good), 503)
    assert answer_of(client.post("/v1/usage/import"))["added"] == 0


def test_a_damaged_post_and_posts_that_conflict_hold_back_no_other(client, home):
    for each in (call_span(1, parent=2), call_span(2, parent=1), call_span(3)):
        answer_of(client.post("/v1/traces", json=trace_export(each)))
    (home.folder / "inbox/damaged.json").write_text("{")
    assert answer_of(client.post("/v1/usage/import")) == {
        "added": 3,
        "repeats": 0,
        "skipped": 0,
        "refused_posts": 1,
    }
    assert [each.name for each in (home.folder / "inbox").glob("[!.]*")] == ["damaged.refused"]


def test_a_file_is_imported_moved_and_voided(client):
    file = {"content": json.dumps(anthropic_body(id="msg_1")), "headers": FILE}
    assert answer_of(client.post("/v1/imports?format=anthropic&dry_run=true", **file))["added"] == 1
    assert imports_of(client) == []
    [made] = answer_of(client.post("/v1/imports?format=anthropic&name=june.jsonl", **file))["imports"]
    moved = answer_of(client.post(f"/v1/imports/{made['id']}/move", json={"entity": "beta", "reason": "why"}))
    assert moved == {"moved_from": [{"entity": None, "project": None}]}
    assert totals(client, entities=["beta"])[0] == 1
    answer_of(client.post(f"/v1/imports/{made['id']}/void", json={"reason": "why"}))
    assert totals(client)[0] == 0
    refused = client.post("/v1/imports?format=anthropic&name=june.jsonl", content="{]", headers=FILE)
    assert problem_of(refused, 422)["detail"].startswith("june.jsonl")


def test_an_unmodified_exporter_reaches_the_command_which_imports_when_it_stops(client, ledger, monkeypatch):
    [port], server = free_ports(1), Server(ledger.home.folder / "api.log")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://127.0.0.1:{port}")
    token = new_token(ledger, ["finance"])
    command = [sys.executable, "-m", "cacheledger", "--home", ledger.home.folder, "api", "--require-token"]
    server.launch([*command, "--port", str(port)], lambda: "The API is at" in server.log.read_text())
    process, tracing = server.process, TracerProvider()
    try:
        exporter = OTLPSpanExporter(headers=bearer(token), compression=Compression.Gzip)
        tracing.add_span_processor(SimpleSpanProcessor(exporter))
        tracer = tracing.get_tracer("test")
        call = {"gen_ai.provider.name": "openai", "gen_ai.request.model": "gpt-4o"}
        call |= {"gen_ai.usage.input_tokens": 2000, "gen_ai.usage.cache_read.input_tokens": 1024}
        with tracer.start_as_current_span("agent", attributes={"cacheledger.entity": "gamma"}):
            for _ in range(3):
                tracer.start_span("chat", attributes=call).end()
        tracing.shutdown()
    finally:
        server.end(signal.SIGTERM)
    assert process.returncode == 0 and server.log.read_text().count("POST post_spans: 200") == 4
    assert totals(client, entities=["gamma"]) == (3, 6000, 3072) and len(imports_of(client)) == 1
