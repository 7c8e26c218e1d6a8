"""Installs the package as a new user would. uv downloads the versions in constraints.txt."""

import re
import signal
import zipfile
from importlib.metadata import distributions

import pytest
from packaging.requirements import Requirement
from playwright.sync_api import expect

from tests.support import installs, sglang, tiers, vllm
from tests.support.browser import TIMEOUT_MS
from tests.support.dashboard import settle
from tests.support.installs import CHECKOUT, call, uv
from tests.support.servers import Server, free_ports

PACKAGES = ("cacheledger", "cacheledger_app", "dashboards", "ingest", "ledger", "sglang_hooks", "vllm_hooks")


@pytest.fixture(scope="module")
def repository(pythons, tmp_path_factory):
    return installs.repository(tmp_path_factory.mktemp("repository"))


@pytest.fixture(scope="module")
def wheel(repository, tmp_path_factory):
    """Built from the source archive, so that a file missing from either one is noticed."""
    folder = tmp_path_factory.mktemp("dist")
    uv("build", "--python", installs.pythons()["3.11"], "--out-dir", folder, repository, cwd=folder)
    [built] = folder.glob("*.whl")
    return built


def test_the_wheel_holds_every_file_of_the_packages_and_the_licence(repository, wheel):
    names = set(zipfile.ZipFile(wheel).namelist())
    metadata = {name for name in names if ".dist-info/" in name}
    assert names - metadata == set(call("git", "ls-files", *PACKAGES, cwd=repository).split())
    assert any(name.endswith("/LICENSE") for name in metadata)


@pytest.fixture(scope="module", params=installs.VERSIONS)
def version(request):
    return request.param


@pytest.fixture(scope="module")
def workspace(pythons, version, tmp_path_factory):
    """A folder with a new virtual environment, `env`, for one Python version.

    Both ways of installing use it, so that the dependencies are compiled and the demo is generated only once.
    """
    folder = tmp_path_factory.mktemp(f"python{version}")
    uv("venv", "--python", pythons[version], "env", cwd=folder)
    return folder


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_runs_from_a_new_environment(repository, wheel, page, tmp_path, version, workspace, source):
    package = wheel if source == "wheel" else f"git+{repository.as_uri()}"
    # These flags remove anything that the other install left, and that this one would not have brought.
    flags = ["--exact", "--reinstall-package", "cacheledger", "-c", CHECKOUT / "constraints.txt"]
    uv("pip", "install", "--python", "env", *flags, package, cwd=workspace)
    command, demo_home = workspace / "env" / "bin" / "cacheledger", workspace / "demo"
    assert call(command.with_name("python"), "--version", cwd=tmp_path).startswith(f"Python {version}.")
    site_packages = workspace / "env" / "lib" / f"python{version}" / "site-packages"
    for name in call("git", "ls-files", *PACKAGES, cwd=repository).split():
        assert (site_packages / name).read_bytes() == (repository / name).read_bytes(), name

    demo, [port] = Server(tmp_path / "demo.log"), free_ports(1)
    url = f"http://127.0.0.1:{port}"
    demo.launch(
        [command, "demo", "--home", demo_home, "--port", str(port)],
        lambda: url in demo.log.read_text(),
        cwd=tmp_path,
        env=installs.isolated_environment(),
    )
    try:
        page.goto(url, timeout=TIMEOUT_MS)
        settle(page)
        expect(page.get_by_text("Marsa Azraq Freight").first).to_be_attached()
    finally:
        demo.end(signal.SIGTERM)
    assert "Traceback" not in demo.log.read_text()

    if source == "wheel":  # These commands need data files: the fonts and the starter policy.
        call(command, "report", "summary", "--home", demo_home, "--pdf", "summary.pdf", cwd=tmp_path)
        assert (tmp_path / "summary.pdf").read_bytes().startswith(b"%PDF")
        call(command, "init", "--home", "new", cwd=tmp_path)
        assert (tmp_path / "policy.toml").exists()


@pytest.fixture(params=[pytest.param(each, marks=getattr(pytest.mark, each)) for each in ("sglang", "vllm")])
def engine(request):
    """The engine's name, and the module that describes its test environment."""
    support = {"sglang": sglang, "vllm": vllm}[request.param]
    tiers.require(request.param, support.installed(), support.HOW_TO_GET)
    return request.param, support


def test_installing_beside_an_engine_replaces_none_of_its_packages(wheel, engine, tmp_path):
    plan = uv("pip", "install", "--dry-run", "--python", engine[1].PYTHON, wheel, cwd=tmp_path)
    assert " + streamlit==" in plan
    assert set(re.findall(r"^ - ([\w.-]+)", plan, re.MULTILINE)) <= {"cacheledger"}


def _applies(requirement):
    return requirement.marker is None or requirement.marker.evaluate()


def test_our_requirements_are_compatible_with_those_that_an_engine_declares(wheel, engine, tmp_path, version):
    """The CPU environment lacks the GPU packages, so the bounds come from the engine's own metadata."""
    name, support = engine
    [engine] = distributions(name=name, path=list(map(str, support.ENVIRONMENT.glob("lib/*/site-packages"))))
    declared = [Requirement(each) for each in engine.requires if "extra ==" not in each]
    bounds = [f"{each.name}{each.specifier}" for each in declared if each.specifier and _applies(each)]
    assert any(each.startswith("torch==") for each in bounds)
    (tmp_path / "bounds.txt").write_text("\n".join(bounds))
    (tmp_path / "wanted.txt").write_text(f"{wheel}\nnumba\n")  # Its pin of numba bounds NumPy.
    python = installs.pythons()[version]
    assert "streamlit==" in uv(
        "pip", "compile", "--python", python, "-c", "bounds.txt", "wanted.txt", cwd=tmp_path
    )
