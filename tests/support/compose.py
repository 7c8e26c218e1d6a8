"""compose.yaml as Docker Compose reads it, and its services as local processes, with no container engine."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

from tests.support.data import CACHE, CHECKOUT
from tests.support.kafka import JAVA
from tests.support.servers import Server

HOW_TO_GET = "install micromamba, then run `make compose-install`"
PROGRAMS = {
    "cacheledger": [sys.executable, "-m", "cacheledger"],
    "python": [sys.executable],
}


def command():
    return shutil.which("docker-compose", path=f"{CACHE / 'compose/bin'}")


def config(**variables):
    """With every profile. Raises CalledProcessError if Compose refuses the file or the variables."""
    options = ["--env-file", os.devnull, "--profile", "*", "config", "--format", "json"]
    done = subprocess.run(
        [command(), *options], cwd=CHECKOUT, env=variables, capture_output=True, text=True, check=True
    )
    assert not done.stderr
    return json.loads(done.stdout)


def entrypoint(target):
    stage = (CHECKOUT / "Dockerfile").read_text().split(f" AS {target}\n")[1]
    return json.loads(re.search(r"^ENTRYPOINT (.*)", stage, re.MULTILINE)[1])


class Service(Server):
    """One replica. Its volumes become folders under `root`, and each key of `addresses` becomes its value."""

    def __init__(self, root, name, definition, addresses):
        super().__init__(root / f"{name}.log")
        self._root, self._definition, self._places = root, definition, dict(addresses)
        for volume in definition["volumes"]:  # A parent comes before what is mounted in it.
            folder = root / "volumes" / volume["source"]
            folder.mkdir(parents=True, exist_ok=True)
            if parent := self._places.get(str(Path(volume["target"]).parent)):
                if not (link := Path(parent, Path(volume["target"]).name)).exists():
                    link.symlink_to(folder)
            else:
                self._places[volume["target"]] = str(folder)
        self.environment = {"PATH": os.environ["PATH"], "HOME": str(root), "PYTHONPATH": str(CHECKOUT)}
        self.environment |= {key: self._local(value) for key, value in definition["environment"].items()}

    def healthy(self):
        kind, *check = self._definition["healthcheck"]["test"]
        assert kind == "CMD"
        return subprocess.run(self._command(check), env=self.environment, capture_output=True).returncode == 0

    def start(self):
        self.launch(self._own(), lambda: True, env=self.environment, cwd=self._root)

    def run(self, *arguments):
        """As `docker compose run` does. Returns what it printed."""
        done = subprocess.run(
            self._own(arguments), env=self.environment, cwd=self._root, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def start_broker(self):
        """Kafka's image turns its variables into settings, and formats the storage, with this same class."""
        defaults, mounted, final = (self._root / name for name in ("defaults", "mounted", "final"))
        for folder in (defaults, mounted, final):
            folder.mkdir()
        (defaults / "server.properties").touch()
        for name in ("log4j2.yaml", "tools-log4j2.yaml"):
            (defaults / name).write_text("Configuration: {Loggers: {Root: {level: INFO}}}")
        setup = [
            *JAVA,
            "kafka.docker.KafkaDockerWrapper",
            "setup",
            "-D",
            defaults,
            "-M",
            mounted,
            "-F",
            final,
        ]
        subprocess.run(setup, env=self.environment, check=True)
        self.launch(
            [*JAVA, "kafka.Kafka", final / "server.properties"],
            lambda: b"Kafka Server started" in self.log.read_bytes(),
        )

    def stop(self):
        """Returns the exit status."""
        process = self.process
        self.end(signal.SIGTERM)
        return process.returncode

    def kill(self):
        self.end(signal.SIGKILL)

    def _own(self, arguments=()):
        start = entrypoint(self._definition["build"]["target"])
        return self._command([*start, *(arguments or self._definition["command"])])

    def _command(self, words):
        return [*PROGRAMS[words[0]], *map(self._local, words[1:])]

    def _local(self, text):
        longest_first = sorted(self._places, key=len, reverse=True)
        return re.sub("|".join(map(re.escape, longest_first)), lambda found: self._places[found[0]], text)
