"""One enforcing server with two HTTP workers, a host tier and SGLang's own file storage."""

import json
import os
import re
import signal
from contextlib import closing
from http.client import HTTPConnection

import pytest

from cacheledger.core.context import Label
from cacheledger.core.controls import ControlTarget
from cacheledger.core.events import EngineStart, EventLoss, Hit, PurgeProgress
from tests.conformance.purging import PUBLIC, SHARED, WHOLE, ask, start_purge
from tests.conformance.rig import BERLIN, GULF, enforcing_server, token_ids
from tests.conformance.routes import refusal
from tests.support import host_tier_on_cpu
from tests.support.servers import wait_until
from tests.support.sglang import ADMIN_KEY, AS_ADMIN, CHECKOUT

pytestmark = pytest.mark.sglang

PAGE = 16
STORAGE = {
    "hicache_storage_backend": "file",
    "hicache_storage_backend_extra_config_json": '{"prefetch_threshold": 16}',
    "hicache_storage_prefetch_policy": "wait_complete",
}


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    folder = tmp_path_factory.mktemp("storage")
    flags = [*host_tier_on_cpu.FLAGS, "--tokenizer-worker-num", "2", "--page-size", str(PAGE)]
    flags += ["--admin-api-key", ADMIN_KEY]
    flags += ["--hicache-storage-backend", "file", "--hicache-storage-prefetch-policy", "wait_complete"]
    flags += ["--hicache-storage-backend-extra-config", STORAGE["hicache_storage_backend_extra_config_json"]]
    path = f"{CHECKOUT}{os.pathsep}{host_tier_on_cpu.install(folder / 'plugins')}"
    with enforcing_server(
        folder, flags, PYTHONPATH=path, SGLANG_HICACHE_FILE_BACKEND_STORAGE_DIR=folder / "pages"
    ) as rig:
        wait_until(lambda: rig.server.log.read_text().count("ready to roll") == 2, "both workers", 120)
        rig.workers = [int(pid) for pid in re.findall(r"worker process (\d+),", rig.server.log.read_text())]
        rig.pages = folder / "pages"
        yield rig


def post_to(rig, worker, path, body, headers):
    """The status and answer of one worker. The other is paused while the connection is accepted."""
    with closing(HTTPConnection("127.0.0.1", rig.server.port, timeout=60)) as connection:
        other = rig.workers[1 - worker]
        os.kill(other, signal.SIGSTOP)
        try:
            connection.request("GET", "/model_info")
            connection.getresponse().read()
        finally:
            os.kill(other, signal.SIGCONT)
        connection.request("POST", path, json.dumps(body), {"Content-Type": "application/json", **headers})
        response = connection.getresponse()
        return response.status, json.load(response)


def cached_on(rig, worker, topic, headers):
    body = {"input_ids": token_ids(topic, 33), "sampling_params": {"max_new_tokens": 1}}
    status, answer = post_to(rig, worker, "/generate", body, headers)
    assert status == 200, answer
    return answer["meta_info"]["cached_tokens"]


def page_count(rig):
    return len(list(rig.pages.rglob("*.bin")))


def leave_only_storage(rig, pages):
    wait_until(lambda: page_count(rig) >= pages, "the pages to be written", 30)
    rig.server.flush_cache()


def test_neither_warm_up_is_a_request_and_the_contract_has_the_storage_tier(rig):
    (start,) = rig.read(EngineStart)
    assert start.contract.tiers == ("device", "host", "storage") and not start.warnings
    assert "passed the self-check: hooks, fork, storage keys" in rig.server.log.read_text()
    rig.settle()
    assert [hit.caller.entity for hit in rig.read(Hit)] == [GULF]


def test_storage_serves_each_caller_only_its_own_scope_and_the_same_output(rig):
    before = page_count(rig)
    cold = ask(rig, "stored", "ana", new_tokens=6)
    found = []
    for user, entity in (("ana", GULF), ("bo", GULF), ("ana", BERLIN)):
        leave_only_storage(rig, before + WHOLE // PAGE)
        answer = ask(rig, "stored", user, entity, new_tokens=6)
        assert answer["output_ids"] == cold["output_ids"]
        hit = rig.hit(answer["id"])
        found.append((hit.cached_tokens, hit.cached_storage))
    assert found == [(WHOLE, WHOLE), (SHARED, SHARED), (PUBLIC, PUBLIC)]


def test_a_read_from_storage_continues_a_match_in_memory(rig):
    before = page_count(rig)
    ask(rig, "continued", "ana")
    leave_only_storage(rig, before + WHOLE // PAGE)
    ask(rig, "continued", "ana", BERLIN)
    wait_until(
        lambda: page_count(rig) >= before + (2 * WHOLE - PUBLIC) // PAGE, "the pages to be written", 30
    )
    hit = rig.hit(ask(rig, "continued", "ana")["id"])
    assert (hit.cached_tokens, hit.cached_storage) == (WHOLE, WHOLE - PUBLIC)


def test_what_policy_keeps_out_of_storage_is_never_written_there(rig):
    labels = (
        Label(end=32, type="system", scope="public", sensitivity="public"),
        Label(start=32, sensitivity="personal"),
    )
    headers, before = rig.signed(GULF, labels=labels), page_count(rig)
    with rig.under_policy('[sensitivities.personal]\ntiers = ["device", "host"]\n'):
        answer = rig.generate(token_ids("personal", 81), headers)
    assert [each.cause for each in rig.decision(answer["id"]).restrictions] == ["tier"]
    leave_only_storage(rig, before + 2)
    assert page_count(rig) == before + 2
    assert rig.generate(token_ids("personal", 81), headers)["cached_tokens"] == 32


def test_a_purge_ends_reuse_from_storage_and_never_reports_it_empty(rig):
    before = page_count(rig)
    ask(rig, "purged", "cy")
    leave_only_storage(rig, before + WHOLE // PAGE)
    purge = start_purge(rig, entity=GULF, person="cy")
    assert ask(rig, "purged", "cy")["cached_tokens"] == SHARED
    reports = wait_until(lambda: rig.read(PurgeProgress, purge=purge), "the purge's report", 30)
    assert all(each.unobserved and "storage" not in each.evicted for each in reports)


def test_only_the_storage_tier_that_the_engine_started_with_can_be_attached(rig):
    other = STORAGE | {"hicache_storage_backend": "mooncake"}
    status, message = refusal(rig, "/hicache/storage-backend", other, AS_ADMIN, "PUT")
    assert status == 400 and "did not start with" in message
    before = page_count(rig)
    ask(rig, "attached", "ana")
    leave_only_storage(rig, before + WHOLE // PAGE)
    for method, body in (("DELETE", {}), ("PUT", STORAGE)):
        rig.server.open("/hicache/storage-backend", body, AS_ADMIN, method).close()
    assert [ask(rig, "attached", "ana", each)["cached_tokens"] for each in (BERLIN, GULF)] == [PUBLIC, WHOLE]


def test_workers_share_within_a_scope_and_not_beyond(rig):
    callers = ((0, GULF), (1, GULF), (1, BERLIN), (0, BERLIN))
    assert [cached_on(rig, worker, "workers", rig.signed(entity)) for worker, entity in callers] == [
        0,
        32,
        0,
        32,
    ]


def test_every_worker_obeys_a_switch_once_it_is_acknowledged(rig):
    cached_on(rig, 0, "switched", rig.signed(GULF))
    switch = rig.admin_action("switch_off", ControlTarget())
    assert [cached_on(rig, worker, "switched", rig.signed(GULF)) for worker in (0, 1)] == [0, 0]
    rig.admin_action("switch_on", switch)
    assert [cached_on(rig, worker, "switched", rig.signed(GULF)) for worker in (0, 1)] == [32, 32]


@pytest.mark.parametrize("worker", [0, 1])
def test_every_worker_refuses_with_the_right_status(rig, worker):
    headers = rig.signed(BERLIN, labels=(Label(sensitivity="personal"),))
    status, answer = post_to(rig, worker, "/generate", {"text": "Hello", "stream": True}, headers)
    assert status == 403 and "personal data of berlin-insurer" in answer["error"]["message"]


@pytest.mark.parametrize("updater", [0, 1])
def test_a_weight_update_through_one_worker_ends_reuse_through_the_other(rig, updater):
    topic, headers, other = f"weights-{updater}", rig.signed(GULF), 1 - updater
    assert [cached_on(rig, other, topic, headers) for _ in range(2)] == [0, 32]
    update = {"new_version": "v2", "abort_all_requests": False}
    assert post_to(rig, updater, "/update_weight_version", update, AS_ADMIN)[0] == 200
    assert [cached_on(rig, worker, topic, headers) for worker in (other, updater)] == [0, 32]


def test_nothing_was_lost(rig):
    rig.settle()
    assert not rig.read(EventLoss) and "cacheledger: fault" not in rig.server.log.read_text()
