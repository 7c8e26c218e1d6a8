"""One question, asked by each generation route."""

import json
import urllib.error
import urllib.request
from typing import NamedTuple

import pytest

from cacheledger.core.context import Label
from tests.conformance.drivers import SGLANG, cached

RAW = ("/generate", "/v1/completions")
each_sglang_route = pytest.mark.parametrize("route", SGLANG.routes)
whole_and_streamed = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


class ResponseUsage(NamedTuple):
    id: str
    prompt: int
    cached: int


def labels(route, system, **of_question):
    """The system text is public, and the question has these labels."""
    if route in RAW:
        end = len(system) + 1
        return Label(end=end, type="system", scope="public"), Label(start=end, **of_question)
    return Label(message=0, scope="public"), Label(message=1, **of_question)


def body(route, system, question, stream=False, tokens=1):
    turn = [{"role": "user", "content": question}]
    text, usage = f"{system}\n{question}", {"stream_options": {"include_usage": True}} if stream else {}
    return {"model": "smol", "temperature": 0, "stream": stream} | {
        "/generate": {"text": text, "sampling_params": {"max_new_tokens": tokens, "temperature": 0}},
        "/v1/completions": {"prompt": text, "max_tokens": tokens, **usage},
        "/v1/chat/completions": {
            "messages": [{"role": "system", "content": system}, *turn],
            "max_tokens": tokens,
            **usage,
        },
        "/v1/responses": {"instructions": system, "input": question, "max_output_tokens": tokens + 2},
        "/v1/messages": {"system": system, "messages": turn, "max_tokens": tokens},
    }[route]


def ask(rig, route, system, question, headers, stream=False, **more):
    """What the caller sees."""
    answer = rig.server.post(route, body(route, system, question, stream) | more, headers)
    if route == "/v1/messages":
        message = answer[0]["message"] if stream else answer
        usage = message["usage"]
        for event in answer[1:] if stream else ():
            usage |= {name: value for name, value in (event.get("usage") or {}).items() if value is not None}
        read = usage.get("cache_read_input_tokens") or 0
        written = usage.get("cache_creation_input_tokens") or 0
        return ResponseUsage(message["id"], usage["input_tokens"] + read + written, read)
    last = answer[-1] if stream else answer
    if route == "/generate":
        return ResponseUsage(*(last["meta_info"][name] for name in ("id", "prompt_tokens", "cached_tokens")))
    if route == "/v1/responses":
        last = last.get("response", last)
        usage = last["usage"]
        return ResponseUsage(
            last["id"], usage["input_tokens"], usage["input_tokens_details"]["cached_tokens"]
        )
    return ResponseUsage(last["id"], last["usage"]["prompt_tokens"], cached(last["usage"]))


def greedy_text(server, route, system, question, headers=None):
    """The text of a greedy answer."""
    answer = server.post(route, body(route, system, question, tokens=6), headers)
    return {
        "/generate": lambda: answer["text"],
        "/v1/completions": lambda: answer["choices"][0]["text"],
        "/v1/chat/completions": lambda: answer["choices"][0]["message"]["content"],
        "/v1/responses": lambda: answer["output"][0]["content"][0]["text"],
        "/v1/messages": lambda: answer["content"][0]["text"],
    }[route]()


def public_tokens(rig, route, system):
    """By the server's tokenizer alone: the hit on the tokens that come before the question."""
    chat = f"<|im_start|>system\n{system}<|im_end|>\n<|im_start|>user\n"
    before = f"{system}\n" if route in RAW else chat
    return rig.rounded(len(rig.tokenize(before)))


def refusal(rig, route, sent, headers, method="POST"):
    """The status and message, read as the route's own clients read an error."""
    request = urllib.request.Request(
        rig.server.url + route,
        json.dumps(sent).encode(),
        {"Content-Type": "application/json", **headers},
        method=method,
    )
    with pytest.raises(urllib.error.HTTPError) as caught:
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=60).close()
    with caught.value as response:
        status, answer = response.code, json.load(response)
    if route == "/v1/messages":
        kind = {400: "invalid_request_error", 403: "permission_error"}[status]
        assert (answer["type"], answer["error"]["type"]) == ("error", kind)
        return status, answer["error"]["message"]
    return status, rig.engine.error_message(route, status, answer)
