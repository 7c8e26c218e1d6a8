"""Real SGLang with 16-token pages, prefill in chunks of 64, a template that shows
tools, and an operator's own KV event publisher."""

import json
import os
import signal
import subprocess

import pytest

from cacheledger.core.context import Label
from cacheledger.core.events import EngineStart, EngineStop, EventLoss, Eviction, Exposure, Store
from tests.conformance.drivers import SGLANG, cached
from tests.conformance.rig import BERLIN, GULF, serving, shape, token_ids, words
from tests.sglang_hooks.real.replay import compare_with_cache_model
from tests.support import sglang
from tests.support.servers import free_ports, wait_until

pytestmark = pytest.mark.sglang

CAPACITY = 768
TEMPLATE = """
{%- for message in messages %}
{{- '<|im_start|>' + message.role + '\\n' + (message.content or '') | trim }}
{%- if loop.first and tools %}{{ '\\nTools: ' + tools | tojson }}{% endif %}
{%- for call in message.tool_calls or [] %}{{ '\\nCall: ' + call.function | tojson }}{% endfor %}
{{- '<|im_end|>\\n' }}
{%- endfor %}
{{- '<|im_start|>assistant\\n' }}"""
SUBSCRIBER = """
import sys, msgspec, zmq
socket = zmq.Context().socket(zmq.SUB)
socket.bind(sys.argv[1])
socket.subscribe(b"")
while True:
    for event in msgspec.msgpack.decode(socket.recv_multipart()[-1])[1]:
        print(event.get("token_ids"), flush=True)
"""


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    folder = tmp_path_factory.mktemp("paged")
    (folder / "tools.jinja").write_text(TEMPLATE)
    (port,) = free_ports(1)
    flags = (
        *(
            "--page-size",
            "16",
            "--chunked-prefill-size",
            "64",
            "--chat-template",
            str(folder / "tools.jinja"),
        ),
        *("--max-total-tokens", str(CAPACITY), "--context-length", "768"),
        *("--kv-events-config", json.dumps({"publisher": "zmq", "endpoint": f"tcp://127.0.0.1:{port}"})),
    )
    variables = {"CACHELEDGER_TRUSTED_GATEWAY": 1}
    with serving(folder, (*flags, *SGLANG.three_layers), **variables) as started:
        started.router = f"tcp://127.0.0.1:{port}"
        yield started


def test_a_cold_prompt_prefilled_in_chunks_has_nothing_cached_and_a_repeat_rounds_down_to_a_page(rig):
    prompt = token_ids("chunked", 200)
    answers = [rig.generate(prompt, rig.signed(entity)) for entity in (GULF, BERLIN)]
    cold, warm = (rig.hit(answer["id"]) for answer in answers)
    assert [cold.cached_tokens, warm.cached_tokens] == [each["cached_tokens"] for each in answers] == [0, 192]
    assert [store.tokens for store in rig.read(Store, writer=cold.request)] == [64, 64, 64]
    assert rig.writers(warm) == {cold.request: 192}


def test_the_replays_cache_model_agrees_with_the_real_paged_cache(rig):
    # Only the hits agree: each chunk is a leaf of its own, so SGLang evicts in finer steps than the model.
    compare_with_cache_model(rig, seed=2, requests=20, page_size=16, capacity=CAPACITY)


def test_an_agents_prompt_has_the_same_segments_on_every_conversational_route(rig):
    schema = {"type": "object", "properties": {"city": {"type": "string"}}}
    tool = {"name": "weather", "description": "Tells the weather in a city.", "parameters": schema}
    call = {"name": "weather", "arguments": '{"city": "Dubai"}'}
    system, question, result = words("agent", 5), "weather", "Sunny, 41 degrees."
    headers = rig.signed(GULF, conversation="c-7")
    messages = [
        {"role": "system", "content": system},
        {"role": "user", "content": question},
        {"role": "assistant", "tool_calls": [{"id": "t1", "type": "function", "function": call}]},
        {"role": "tool", "tool_call_id": "t1", "content": result},
    ]
    chat = rig.chat(messages, headers, tools=[{"type": "function", "function": tool}])
    items = [
        messages[1],
        {"type": "function_call", "call_id": "t1", **call},
        {"type": "function_call_output", "call_id": "t1", "output": result},
    ]
    body = {
        "instructions": system,
        "input": items,
        "tools": [{"type": "function", **tool}],
        "max_output_tokens": 4,
    }
    response = rig.server.post("/v1/responses", {"model": "smol", **body}, headers)
    blocks = [
        messages[1],
        {
            "role": "assistant",
            "content": [{"type": "tool_use", "id": "t1", "name": "weather", "input": {"city": "Dubai"}}],
        },
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "t1", "content": result}]},
    ]
    tools = [{"name": "weather", "description": tool["description"], "input_schema": schema}]
    body = {"model": "smol", "system": system, "messages": blocks, "tools": tools, "max_tokens": 2}
    message = rig.server.post("/v1/messages", body, headers)
    for answer in (chat, response, message):
        hit = rig.hit(answer["id"])
        assert shape(hit) == ["template", "system", "tools", "user", "tool_input", "tool_output"]
        assert hit.segments[2].tokens > 30 > hit.segments[3].tokens
        assert set(hit.reuse_key) == {"tools"}


def test_a_document_inside_a_message_is_its_owners_segment(rig):
    document = words("contract", 40)
    labels = (
        Label(message=0, scope="public"),
        Label(message=1, end=len(document), type="document", owner=BERLIN, document="policy-9"),
    )
    for question in ("Who signed?", "When does it end?"):
        messages = [
            {"role": "system", "content": "Answer."},
            {"role": "user", "content": f"{document}\n{question}"},
        ]
        answer = rig.chat(messages, rig.signed(GULF, labels=labels))
    hit = rig.hit(answer["id"])
    assert shape(hit) == ["template", "system", "document", "user"]
    assert hit.cached_tokens == cached(answer["usage"]) > 32
    assert {(each.labels.owner, each.consumer) for each in rig.read(Exposure, request=hit.request)} == {
        (BERLIN, GULF)
    }


def test_a_trusted_gateway_needs_no_signature(rig):
    hit = rig.hit(rig.generate("Hello", {"X-Cache-Context": json.dumps({"entity": BERLIN})})["id"])
    assert (hit.context, hit.caller.entity) == ("gateway", BERLIN)


def test_the_operators_own_publisher_still_gets_the_events(rig, tmp_path):
    heard = tmp_path / "heard"
    prompts = []

    def published():
        prompts.append(token_ids(f"router{len(prompts)}", 32))
        rig.hit(rig.generate(prompts[-1], rig.signed(GULF), 1)["id"])
        return any(str(prompt) in heard.read_text() for prompt in prompts)

    with (
        heard.open("w") as out,
        subprocess.Popen([sglang.PYTHON, "-c", SUBSCRIBER, rig.router], stdout=out) as router,
    ):
        try:
            wait_until(published, "the router to hear a store")
        finally:
            router.kill()


def test_serving_outlives_its_tracker_and_the_loss_shows(rig):
    prompt = token_ids("orphan", 64)
    rig.hit(rig.generate(prompt, rig.signed(GULF))["id"])
    assert not rig.read(EventLoss)
    (tracker,) = rig.server.tracker_pids()
    os.kill(tracker, signal.SIGKILL)
    assert rig.generate(prompt, rig.signed(GULF))["cached_tokens"] == 48

    (loss,) = wait_until(lambda: rig.read(EventLoss), "the loss")
    assert loss.reason == "tracker restarted"
    assert len(rig.read(EngineStart)) == 2 and not rig.read(EngineStop)
    hit = rig.hit(rig.generate(prompt, rig.signed(BERLIN))["id"])
    assert rig.writers(hit) == {None: 48}

    longer = prompt + token_ids("orphan's tail", 40)
    writer, reader = (rig.hit(rig.generate(longer, rig.signed(each))["id"]) for each in (GULF, BERLIN))
    assert rig.writers(reader) == {None: 64, writer.request: 32}


def test_a_stopped_server_closes_what_it_held_and_says_that_it_stopped(rig):
    rig.server.stop()
    wait_until(lambda: rig.read(EngineStop), "the stop event")
    assert rig.read(Eviction)[-1].cause == "restart"
