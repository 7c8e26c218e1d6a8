"""What the launchers of real engines share: a server on loopback that runs this checkout's plugin."""

import json
import os
import re
import signal
import urllib.error
import urllib.request
from contextlib import suppress
from pathlib import Path

from tests.support.servers import Server, free_ports, wait_until

CHECKOUT = Path(__file__).resolve().parents[2]
USER_FILES = ("ingest.py", "ledger.py", "dashboards.py")
"""Every server starts beside files with these names, as a user's might. Importing one of them fails."""

_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def engine_environment(variables):
    """The engine's environment may hold another checkout's code, so this one's goes first on the path."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("CACHELEDGER_")}
    ours = {"PYTHONPATH": str(CHECKOUT), "HF_HUB_OFFLINE": "1"}
    # Without bytecode every start compiles PyTorch again, and spinning threads starve a small machine.
    ours |= {"PYTHONDONTWRITEBYTECODE": "", "OMP_WAIT_POLICY": "PASSIVE"}
    return inherited | ours | {name: str(value) for name, value in variables.items()}


class EngineServer(Server):
    """A context manager. A subclass names its engine, and the line that its log has once it serves."""

    NAME: str
    READY_LINE: str

    def __init__(self, folder, command, environment):
        super().__init__(folder / f"{self.NAME.lower()}.log")
        (self.port,) = free_ports(1)
        self.url = f"http://127.0.0.1:{self.port}"
        self._command = [*map(str, command), "--port", str(self.port)]
        self.working_directory = folder / f"{self.NAME.lower()}-cwd"
        self.working_directory.mkdir(exist_ok=True)
        for name in USER_FILES:
            (self.working_directory / name).write_text(
                'raise SystemExit("a file of the user was imported")\n'
            )
        self._options = {"env": environment, "cwd": self.working_directory, "start_new_session": True}

    def __enter__(self):
        try:
            self.launch(self._command, lambda: True, **self._options)
            wait_until(self._ready, f"{self.NAME} to start", 600)
        except BaseException:
            self.kill()
            raise
        return self

    def _ready(self):
        running = self.process.poll() is None
        log = self.log.read_text(errors="replace")
        assert running, f"{self.NAME} exited:\n{log[-3000:]}"
        return self.READY_LINE in log

    def __exit__(self, *_):
        self.kill()

    def end(self, how):
        """An engine passes a SIGTERM on to its children itself. A SIGKILL must go to them all."""
        if self.process is not None and how == signal.SIGKILL:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, how)
        super().end(how)

    def kill(self):
        self.end(signal.SIGKILL)

    def stop(self):
        self.end(signal.SIGTERM)

    def tracker_pids(self):
        """Of every tracker process that this server has started, oldest first."""
        return [
            int(pid) for pid in re.findall(r"tracker of replica \d+ is process (\d+)", self.log.read_text())
        ]

    def open(self, path, body=None, headers=None, method=None):
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(
            self.url + path, data, {"Content-Type": "application/json", **(headers or {})}, method=method
        )
        try:
            return _direct.open(request, timeout=180)
        except urllib.error.HTTPError as error:
            raise AssertionError(f"{path} answered {error.code}: {error.read().decode()}") from None

    def post(self, path, body, headers=None):
        """The answer's JSON or, for a stream, the list of its events' JSON."""
        with self.open(path, body, headers) as response:
            text = response.read().decode()
        if body.get("stream"):
            return [json.loads(line[6:]) for line in text.splitlines() if line.startswith("data: {")]
        return json.loads(text)
