"""Times every dashboard page in a real browser, on ten million generated events. It needs Linux."""

import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks import workload
from benchmarks.large_ledger import large_ledger_home
from benchmarks.timing import wall_seconds
from cacheledger.core.times import DAY_MS
from cacheledger.home import Home
from dashboards import views
from ledger.analytics import projections
from ledger.ledger import Ledger
from tests.support import browser, events
from tests.support.dashboard import DashboardServer, figure, follow

ARRIVALS = 10
_AT = workload.START + 27 * DAY_MS


def run(scratch: Path) -> None:
    home = Home(shutil.copytree(large_ledger_home().folder, scratch / "home"))
    with (
        Ledger(home) as ledger,
        browser.chromium() as chromium,
        DashboardServer(home, live=True) as dashboard,
    ):
        events.send(ledger, [events.start(_AT, "model-a")], engine=workload.ENGINE, replica=1)
        page = chromium.new_page(viewport=browser.VIEWPORT)
        dashboard.open(page, "audit")
        measure_draws(ledger, dashboard, page)
        measure_arrivals(ledger, dashboard, page)


def measure_draws(ledger: Ledger, dashboard: DashboardServer, page: Any) -> None:
    """Times each page from a sidebar click until it is drawn. A new event first empties the query cache."""
    process = Path(f"/proc/{dashboard.process.pid}")
    print("page: first draw, repeated draw (wall seconds / server processor seconds), peak MB")
    for view in (view for members in views.views_by_group().values() for view in members):
        link = page.get_by_test_id("stSidebar").get_by_role("link", name=view.title, exact=True)
        (process / "clear_refs").write_text("5")  # Resets the peak to the current resident size.
        events.send(ledger, [_hit(view.path)], engine=workload.ENGINE, replica=1)
        projections.catch_up(ledger)
        first, again = (_format_timing(process, partial(follow, page, link)) for _ in range(2))
        peak_kb = (process / "status").read_text().partition("VmHWM:")[2].split()[0]
        print(f"{view.title}: {first}, {again}, {int(peak_kb) * 1024 / 1e6:.0f}", flush=True)


def measure_arrivals(ledger: Ledger, dashboard: DashboardServer, page: Any) -> None:
    """Times an event from the spool, through a running consumer, until the Overview counts it."""
    command = [sys.executable, "-m", "cacheledger", "consume", "--home", str(ledger.home.folder)]
    dashboard.open(page)
    shown = figure(page, "requests")
    count, sequence = int(shown.inner_text().replace(",", "")), ledger.boot(events.BOOT).next_sequence  # type: ignore[union-attr]
    waits = []
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as consumer:
        try:
            for number in range(ARRIVALS + 1):
                time.sleep(number * 0.37 % 1.5)  # Avoids running in step with the page's timer.
                batch = [_hit(f"arrival-{number}")]
                record = events.record(
                    ledger.home, batch, sequence + number, engine=workload.ENGINE, replica=1
                )
                events.spool(ledger.home, [record])
                counted = shown.filter(has_text=f"{count + number + 1:,}")
                waits.append(wall_seconds(partial(counted.wait_for, timeout=browser.TIMEOUT_MS)))
        finally:
            consumer.terminate()
    del waits[0]  # The first wait includes the consumer's start-up.
    print(f"a new event shows after: median {statistics.median(waits):.1f} s, slowest {max(waits):.1f} s")


def _hit(request: str) -> object:
    return events.hit(request, workload.ENTITIES[0], at=_AT, model="model-a")


def _format_timing(process: Path, work: Callable[[], object]) -> str:
    def processor_s() -> float:
        fields = (process / "stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    before = processor_s()
    return f"{wall_seconds(work):.2f} / {processor_s() - before:.2f}"
