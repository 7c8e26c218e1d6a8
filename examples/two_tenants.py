"""Serve two tenants from a real SGLang or vLLM on the CPU, and watch its events arrive in a ledger.

make sglang-demo                  # or vllm-demo; or, after make sglang-install or vllm-install:
python examples/two_tenants.py {sglang,vllm} [--home FOLDER]
"""

import argparse
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from cacheledger.clock import now_ms
from cacheledger.core.context import CONTEXT_HEADER, Context, sign_context
from cacheledger.home import Home
from ingest.consumer.pipeline import drain_spool
from ledger.access import EVERYONE
from ledger.analytics.reader import LedgerReader
from ledger.ledger import Ledger


class Engine(NamedTuple):
    name: str
    module_and_command: str
    """The arguments of `python -m`, up to the model's folder."""
    flags: str
    variables: dict[str, str]
    ready_line: bytes

    @property
    def folder(self) -> Path:
        chosen = os.environ.get(f"CACHELEDGER_{self.name.upper()}_ENV")
        return Path(chosen or Path.home() / ".cache/cacheledger" / self.name.lower())


ENGINES = {
    "sglang": Engine(
        "SGLang",
        "sglang.launch_server --model-path",
        """--device cpu --attention-backend torch_native --disable-overlap-schedule --grammar-backend none
        --sleep-on-idle --max-total-tokens 4096 --context-length 2048 --enable-cache-report""",
        {"SGLANG_PLATFORM": "plain_cpu"},
        b"ready to roll",
    ),
    "vllm": Engine(
        "vLLM",
        "vllm.entrypoints.cli.main serve",
        """--enforce-eager --max-model-len 2048 --max-num-seqs 8 --block-size 16
        --kv-cache-memory-bytes 200000000 --enable-prompt-tokens-details""",
        {
            "PLAIN_CPU_PLATFORM": "1",
            "VLLM_NO_USAGE_STATS": "1",
            "DO_NOT_TRACK": "1",
            "VLLM_HOST_IP": "127.0.0.1",
            "GLOO_SOCKET_IFNAME": "lo",
            "VLLM_WORKER_MULTIPROC_METHOD": "fork",
            "OMP_NUM_THREADS": "1",
        },
        b"Application startup complete",
    ),
}
CHECKOUT = Path(__file__).resolve().parents[1]
FLAGS = "--served-model-name smol --host 127.0.0.1 --dtype float32"
POLICY = """effective = 2020-01-01

[jurisdictions.AE]
[jurisdictions.DE]

[entities.gulf-bank]
jurisdiction = "AE"

[entities.berlin-insurer]
jurisdiction = "DE"

[engines.dubai-1]
jurisdiction = "AE"

[segments.system]
scope = "public"
"""
SYSTEM = "You are the claims assistant of an insurance group. Answer in one short sentence."
TRAFFIC = [
    ("gulf-bank", "Which papers does a motor claim need?"),
    ("gulf-bank", "Which papers does a motor claim need?"),
    ("berlin-insurer", "Summarise claim 4471: water damage in a cellar."),
    ("gulf-bank", "Summarise claim 4471: water damage in a cellar."),
]


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def serve(engine: Engine, home: Home) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("CACHELEDGER_")}
    # The plugin needs only these two.
    environment |= {"CACHELEDGER_HOME": str(home.folder), "CACHELEDGER_ENGINE": "dubai-1"}
    environment |= {"PYTHONPATH": str(CHECKOUT), "PYTHONDONTWRITEBYTECODE": "", "OMP_WAIT_POLICY": "PASSIVE"}
    command = [str(engine.folder / "bin/python"), "-m", *engine.module_and_command.split()]
    command += [str(engine.folder / "model"), *FLAGS.split(), *engine.flags.split(), "--port", str(port)]
    log = home.folder / f"{engine.name.lower()}.log"
    print(f"Starting {engine.name}, which takes about a minute. Its log is {log}")
    with log.open("wb") as output:
        server = subprocess.Popen(
            command,
            env=environment | engine.variables,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        while engine.ready_line not in log.read_bytes() or not is_listening(port):
            if server.poll() is not None:
                sys.exit(f"{engine.name} did not start; see {log}")
            time.sleep(0.5)
        yield f"http://127.0.0.1:{port}"
    finally:
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()


def ask(url: str, home: Home, entity: str, question: str) -> str:
    """Returns the id of the response."""
    context = sign_context(
        Context(entity, project="claims", user="u-1"), home.key("context"), now_ms() + 60_000
    )
    messages = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": question}]
    body = json.dumps({"model": "smol", "messages": messages, "max_tokens": 8}).encode()
    headers = {"Content-Type": "application/json", CONTEXT_HEADER: context}
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(urllib.request.Request(f"{url}/v1/chat/completions", body, headers)) as response:
        answer = json.load(response)
    cached = (answer["usage"]["prompt_tokens_details"] or {}).get("cached_tokens", 0)
    print(f"\n{entity}: {question}\n  engine  {cached} of {answer['usage']['prompt_tokens']} tokens cached")
    return str(answer["id"])


def show(ledger: Ledger, request_id: str) -> None:
    for _ in range(100):
        drain_spool(ledger, ledger.home.spool)
        with LedgerReader(ledger, EVERYONE) as reader:
            query = "SELECT hits.* FROM hits JOIN private USING (request) WHERE request_id = $id"
            for hit in reader.rows(query, id=request_id):
                print(f"  ledger  {hit['cached_tokens']} of {hit['prompt_tokens']} tokens cached")
                for row in reader.rows("FROM reuses WHERE request = $r ORDER BY entry", r=hit["request"]):
                    kind = "exposure" if row["exposure"] else "reuse"
                    print(f"    {kind:9}{row['tokens']:3} {row['type']} tokens from {row['writer_entity']}")
                query = "SELECT DISTINCT code, owner FROM findings WHERE $r = coalesce(request, writer)"
                for row in reader.rows(f"{query} ORDER BY code", r=hit["request"]):
                    print(f"    finding  {row['code']}: the data is {row['owner']}'s")
                return
        time.sleep(0.2)
    sys.exit("The request's events did not arrive.")


def main() -> None:
    parser = argparse.ArgumentParser(description="Serve two tenants from a real engine on the CPU.")
    parser.add_argument("engine", choices=ENGINES)
    parser.add_argument(
        "--home", type=Path, help="a new or empty folder for the ledger (default: a temporary one)"
    )
    arguments = parser.parse_args()
    engine = ENGINES[arguments.engine]
    if not (engine.folder / "ready").exists():
        parser.error(f"{engine.name} is not installed; run `make {arguments.engine}-install`")
    home = Home((arguments.home or Path(tempfile.mkdtemp(prefix="cacheledger-"))).absolute())
    if home.folder.exists() and any(home.folder.iterdir()):
        parser.error(f"{home.folder} is not empty, and this example would replace its policy")
    home.make()
    (policy := home.folder / "policy.toml").write_text(POLICY)
    command = [sys.executable, "-m", "cacheledger", "--home", str(home.folder)]
    local = {name: value for name, value in os.environ.items() if not name.startswith("CACHELEDGER_")}
    subprocess.run([*command, "policy", "apply", str(policy)], env=local, check=True)
    with Ledger(home) as ledger, serve(engine, home) as url:
        for entity, question in TRAFFIC:
            show(ledger, ask(url, home, entity, question))
    print(f"\nSee more with:  {Path(sys.executable).with_name('cacheledger')} --home {home.folder} dashboard")


if __name__ == "__main__":
    main()
