"""Serve two tenants from a real SGLang on the CPU, and watch its events arrive in a ledger.

make sglang-demo                  # or, after scripts/sglang-cpu-install:
python examples/sglang_cpu.py [--home FOLDER]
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

from cacheledger.clock import now_ms
from cacheledger.core.context import CONTEXT_HEADER, Context, sign_context
from cacheledger.home import Home
from ingest.consumer.pipeline import drain_spool
from ledger.access import EVERYONE
from ledger.analytics.reader import LedgerReader
from ledger.ledger import Ledger

CHECKOUT = Path(__file__).resolve().parents[1]
SGLANG = Path(os.environ.get("CACHELEDGER_SGLANG_ENV") or Path.home() / ".cache/cacheledger/sglang")
FLAGS = """--served-model-name smol --host 127.0.0.1 --device cpu --attention-backend torch_native
--dtype float32 --disable-overlap-schedule --grammar-backend none --sleep-on-idle --max-total-tokens 4096
--context-length 2048 --enable-cache-report"""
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


@contextmanager
def sglang_server(home: Home) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("CACHELEDGER_")}
    # The plugin needs only these two.
    environment |= {"CACHELEDGER_HOME": str(home.folder), "CACHELEDGER_ENGINE": "dubai-1"}
    environment |= {
        "SGLANG_PLATFORM": "plain_cpu",
        "PYTHONPATH": str(CHECKOUT),
        "PYTHONDONTWRITEBYTECODE": "",
    }
    command = [
        str(SGLANG / "bin/python"),
        "-m",
        "sglang.launch_server",
        "--model-path",
        str(SGLANG / "model"),
    ]
    log = home.folder / "sglang.log"
    print(f"Starting SGLang, which takes about a minute. Its log is {log}")
    with log.open("wb") as output:
        server = subprocess.Popen(
            [*command, *FLAGS.split(), "--port", str(port)],
            env=environment | {"OMP_WAIT_POLICY": "PASSIVE"},
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        while b"ready to roll" not in log.read_bytes():
            if server.poll() is not None:
                sys.exit(f"SGLang did not start; see {log}")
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
    print(f"\n{entity}: {question}\n  SGLang  {cached} of {answer['usage']['prompt_tokens']} tokens cached")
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
    parser = argparse.ArgumentParser(description="Serve two tenants from a real SGLang on the CPU.")
    parser.add_argument(
        "--home", type=Path, help="a new or empty folder for the ledger (default: a temporary one)"
    )
    home = Home((parser.parse_args().home or Path(tempfile.mkdtemp(prefix="cacheledger-"))).absolute())
    if not (SGLANG / "ready").exists():
        parser.error("SGLang is not installed; run `make sglang-install`")
    if home.folder.exists() and any(home.folder.iterdir()):
        parser.error(f"{home.folder} is not empty, and this example would replace its policy")
    home.make()
    (policy := home.folder / "policy.toml").write_text(POLICY)
    command = [sys.executable, "-m", "cacheledger", "--home", str(home.folder)]
    local = {name: value for name, value in os.environ.items() if not name.startswith("CACHELEDGER_")}
    subprocess.run([*command, "policy", "apply", str(policy)], env=local, check=True)
    with Ledger(home) as ledger, sglang_server(home) as url:
        for entity, question in TRAFFIC:
            show(ledger, ask(url, home, entity, question))
    print(f"\nSee more with:  {Path(sys.executable).with_name('cacheledger')} --home {home.folder} dashboard")


if __name__ == "__main__":
    main()
