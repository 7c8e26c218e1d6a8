"""Helpers for installing the package outside the checkout, on each supported Python."""

import os
import subprocess
import sys
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "cacheledger"
VERSIONS = ("3.11", "3.12", "3.13")
HOW_TO_GET = "run `make pythons-install`; the tests then need a package index"


def pythons():
    """Returns each version's interpreter, or an empty dict if any is missing."""
    found = {version: CACHE / f"python{version}" / "bin" / "python" for version in VERSIONS}
    return found if all(map(Path.exists, found.values())) else {}


def isolated_environment():
    """Returns the environment variables, without those that could lead to the checkout or a real ledger."""
    hidden = ("CACHELEDGER_", "PYTHON", "GIT_", "VIRTUAL_ENV")
    return {name: value for name, value in os.environ.items() if not name.startswith(hidden)}


def call(*command, cwd):
    """Runs a command that must succeed, and returns its stdout and stderr together."""
    done = subprocess.run(
        command,
        cwd=cwd,
        env=isolated_environment(),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert done.returncode == 0, done.stdout[-5000:]
    return done.stdout


def uv(*arguments, cwd):
    return call(sys.executable, "-m", "uv", *arguments, cwd=cwd)


def repository(folder):
    """Commits the current working tree, without its ignored files, to a new git repository in `folder`."""
    git = ("git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=no")
    call(*git, "init", cwd=folder)
    call(*git, f"--work-tree={CHECKOUT}", "add", "--all", cwd=folder)
    call(*git, "commit", "--no-verify", "--message", "The working tree", cwd=folder)
    call(*git, "checkout", ".", cwd=folder)
    return folder
