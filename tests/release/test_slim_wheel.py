"""Builds the slim wheel from the working tree, and uses it in a new environment."""

import json
import os
import subprocess
import sys
import zipfile
from array import array

import pytest

from cacheledger.clock import now_ms
from cacheledger.core.events import CacheContract
from cacheledger.engine.messages import ReplicaStarted, RequestAdmitted, RequestFinished, encode_message
from ingest.consumer.pipeline import drain_spool
from ledger.services.controls.publisher import ControlsPublisher
from tests.support import installs
from tests.support.command import answer
from tests.support.events import POLICY
from tests.support.installs import CHECKOUT, call, uv

CLIENT = """
import pkgutil, sys
from importlib import import_module, metadata
from cacheledger import Application, Segment

for package in ("cacheledger", "sglang_hooks", "vllm_hooks"):
    for module in pkgutil.walk_packages(import_module(package).__path__, f"{package}."):
        try:
            import_module(module.name)
        except ModuleNotFoundError as error:
            assert package != "cacheledger" and error.name in ("sglang", "torch", "numpy"), module.name
metadata.entry_points(group="sglang.srt.plugins")["cacheledger"].load()()
metadata.entry_points(group="vllm.general_plugins")["cacheledger"].load()()
with Application(home=sys.argv[1]) as application:
    chat = application.conversation("alpha", user="ana")
    assert chat.prompt([Segment("user", "Hello")])["extra_headers"]
    print(chat.decide([Segment("user", "Hello")], engine="dubai", model="m").outcome)
"""


@pytest.fixture(scope="module")
def repository(pythons, tmp_path_factory):
    return installs.repository(tmp_path_factory.mktemp("repository"))


@pytest.fixture(scope="module")
def wheel(repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("slim")
    call(sys.executable, repository / "scripts/slim-project", "project", cwd=folder)
    uv("build", "--wheel", "--python", sys.executable, "--out-dir", folder, "project", cwd=folder)
    [built] = folder.glob("*.whl")
    return built


@pytest.fixture(scope="module")
def python(pythons, wheel):
    uv("venv", "--python", pythons["3.11"], "env", cwd=wheel.parent)
    uv("pip", "install", "--python", "env", "-c", CHECKOUT / "constraints.txt", wheel, cwd=wheel.parent)
    return wheel.parent / "env/bin/python"


def test_it_holds_the_plugin_and_brings_no_database_dashboard_or_font(repository, wheel, python, tmp_path):
    files = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    assert files == set(
        call("git", "ls-files", "cacheledger", "sglang_hooks", "vllm_hooks", cwd=repository).split()
    )
    listed = uv("pip", "list", "--quiet", "--format", "json", "--python", python, cwd=tmp_path)
    versions = {each["name"]: each["version"] for each in json.loads(listed)}
    assert versions["cacheledger"].endswith("+slim")
    heavy = ("streamlit", "duckdb", "psycopg", "sqlalchemy", "pyarrow", "font")
    assert not [name for name in versions if name.startswith(heavy)]


def test_every_module_loads_and_the_client_decides(python, ledger, tmp_path):
    ledger.apply_policy(POLICY, "policy", "ana")
    with ControlsPublisher(ledger):
        assert call(python, "-c", CLIENT, ledger.home.folder, cwd=tmp_path) == "cached\n"


def test_the_tracker_reports_a_request(python, ledger, home, tmp_path):
    now, tokens, (commands, commands_end) = now_ms(), array("q", range(10)).tobytes(), os.pipe()
    messages = (
        ReplicaStarted(0, CacheContract("m"), [], []),
        RequestAdmitted(now, 1, None, "r", 0, tokens, (None, None), (0, 0, 0)),
        RequestFinished(now, 1, b"", None, False),
    )
    settings = {"CACHELEDGER_HOME": str(home.folder), "CACHELEDGER_ENGINE": "dubai"}
    subprocess.run(  # It returns when the tracker's standard error closes, and so once it has exited.
        [python, "-m", "cacheledger.engine.tracker", str(commands_end)],
        input=b"".join(map(encode_message, messages)),
        capture_output=True,
        pass_fds=[commands_end],
        env=installs.isolated_environment() | settings,
        cwd=tmp_path,
        check=True,
    )
    os.close(commands), os.close(commands_end)
    drain_spool(ledger, home.spool)
    assert answer(home, "report", "summary")["prompt_tokens"] == 10


def test_a_command_says_why_it_is_missing(python, tmp_path):
    for command in ([python, "-m", "cacheledger"], [python.with_name("cacheledger"), "doctor"]):
        done = subprocess.run(
            command, capture_output=True, text=True, cwd=tmp_path, env=installs.isolated_environment()
        )
        assert done.returncode == 1 and done.stderr.startswith("cacheledger: this is the slim wheel")


def test_the_full_package_would_replace_it(python, repository, tmp_path):
    plan = uv("pip", "install", "--dry-run", "--no-deps", "--python", python, repository, cwd=tmp_path)
    assert " - cacheledger==" in plan and " + cacheledger" in plan


def test_an_import_with_no_dependency_stops_the_build(repository, tmp_path):
    added = repository / "cacheledger/added.py"
    added.write_text("def later():\n    import left_pad\n")
    command = [sys.executable, repository / "scripts/slim-project", tmp_path / "project"]
    done = subprocess.run(command, capture_output=True, text=True)
    added.unlink()
    assert done.returncode == 1 and "no dependency for left-pad" in done.stderr
