"""A real SGLang on the CPU, on loopback, running this checkout's plugin."""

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
ENVIRONMENT = Path(os.environ.get("CACHELEDGER_SGLANG_ENV") or Path.home() / ".cache/cacheledger/sglang")
PYTHON = ENVIRONMENT / "bin" / "python"
MODEL = ENVIRONMENT / "model"
OLDER = ENVIRONMENT.with_name(f"{ENVIRONMENT.name}-0.5")
ON_OLDER = {"PYTHONPATH": f"{CHECKOUT}{os.pathsep}{OLDER}"}
"""The variables that run SGLang 0.5 instead."""
HOW_TO_GET = "run `make sglang-install`"
FLAGS = (
    *("--model-path", str(MODEL), "--served-model-name", "smol", "--host", "127.0.0.1"),
    *("--device", "cpu", "--attention-backend", "torch_native", "--dtype", "float32"),
    *("--disable-overlap-schedule", "--grammar-backend", "none", "--sleep-on-idle"),
    *("--max-total-tokens", "4096", "--context-length", "2048", "--enable-cache-report"),
)
ADMIN_KEY = "for-tests"
USER_FILES = ("ingest.py", "ledger.py", "dashboards.py")
"""Every server starts beside files with these names, as a user's might. Importing one of them fails."""
AS_ADMIN = {"Authorization": f"Bearer {ADMIN_KEY}"}

_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def installed():
    return (ENVIRONMENT / "ready").exists() and (OLDER / "sglang").exists()


def environment(**variables):
    """The environment may hold another checkout's code, so this one's goes first on the path."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("CACHELEDGER_")}
    ours = {"SGLANG_PLATFORM": "plain_cpu", "PYTHONPATH": str(CHECKOUT), "HF_HUB_OFFLINE": "1"}
    # Without bytecode every start compiles PyTorch again, and spinning threads starve a small machine.
    ours |= {"PYTHONDONTWRITEBYTECODE": "", "OMP_WAIT_POLICY": "PASSIVE"}
    return inherited | ours | {name: str(value) for name, value in variables.items()}


class SGLang(Server):
    """`flags` come after the usual ones, and so override them."""

    def __init__(self, folder, flags=(), **variables):
        super().__init__(folder / "sglang.log")
        (self.port,) = free_ports(1)
        self.url = f"http://127.0.0.1:{self.port}"
        self._command = [str(PYTHON), "-m", "sglang.launch_server", *FLAGS, "--port", str(self.port), *flags]
        self.working_directory = folder / "sglang-cwd"
        self.working_directory.mkdir(exist_ok=True)
        for name in USER_FILES:
            (self.working_directory / name).write_text(
                'raise SystemExit("a file of the user was imported")\n'
            )
        self._options = {
            "env": environment(**variables),
            "cwd": self.working_directory,
            "start_new_session": True,
        }

    def __enter__(self):
        try:
            self.launch(self._command, lambda: True, **self._options)
            wait_until(self._ready, "SGLang to start", 600)
        except BaseException:
            self.kill()
            raise
        return self

    def _ready(self):
        log = self.log.read_text(errors="replace")
        assert self.process.poll() is None, f"SGLang exited:\n{log[-3000:]}"
        return "ready to roll" in log

    def __exit__(self, *_):
        self.kill()

    def end(self, how):
        """SGLang passes a SIGTERM on to its children itself. A SIGKILL must go to them all."""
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

    def flush_cache(self):
        self.open("/flush_cache?timeout=30", {}, AS_ADMIN).close()
