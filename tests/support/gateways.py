"""The real LiteLLM proxy and sglang-router, on loopback, with nothing that calls home."""

import json
import os
import shutil
import signal
import urllib.request
from contextlib import suppress

from tests.support.data import CACHE, CHECKOUT
from tests.support.servers import Server, free_ports

ENVIRONMENT = CACHE / "gateways"
HOW_TO_GET = "run `make gateways-install`"

_OFFLINE = {"LITELLM_TELEMETRY_DISABLED": "true", "HF_HUB_OFFLINE": "1"} | {
    f"LITELLM_LOCAL_{name}": "True"
    for name in (
        "MODEL_COST_MAP",
        "ANTHROPIC_BETA_HEADERS",
        "AUTOROUTER_PRESETS",
        "BLOG_POSTS",
        "POLICY_TEMPLATES",
    )
}
_KEY_DATABASE = """
import json
from pathlib import Path

from fastapi import HTTPException
from litellm.proxy._types import UserAPIKeyAuth

KEYS = json.loads(Path("keys.json").read_text())


async def look_up(request, api_key):
    if api_key not in KEYS:
        raise HTTPException(401, "no such key")
    return UserAPIKeyAuth(api_key=api_key, **KEYS[api_key])
"""
_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def installed():
    return (ENVIRONMENT / "ready").exists()


class _Gateway(Server):
    def __init__(self, folder):
        folder.mkdir(exist_ok=True)
        super().__init__(folder / "gateway.log")
        self.port, self._metrics_port = free_ports(2)
        self.url = f"http://127.0.0.1:{self.port}"

    def _start(self, command, ready, variables):
        variables = {"PATH": os.environ["PATH"], "HOME": str(self.log.parent), **_OFFLINE, **variables}
        self.launch([str(each) for each in command], ready, env=variables, cwd=self.log.parent)

    def get(self, path):
        """The answer's JSON, or None until the server is up."""
        with suppress(OSError), _direct.open(self.url + path, timeout=10) as response:
            return json.load(response)

    def __exit__(self, *_):
        self.end(signal.SIGKILL)


class LiteLLM(_Gateway):
    """`config` is the text of config.yaml. `keys` gives each virtual key's fields, such as `team_id`.

    LiteLLM's key database needs Prisma's engines, which are a download, so `custom_auth` stands in for it.
    """

    def __init__(self, folder, config, keys, **variables):
        super().__init__(folder)
        auth = "\ngeneral_settings:\n  custom_auth: key_database.look_up\n"
        (folder / "config.yaml").write_text(config + auth)
        (folder / "key_database.py").write_text(_KEY_DATABASE)
        shutil.copy(CHECKOUT / "examples" / "litellm_callback.py", folder)
        (folder / "keys.json").write_text(json.dumps(keys))
        self._variables = {"LITELLM_MASTER_KEY": f"sk-{os.urandom(24).hex()}", **variables}

    def __enter__(self):
        address = ("--host", "127.0.0.1", "--port", self.port)
        command = [ENVIRONMENT / "bin" / "litellm", "--config", "config.yaml", *address]
        self._start(command, lambda: self.get("/health/liveliness"), self._variables)
        return self


class Router(_Gateway):
    """`launcher` is a Python program that takes sglang-router's flags."""

    def __init__(self, folder, launcher, worker_urls, flags=()):
        super().__init__(folder)
        (folder / "router.py").write_text(launcher)
        self._worker_urls, self._flags = worker_urls, flags

    def __enter__(self):
        address = ("--host", "127.0.0.1", "--port", self.port)
        metrics = ("--prometheus-host", "127.0.0.1", "--prometheus-port", self._metrics_port)
        flags = (*address, *metrics, *self._flags, "--worker-urls", *self._worker_urls)
        self._start([ENVIRONMENT / "bin" / "python", "router.py", *flags], self._has_every_worker, {})
        return self

    def _has_every_worker(self):
        return (self.get("/readiness") or {}).get("healthy_workers") == len(self._worker_urls)
