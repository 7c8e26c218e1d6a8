"""The README's five commands, run by a shell as they stand, on a real SGLang and in a real browser.

The reader's own values replace the words in capitals, and free ports replace the default ones. The install
goes into a new environment that sees SGLang's packages, where `sglang` adds the flags that a CPU needs.
"""

import os
import re
import shlex
import signal
import subprocess
from contextlib import ExitStack, suppress
from decimal import Decimal

import pytest

from tests.support import installs, sglang, tiers
from tests.support.dashboard import rows, settle
from tests.support.manual import blocks
from tests.support.servers import Server, free_ports, wait_until

COMMANDS = blocks("README.md", "sh")[0].text.replace("\\\n", "").splitlines()
PRICES = {"INPUT": "2000", "CACHED": "500", "OUTPUT": "8000"}


def test_there_are_at_most_five_and_none_is_two_joined():
    assert len(COMMANDS) <= 5 and COMMANDS[0].startswith("pip install")
    for line in COMMANDS:
        assert not re.search(r"[;|]|&.", re.sub(r"; do | *; done$|&$", "", line)), line


@pytest.fixture
def sglang_python(tmp_path):
    """Returns the interpreter of an environment that has SGLang, and that may be installed into."""
    tiers.require("sglang", sglang.installed(), sglang.HOW_TO_GET)
    installs.call(sglang.PYTHON, "-m", "venv", "env", cwd=tmp_path)
    [theirs], [ours] = (each.glob("lib/*/site-packages") for each in (sglang.ENVIRONMENT, tmp_path / "env"))
    (ours / "sglang.pth").write_text(f"import site; site.addsitedir({str(theirs)!r})\n")
    python, launcher = tmp_path / "env/bin/python", tmp_path / "env/bin/sglang"
    for_a_cpu = shlex.join(sglang.FLAGS[sglang.FLAGS.index("--host") :])
    launcher.write_text(
        f'#!/bin/sh\nexec {python} {sglang.ENVIRONMENT}/bin/sglang "$@" {for_a_cpu} --port "$ENGINE_PORT"\n'
    )
    launcher.chmod(0o755)
    return python


def test_they_lead_to_each_teams_cost_and_a_finding(sglang_python, pythons, page, tmp_path):
    checkout = tmp_path / "checkout"
    checkout.mkdir()
    installs.repository(checkout)
    engine_port, dashboard_port = free_ports(2)
    variables = sglang.environment(
        PATH=f"{sglang_python.parent}:{os.environ['PATH']}",
        PYTHONPATH="",
        CACHELEDGER_HOME=tmp_path / "home",
        ENGINE_PORT=engine_port,
        PIP_NO_COMPILE="0",  # To pip, this means --no-compile.
        no_proxy="127.0.0.1",
        **sglang.SPAWNING,
    )
    values = {"MODEL": str(sglang.MODEL), "COUNTRY": "de", "30000": str(engine_port), **PRICES}
    install, init, serve, ask, dashboard = COMMANDS

    def shell(line):
        return ["bash", "-c", re.sub(r"\w+", lambda word: values.get(word[0], word[0]), line)]

    def enter(line):
        done = subprocess.run(shell(line), cwd=checkout, env=variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
        return done.stdout

    def leave_running(line, name, ready):
        server = Server(tmp_path / f"{name}.log")
        server.launch(shell(line), lambda: True, cwd=checkout, env=variables, start_new_session=True)
        running.callback(kill, server.process)
        wait_until(lambda: server.process.poll() or ready in server.log.read_text(), name, 600)
        assert server.process.poll() is None, server.log.read_text()[-3000:]

    enter(install)
    for team, key in re.findall(r"^ *(\w+) +(clk_\w+)$", enter(init), re.M):
        values[f"{team.upper()}_KEY"] = key
    with ExitStack() as running:
        leave_running(f"{serve} wait $!", "sglang", "ready to roll")
        usage = re.findall(r'"prompt_tokens":(\d+).*?"completion_tokens":(\d+)', answers := enter(ask))
        leave_running(f"{dashboard} --port {dashboard_port}", "dashboard", "The dashboards are at")

        def table_on(path, name):
            page.goto(f"http://127.0.0.1:{dashboard_port}/{path}")
            settle(page)
            return page.get_by_role("table", name=name).count() and rows(page, name)

        wait_until(lambda: len(table_on("", "By entity") or ()) == 2, "both teams' requests")
        spend = table_on("spend", "By entity")
        page.goto(f"http://127.0.0.1:{dashboard_port}/findings")
        settle(page)
        findings = page.get_by_role("table").first.inner_text()

    assert "Served to another entity\tConfidential\tsearch\tsearch\tsupport" in findings
    cached = {"search": 0, "support": int(re.findall(r'"cached_tokens":(\d+)', answers)[-1])}
    assert cached["support"] > 10
    shown = {row["For"]: Decimal(re.search(r"[\d.]+", row["Cost"])[0]) for row in spend}
    for team, (prompt, output) in zip(cached, usage, strict=True):
        tokens = {"INPUT": int(prompt) - cached[team], "CACHED": cached[team], "OUTPUT": int(output)}
        cost = sum(count * Decimal(PRICES[meter]) for meter, count in tokens.items()) / 10**6
        assert abs(shown[team] - cost) <= Decimal("0.005"), spend


def kill(process):
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
