"""The demo, generated once for a whole test run and copied for each fixture that needs it."""

import os
import shutil

from filelock import FileLock

from cacheledger.home import Home
from cacheledger_app.demo.loader import load_demo
from ledger.analytics import projections
from ledger.ledger import Ledger


def copy_of_demo(tmp_path_factory):
    """A new home that holds the demo and its projections. Parallel workers share one original."""
    original, _ = _generate_once(tmp_path_factory)
    return Home(shutil.copytree(original, tmp_path_factory.mktemp("demo") / "home"))


def demo_loaded_at(tmp_path_factory):
    """The time that the demo was given as the present."""
    return _generate_once(tmp_path_factory)[1]


def _generate_once(tmp_path_factory):
    base = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        base = base.parent
    original, loaded_at = base / "original-demo", base / "original-demo.loaded-at"
    with FileLock(base / "original-demo.lock"):
        if not loaded_at.exists():
            shutil.rmtree(original, ignore_errors=True)
            with Ledger(Home(original)) as ledger:
                now = ledger.clock.now_ms()
                assert load_demo(ledger, now)
                projections.catch_up(ledger)
            loaded_at.write_text(str(now))
    return original, int(loaded_at.read_text())
