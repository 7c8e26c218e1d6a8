import json
import os
import pty
import subprocess
import sys
from contextlib import suppress

from tests.support.command import run
from tests.support.events import hit, send, start


def test_a_terminal_sees_progress_while_a_pipe_gets_only_the_answer(ledger, home):
    send(ledger, [start(), hit()])
    screen, terminal = pty.openpty()
    command = [sys.executable, "-m", "cacheledger", "report", "summary", "--json", "--home", home.folder]
    variables = {"PATH": os.environ["PATH"], "TERM": "xterm"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=terminal, env=variables) as process:
        os.close(terminal)
        shown = b""
        with open(screen, "rb", buffering=0) as file, suppress(OSError):  # noqa: PTH123
            while chunk := file.read(4096):  # Linux ends a terminal with an error.
                shown += chunk
        assert json.load(process.stdout)["requests"] == 1
    assert b"Indexing" in shown and b"100%" in shown
    assert run(home, "rebuild").stderr == ""
