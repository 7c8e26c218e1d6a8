"""vLLM's own KV events, which go to routers, hold nothing that the plugin put there."""

import json
import subprocess

import pytest

from cacheledger.core.context import Label
from tests.conformance.drivers import VLLM
from tests.conformance.rig import BERLIN, GULF, token_ids
from tests.support import vllm
from tests.support.servers import wait_until

SUBSCRIBER = """
import json, sys, msgspec, zmq
socket = zmq.Context().socket(zmq.SUB)
socket.connect(sys.argv[1])
socket.subscribe(b"")
while True:
    for event in msgspec.msgpack.decode(socket.recv_multipart()[-1])[1]:
        print(json.dumps(event, default=repr), flush=True)
"""


@pytest.fixture
def published(enforcing, tmp_path):
    """A function that gives the store events since it was last called."""
    heard, read, sent = tmp_path / "heard", 0, []

    def events():
        return [json.loads(line) for line in heard.read_text().split("\n")[:-1]]

    def since_last():
        nonlocal read
        markers = []

        def marker_heard():
            markers.append(token_ids(f"{tmp_path}{read}.{len(markers)}", 16))
            enforcing.generate(markers[-1], enforcing.signed(GULF), 1)
            return any(each.get("token_ids") in markers for each in events())

        wait_until(marker_heard, "the router to hear a store")
        sent.extend(markers)
        new = events()[read:]
        read += len(new)
        return [each for each in new if each["type"] == "BlockStored" and each["token_ids"] not in sent]

    command = [vllm.PYTHON, "-I", "-c", SUBSCRIBER, f"ipc://{VLLM.KV_EVENTS}"]
    with (
        heard.open("w") as out,
        subprocess.Popen(command, stdout=out, cwd=enforcing.server.working_directory) as router,
    ):
        try:
            since_last()
            yield since_last
        finally:
            router.kill()


def extra_keys(events):
    return [keys for each in events for keys in each.get("extra_keys") or () if keys]


def test_they_are_off_unless_the_operator_turns_them_on(observing, enforcing):
    started = ["Starting ZMQ publisher" in each.server.log.read_text() for each in (observing, enforcing)]
    assert started == [False, True]


def test_they_hold_the_prompts_own_tokens_and_the_callers_own_salt_but_no_fork(enforcing, published):
    rig, prompt = enforcing, token_ids("published", 49)
    public = (Label(end=20, type="system", scope="public"),)
    for entity, tokens in ((GULF, prompt[:48]), (BERLIN, prompt[16:48])):
        rig.generate(prompt, rig.signed(entity, labels=public), 1)
        events = published()
        assert [each["token_ids"] for each in events] == [tokens] and not extra_keys(events)

    rig.generate(prompt, rig.signed(GULF, labels=public), 1, cache_salt="mine")
    assert extra_keys(published()) == [["mine"]]


def test_a_full_report_of_a_hit_holds_no_fork_either(enforcing, published):
    prompt, headers = token_ids("reported", 33), enforcing.signed(GULF)
    for _ in range(2):
        enforcing.generate(prompt, headers, 1, vllm_xargs={"kv_cache_report_mode": "full"})
    events = published()
    assert [each["token_ids"] for each in events] == [prompt[:32]] * 2 and not extra_keys(events)


def test_a_secret_is_not_published(enforcing, published):
    prompt, secret = token_ids("unpublished", 65), (Label(start=40, sensitivity="secret"),)
    enforcing.generate(prompt, enforcing.signed(GULF, labels=secret), 1)
    assert [each["token_ids"] for each in published()] == [prompt[:32]]
