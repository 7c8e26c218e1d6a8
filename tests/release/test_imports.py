"""What must start quickly, or runs in someone else's process, loads nothing heavy."""

import ast
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support.installs import CHECKOUT

DATABASES = {"alembic", "duckdb", "psycopg", "pyarrow", "sqlalchemy", "sqlite3", "streamlit", "pandas"}


def loaded_by(code):
    script = f"import sys\n{code}\nprint(*{{name.partition('.')[0] for name in sys.modules}})"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    return set(done.stdout.splitlines()[-1].split())


def test_help_loads_nothing_but_the_command_line_library():
    ours = loaded_by("from cacheledger_app.cli.main import app; app(['--help'], standalone_mode=False)")
    heavy = DATABASES | {
        "cryptography",
        "fastapi",
        "pydantic",
        "fpdf",
        "kafka",
        "numpy",
        "openpyxl",
        "rich",
        "dashboards",
        "ingest",
    }
    assert "typer" in ours and not ours & heavy


@pytest.mark.parametrize("adapter", ["sglang_hooks", "vllm_hooks"])
def test_no_module_of_the_plugin_loads_a_database_a_dashboard_or_a_name_that_users_files_have(adapter):
    found = loaded_by(
        f"import importlib, pkgutil, {adapter}\n"
        f"for each in pkgutil.walk_packages({adapter}.__path__, '{adapter}.'):\n"
        "    importlib.import_module(each.name)"
    )
    assert "cacheledger" in found and not found & (DATABASES | {"dashboards", "ingest", "ledger"})


def test_every_library_that_the_code_imports_is_declared():
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())
    packages = project["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
    declared = {canonicalize_name(Requirement(each).name) for each in project["project"]["dependencies"]}
    imported = set()
    for file in (file for each in packages for file in (CHECKOUT / each).rglob("*.py")):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                names = [each.name for each in node.names] if isinstance(node, ast.Import) else [node.module]
                imported |= {name.partition(".")[0] for name in names}
    # An engine brings these, and the client's caller brings the last.
    the_hosts = {"sglang", "vllm", "fastapi", "starlette", "numpy", "torch", "openai"}
    providers = packages_distributions()
    libraries = imported - sys.stdlib_module_names - {*packages, *the_hosts}
    libraries.remove("botocore")  # The `aws` extra, which only an IAM login loads.
    assert {
        name for name in libraries if not declared & set(map(canonicalize_name, providers[name]))
    } == set()
