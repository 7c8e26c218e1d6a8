"""Runs the named benchmarks, or all of them: `python -m benchmarks [NAME ...]`."""

import argparse
import os
import platform
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

NAMES = [
    "closing",
    "controls",
    "credentials",
    "decision",
    "hygiene",
    "ingest",
    "lineage",
    "pages",
    "plugin",
    "presets",
    "reports",
    "usage",
]

parser = argparse.ArgumentParser(prog="python -m benchmarks")
parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(NAMES))
names = parser.parse_args().names or NAMES
if unknown := set(names) - set(NAMES):
    parser.error(f"there is no benchmark {min(unknown)!r}")
print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}")
for name in names:
    print(f"\n{name}", flush=True)
    with TemporaryDirectory() as scratch:
        import_module(f"benchmarks.{name}").run(Path(scratch))
