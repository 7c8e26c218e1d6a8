"""Checks compose.yaml and the Dockerfile without running them."""

import os
import re
import subprocess
import tomllib

import pytest

from tests.support.data import CHECKOUT

DOCKERFILE = (CHECKOUT / "Dockerfile").read_text()


@pytest.fixture(scope="module")
def services(compose):
    return compose(POSTGRES_PASSWORD="chosen")["services"]


def test_there_is_no_default_password(compose):
    with pytest.raises(subprocess.CalledProcessError) as refusal:
        compose()
    assert "POSTGRES_PASSWORD" in refusal.value.stderr


def test_nothing_runs_as_root_or_is_published_beyond_loopback(services):
    assert {each["user"] for each in services.values()} == {"10001:10001", "appuser", "postgres"}
    assert {port["host_ip"] for each in services.values() for port in each.get("ports", ())} == {"127.0.0.1"}
    assert [name for name, each in services.items() if "network_mode" in each] == ["dashboard"]
    assert services["dashboard"]["command"][1:3] == ["--address", "127.0.0.1"]


def test_every_long_running_service_has_a_health_check(services):
    long_running = {name for name, each in services.items() if each["restart"] != "no"}
    assert long_running == {name for name, each in services.items() if "healthcheck" in each}


def test_only_the_ledgers_own_services_hold_its_keys(services):
    holders = {name for name, each in services.items() if "home" in {v["source"] for v in each["volumes"]}}
    assert holders == {"migrate", "consumer", "demo", "engine-keys"}
    assert "PGPASSWORD" not in services["sglang"]["environment"]


def test_images_are_pinned_to_the_versions_that_are_tested(services):
    images = {each["image"] for each in services.values() if "image" in each}
    images |= set(re.findall(r"^FROM (\S+)", DOCKERFILE, re.MULTILINE))
    assert all(re.search(r":v?\d+\.\d+", each) for each in images)
    kafka = re.search(
        r"kafka_2.13.*?<version>(.*?)<", (CHECKOUT / "tests/support/kafka-pom.xml").read_text(), re.S
    )
    sglang = re.search(
        r"^sglang==(\S+)", (CHECKOUT / "scripts/sglang-cpu/requirements.txt").read_text(), re.M
    )
    assert {f"apache/kafka:{kafka[1]}", f"lmsysorg/sglang:v{sglang[1]}"} <= images


def test_the_build_gets_every_package_and_nothing_else():
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())
    needed = {
        *project["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"],
        project["project"]["readme"],
        *project["project"]["license-files"],
    }
    copied = {name for line in re.findall(r"^COPY (.*) \S+$", DOCKERFILE, re.M) for name in line.split()}
    allowed = set(re.findall(r"^!(.*)", (CHECKOUT / ".dockerignore").read_text(), re.M))
    assert (
        copied
        == allowed
        == needed | {"pyproject.toml", "constraints.txt", "scripts/serve-sglang", "scripts/slim-project"}
    )


def test_the_image_owns_each_folder_that_a_volume_is_mounted_on(services):
    for each in (each for each in services.values() if "build" in each):
        stage = DOCKERFILE.split(f" AS {each['build']['target']}\n")[1].split("\nUSER ")[0]
        assert {volume["target"] for volume in each["volumes"]} <= set(stage.split())


def test_the_engines_command_forwards_sigterm_and_waits_after_the_server_exits(tmp_path):
    stubs = {
        "sglang": 'trap "echo stopped; exit 0" TERM; echo "$@"; while :; do /bin/sleep 0.05; done',
        "sleep": 'echo "waited $1"',
    }
    for name, text in stubs.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{text}\n")
        (tmp_path / name).chmod(0o755)
    command, path = [CHECKOUT / "scripts/serve-sglang", "serve", "it"], f"{tmp_path}:{os.environ['PATH']}"
    with subprocess.Popen(command, env={"PATH": path}, stdout=subprocess.PIPE, text=True) as started:
        assert started.stdout.readline() == "serve it\n"
        started.terminate()
        assert started.stdout.read() == "stopped\nwaited 15\n"
    assert started.returncode == 0
