"""`cacheledger bridge` and `doctor` on each real engine. `probe` has a module of its own."""

import json
import subprocess
from contextlib import contextmanager

from cacheledger.core.events import EngineStart, Hit
from tests.conformance.rig import GULF, require, token_ids
from tests.support.command import answer
from tests.support.events import send

COUNTS = ("requests", "prompt_tokens", "cached_tokens", "output_tokens")


@contextmanager
def bridged(rig, ledger, folder):
    """Fills the dict with the bridge of the block's requests, from a ledger that holds only those."""

    def scrape(name):
        rig.settle()
        with rig.server.open("/metrics") as response:
            (folder / name).write_bytes(response.read())
        return folder / name, len(rig.read(Hit))

    before, earlier = scrape("before")
    yield (report := {})
    after, _ = scrape("after")
    send(ledger, [rig.read(EngineStart)[-1], *rig.read(Hit)[earlier:]])
    report |= answer(ledger.home, "bridge", "--before", before, "--metrics", after)


def test_the_bridge_explains_the_servers_own_counters(enforcing, ledger, tmp_path):
    headers = enforcing.signed(GULF)
    with bridged(enforcing, ledger, tmp_path) as report:
        for _ in range(2):
            enforcing.generate(token_ids("bridge", 40), headers)
        body = {"model": "smol", "prompt": token_ids("samples", 40), "n": 3, "max_tokens": 2}
        enforcing.hit(enforcing.server.post("/v1/completions", body, headers)["id"])
    assert [row["step"] for row in report["steps"]] == ["ledger", "samples", "unexplained", "engine"]
    assert [report[f"unexplained_{each}"] for each in COUNTS] == [0] * 4


def test_the_bridge_explains_a_request_that_its_caller_left(enforcing, ledger, tmp_path):
    body = {"model": "smol", "prompt": token_ids("left", 40), "max_tokens": 900, "ignore_eos": True}
    with bridged(enforcing, ledger, tmp_path) as report:
        with enforcing.server.open(
            "/v1/completions", body | {"stream": True}, enforcing.signed(GULF)
        ) as left:
            request_id = json.loads(left.readline().removeprefix(b"data: "))["id"]
        assert enforcing.hit(request_id).status == "aborted"
    assert [report[f"unexplained_{each}"] for each in COUNTS[:3]] == [0] * 3
    assert "aborted_later" in [row["step"] for row in report["leads"]]  # It may leave a few output tokens.


def test_doctor_finds_the_engine_and_the_plugin_in_their_environment(engine):
    require(engine)
    code = "from cacheledger_app.doctor.engine_software import check_software\n"
    code += "for each in check_software(enforcing=True): print(each.check, each.status)"
    installed = engine.installation
    printed = subprocess.check_output([installed.PYTHON, "-c", code], env=installed.environment(), text=True)
    assert printed == f"{engine.name} ok\n"
