"""Schemathesis generates requests from the OpenAPI document, and finds no fault in the answers.

The other tests' client has it check the successes that random requests cannot reach.
"""

import json
import re
import signal
import subprocess
import sys
from pathlib import Path

from tests.support.api import UNLIMITED, api_client, new_token, operations
from tests.support.events import POLICY, exposure, hit, send, start, store
from tests.support.servers import Server, free_ports

# A request that matches the document must never get a 400. The ledger may still refuse it, with a 422.
CONFIGURATION = """
[checks.positive_data_acceptance]
expected-statuses = ["2xx", "403", "404", "409", "422"]
"""


def test_schemathesis_finds_no_fault(ledger, tmp_path):
    ledger.apply_policy(POLICY, "policy", "ann")
    send(ledger, [start(), hit(), store(), exposure(consumer="beta"), hit("r2", "beta", cached=64)])
    [port], server, token = free_ports(1), Server(tmp_path / "api.log"), new_token(ledger)
    serve = [
        "--home",
        ledger.home.folder,
        "api",
        "--require-token",
        "--port",
        port,
        "--rate-limit",
        UNLIMITED,
    ]
    (tmp_path / "schemathesis.toml").write_text(CONFIGURATION)
    command = [
        Path(sys.executable).with_name("schemathesis"),
        "run",
        f"http://127.0.0.1:{port}/v1/openapi.json",
    ]
    command += ["--checks", "all", "--mode", "all", "--seed", "1", "--generation-database", "none"]
    command += ["--header", f"Authorization: Bearer {token}", "--max-redirects", "0", "--no-shrink"]
    command += ["--phases", "fuzzing", "-n", "5"]
    server.launch(
        [sys.executable, "-m", "cacheledger", *map(str, serve)],
        lambda: "The API is at" in server.log.read_text(),
    )
    try:
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    finally:
        server.end(signal.SIGTERM)
    log = server.log.read_text()
    assert done.returncode == 0 and " ERROR " not in log, (
        done.stdout + done.stderr + log.partition(" ERROR ")[2][:5000]
    )
    named = {each["operationId"] for each in operations(api_client(ledger).app.openapi()).values()}
    assert named <= set(re.findall(r" (\w+): \d{3} in ", log))
    assert len(set(re.findall(r" (\w+): 200 in ", log))) > len(named) / 2


def test_the_document_names_no_command_or_flag(ledger):
    document = json.dumps(api_client(ledger).app.openapi())
    assert re.findall(r".{40}(?:--[a-z]|`cacheledger ).{20}", document) == []
