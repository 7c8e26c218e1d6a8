"""Checks compose.yaml and the Dockerfile without running them."""

import json
import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from tests.support import sglang, tiers, trino
from tests.support.data import CHECKOUT
from vllm_hooks.versions import TESTED_VERSIONS

DOCKERFILE = (CHECKOUT / "Dockerfile").read_text()
ENGINE = DOCKERFILE.split(" AS engine\n")[1].split("\nFROM ")[0].replace("\\\n", "")


@pytest.fixture(scope="module")
def services(compose):
    return compose(POSTGRES_PASSWORD="chosen")["services"]


def mounting(services, volume):
    return {
        name for name, each in services.items() if volume in {v["source"] for v in each.get("volumes", ())}
    }


def test_there_is_no_default_password(compose):
    with pytest.raises(subprocess.CalledProcessError) as refusal:
        compose()
    assert "POSTGRES_PASSWORD" in refusal.value.stderr


def test_nothing_runs_as_root_or_is_published_beyond_loopback(services):
    assert {each["user"] for each in services.values()} == {
        "10001:10001",
        "appuser",
        "postgres",
        "seaweed",
        "trino",
    }
    assert {port["host_ip"] for each in services.values() for port in each.get("ports", ())} == {"127.0.0.1"}
    assert [name for name, each in services.items() if "network_mode" in each] == ["dashboard"]
    assert services["dashboard"]["command"][1:3] == ["--address", "127.0.0.1"]
    assert "--require-token" in services["api"]["command"]


def test_every_long_running_service_has_a_health_check(services):
    long_running = {name for name, each in services.items() if each["restart"] != "no"}
    assert long_running == {name for name, each in services.items() if "healthcheck" in each}


def test_only_the_ledgers_own_services_hold_its_keys(services):
    holders = mounting(services, "home")
    assert holders == {"migrate", "consumer", "api", "demo", "engine-keys", "vllm-keys", "dashboard-keys"}
    assert not [name for name in ("sglang", "vllm") if "PGPASSWORD" in services[name]["environment"]]
    assert mounting(services, "vllm") == {"vllm", "vllm-keys"}


def test_whatever_can_erase_writes_to_the_journal(services):
    assert {"migrate", "api", "dashboard"} <= mounting(services, "journal")


def test_vllm_sends_no_usage_statistics(services):
    assert services["vllm"]["environment"]["VLLM_NO_USAGE_STATS"] == "1"


def test_the_ledgers_services_share_one_folder_and_need_neither_s3_nor_trino(services):
    sharing = mounting(services, "storage")
    assert sharing == {"migrate", "consumer", "api", "dashboard", "demo"}
    for each in (services[name] for name in sharing):
        [folder] = (volume["target"] for volume in each["volumes"] if volume["source"] == "storage")
        assert each["environment"]["CACHELEDGER_STORAGE_URL"] == folder
        assert not each["environment"]["CACHELEDGER_TRINO_URL"]
    assert [services[name]["profiles"] for name in ("seaweedfs", "trino", "trino-worker")] == [["lake"]] * 3


def test_seaweedfs_does_not_start_without_a_key(services):
    script = services["seaweedfs"]["command"][0].replace("$$", "$")
    done = subprocess.run(
        ["/bin/sh", "-ec", script], env={"PATH": os.devnull}, capture_output=True, text=True
    )
    assert done.returncode and "set S3_SECRET_KEY" in done.stderr


def test_images_are_pinned_to_the_versions_that_are_tested(services):
    images = {each["image"] for each in services.values() if "image" in each}
    images |= set(re.findall(r"^(?:FROM |ARG ENGINE_IMAGE=)(\w\S+)", DOCKERFILE, re.MULTILINE))
    images.add(services["vllm"]["build"]["args"]["ENGINE_IMAGE"])
    assert f"vllm/vllm-openai:v{TESTED_VERSIONS[-1]}" in images
    assert all(re.search(r":(v?\d+\.\d+|\d{3}$)", each) for each in images)
    kafka = re.search(
        r"kafka_2.13.*?<version>(.*?)<", (CHECKOUT / "tests/support/kafka-pom.xml").read_text(), re.S
    )
    sglang = re.search(
        r"^sglang==(\S+)", (CHECKOUT / "scripts/sglang-cpu/requirements.txt").read_text(), re.M
    )
    assert {f"apache/kafka:{kafka[1]}", f"lmsysorg/sglang:v{sglang[1]}"} <= images
    seaweedfs = re.search(r"seaweedfs=(\S+)", (CHECKOUT / "Makefile").read_text())
    assert {f"chrislusf/seaweedfs:{seaweedfs[1]}", f"trinodb/trino:{trino.VERSION}"} <= images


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
        == needed | {"pyproject.toml", "constraints.txt", "scripts/serve-engine", "scripts/slim-project"}
    )


def test_the_image_owns_each_folder_that_a_volume_is_mounted_on(services):
    for each in (each for each in services.values() if "build" in each):
        stage = DOCKERFILE.split(f" AS {each['build']['target']}\n")[1].split("\nUSER ")[0]
        assert {volume["target"] for volume in each["volumes"]} <= set(stage.split())


@pytest.mark.sglang
def test_sglang_compiles_every_kernel_in_a_volume_that_the_engines_user_owns(services):
    tiers.require("sglang", sglang.installed(), sglang.HOW_TO_GET)
    variables = dict(each.split("=") for each in re.search(r"^ENV (.*)", ENGINE, re.M)[1].split())
    [settings] = sglang.ENVIRONMENT.glob("lib/*/site-packages/sglang/srt/environ.py")
    code = "import json, os, runpy, sys; runpy.run_path(sys.argv[1])['redirect_third_party_caches']()\n"
    code += "print(json.dumps(dict(os.environ)))"
    variables |= services["sglang"]["environment"]
    chosen = json.loads(subprocess.check_output([sys.executable, "-c", code, settings], env=variables))
    owned = re.search(r"install -d .* -g cacheledger (.*)", ENGINE)[1].split()
    kept = [each["target"] for each in services["sglang"]["volumes"] if each["target"] in owned]
    for name in (
        "FLASHINFER_WORKSPACE_BASE",
        "TRITON_CACHE_DIR",
        "TORCHINDUCTOR_CACHE_DIR",
        "CUDA_CACHE_PATH",
    ):
        assert any(Path(chosen[name]).is_relative_to(each) for each in kept), name


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as the image's user")
def test_the_engines_user_can_write_where_flashinfer_does_in_its_package_of_kernels(tmp_path):
    [step] = re.findall(r"^RUN (.*flashinfer_cubin.*)", ENGINE.split("\nUSER ")[0], re.M)
    user = int(re.search(r"^USER (\d+)", ENGINE, re.M)[1])
    variables = {"PATH": f"{Path(sys.executable).parent}:{os.defpath}", "PYTHONPATH": str(tmp_path)}
    subprocess.run(step, shell=True, env=variables, check=True)  # The package is optional.

    cubins = tmp_path / "flashinfer_cubin/cubins"
    (cubins / "gemm").mkdir(parents=True)
    (cubins.parent / "__init__.py").write_text(f"def get_cubin_dir(): return {str(cubins)!r}")
    for name in ("old.cubin", "old.cubin.lock"):
        (cubins / "gemm" / name).touch()

    def writes_as_flashinfer():
        writes = "mkdir -p flashinfer/trtllm && ln -s ../../gemm flashinfer/trtllm/export"
        writes += " && : > gemm/old.cubin.lock && : > gemm/new.tmp && mv gemm/new.tmp gemm/new.cubin"
        as_user = {"user": user, "group": user, "extra_groups": []}
        return subprocess.run(writes, shell=True, cwd=cubins, capture_output=True, **as_user).returncode == 0

    assert not writes_as_flashinfer()
    subprocess.run(step, shell=True, env=variables, check=True)
    assert writes_as_flashinfer()
    assert (cubins / "gemm/old.cubin").stat().st_uid == 0


@pytest.mark.parametrize(
    ("program", "mode", "added"),
    [
        ("sglang", "enforce", ""),
        ("vllm", "observe", ""),
        ("vllm", " Enforce", " --middleware vllm_hooks.required.RequirePlugin"),
    ],
)
def test_the_engines_command_forwards_sigterm_and_waits_after_the_server_exits(
    tmp_path, program, mode, added
):
    stubs = {
        program: 'trap "echo stopped; exit 0" TERM; echo "$@"; while :; do /bin/sleep 0.05; done',
        "sleep": 'echo "waited $1"',
    }
    for name, text in stubs.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{text}\n")
        (tmp_path / name).chmod(0o755)
    command = [CHECKOUT / "scripts/serve-engine", "serve", "it"]
    variables = {"PATH": f"{tmp_path}:{os.defpath}", "CACHELEDGER_MODE": mode}
    with subprocess.Popen(command, env=variables, stdout=subprocess.PIPE, text=True) as started:
        assert started.stdout.readline() == f"serve it{added}\n"
        started.terminate()
        assert started.stdout.read() == "stopped\nwaited 15\n"
    assert started.returncode == 0
