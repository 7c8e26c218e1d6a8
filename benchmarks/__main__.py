"""Runs the named benchmarks, or all of them: `python -m benchmarks [NAME ...]`."""

import argparse
import os
import platform
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

NAMES = [
    "broker",
    "closing",
    "controls",
    "credentials",
    "decision",
    "evidence",
    "freshness",
    "growth",
    "hygiene",
    "ingest",
    "lineage",
    "pages",
    "plugin",
    "policies",
    "presets",
    "quiet",
    "reports",
    "start",
    "two_consumers",
    "usage",
    "vllm",
    "year",
]
FLEET = ["ingest", "broker", "freshness", "growth", "plugin"]

parser = argparse.ArgumentParser(prog="python -m benchmarks")
parser.add_argument(
    "names", nargs="*", metavar="NAME", help=f"{', '.join(NAMES)}; or fleet, which runs {', '.join(FLEET)}"
)
requested = parser.parse_args().names or NAMES
names = [name for each in requested for name in (FLEET if each == "fleet" else [each])]
if unknown := set(names) - set(NAMES):
    parser.error(f"there is no benchmark {min(unknown)!r}")
print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}")
for name in names:
    print(f"\n{name}", flush=True)
    with TemporaryDirectory() as scratch:
        import_module(f"benchmarks.{name}").run(Path(scratch))
    print(
        "load average over 1, 5 and 15 minutes: {:.1f}, {:.1f}, {:.1f}".format(*os.getloadavg()), flush=True
    )
