"""Rules of the design that import-linter cannot hold."""

import ast
from collections import defaultdict

import pytest

from tests.support.installs import CHECKOUT

PACKAGES = ("cacheledger", "cacheledger_app", "dashboards", "ingest", "ledger", "sglang_hooks", "vllm_hooks")
FRONT_ENDS = ("cacheledger_app/", "dashboards/")


@pytest.fixture(scope="module")
def modules():
    """The syntax tree of each source file, by its path."""
    files = (file for package in PACKAGES for file in (CHECKOUT / package).rglob("*.py"))
    return {file.relative_to(CHECKOUT).as_posix(): ast.parse(file.read_bytes()) for file in files}


def nodes(modules, kind, within=""):
    for path, tree in modules.items():
        if path.startswith(within):
            yield from ((path, node) for node in ast.walk(tree) if isinstance(node, kind))


def test_each_class_name_is_used_once(modules):
    paths = defaultdict(list)
    for path, node in nodes(modules, ast.ClassDef):
        paths[node.name.lstrip("_")].append(path)
    assert len(paths) > 100
    assert {name: found for name, found in paths.items() if len(found) > 1} == {}


def test_no_command_or_page_opens_a_connection(modules):
    opened = [
        f"{path}:{node.lineno}"
        for path, node in nodes(modules, ast.Attribute, FRONT_ENDS)
        if ast.unparse(node).endswith(("database.reading", "database.writing", "database.engine"))
    ]
    assert opened == []


def test_a_principal_or_viewer_is_never_optional(modules):
    """With a default, a forgotten argument would grant access."""
    with_defaults = []
    for path, node in nodes(modules, ast.FunctionDef, ("ledger/", "ingest/")):
        arguments = node.args
        optional = arguments.args[len(arguments.args) - len(arguments.defaults) :]
        optional += [
            each for each, default in zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True) if default
        ]
        with_defaults += [f"{path}:{node.name}" for each in optional if each.arg in ("principal", "viewer")]
    assert with_defaults == ["ledger/reading/reader.py:__init__"]  # The signature of version 0.1.0.


def test_services_and_reports_take_the_time_from_the_ledgers_clock(modules):
    direct = [
        f"{path}:{node.lineno}"
        for path, node in nodes(modules, ast.Call, ("ledger/services/", "ledger/reports/"))
        if ast.unparse(node.func) in ("time.time", "time.time_ns", "time.sleep", "datetime.now", "now_ms")
    ]
    assert direct == []
