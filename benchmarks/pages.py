"""Times every dashboard page in a real browser, on 30 million generated events against 3.

It needs Linux.
"""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks import workload
from benchmarks.large_ledger import LARGE, SMALL, copy_of_large_ledger
from benchmarks.timing import wall_seconds
from cacheledger.core.times import DAY_MS
from dashboards.menu import MenuEntry, menu_for
from dashboards.views import View
from ledger.access import SYSTEM
from ledger.analytics import projections
from ledger.ledger import Ledger
from tests.support import browser, events
from tests.support.dashboard import DashboardServer, figure, follow

ARRIVALS = 10
_AT = workload.START + 27 * DAY_MS


class Draw(NamedTuple):
    seconds: float
    processor_s: float
    peak_mb: float

    def __str__(self) -> str:
        return (
            f"{self.seconds:.2f} s, {self.processor_s:.2f} s of the server's processor, {self.peak_mb:.0f} MB"
        )


def run(scratch: Path) -> None:
    """The two ledgers take turns, so that other load on the machine slows both."""
    with browser.chromium() as chromium, ExitStack() as stack:
        served = []
        for size in (SMALL, LARGE):
            ledger = stack.enter_context(Ledger(copy_of_large_ledger(scratch / str(size), size)))
            dashboard = stack.enter_context(DashboardServer(ledger.home, live=True))
            events.send(ledger, [events.start(_AT, workload.MODEL)], engine=workload.ENGINE, replica=1)
            dashboard.open(page := chromium.new_page(viewport=browser.VIEWPORT), "audit")
            served.append((ledger, dashboard, page))
        print("page: first draw at 30 million, and its ratio to 3 million (target: 1.5x at most)")
        for entry in menu_for(SYSTEM):
            for view in entry.pages:
                small, large = (_first_draw(entry, view, *each) for each in served)
                print(f"{view.title}: {large}, {large.seconds / small.seconds:.2f}x", flush=True)
        measure_arrivals(*served[-1])


def _first_draw(entry: MenuEntry, view: View, ledger: Ledger, dashboard: DashboardServer, page: Any) -> Draw:
    """From a click on its menu entry or tab until it is drawn. A new event first empties the query cache."""
    if view is entry.pages[0]:
        link = page.get_by_test_id("stSidebar").get_by_role("link", name=entry.title, exact=True)
    else:
        link = page.locator(".st-key-task-tabs").get_by_role("link", name=view.title, exact=True)
    events.send(ledger, [_hit(view.path)], engine=workload.ENGINE, replica=1)
    projections.catch_up(ledger)
    return time_draw(dashboard, partial(follow, page, link))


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
    return events.hit(request, workload.ENTITIES[0], at=_AT, model=workload.MODEL)


def time_draw(dashboard: DashboardServer, draw: Callable[[], object]) -> Draw:
    process = Path(f"/proc/{dashboard.process.pid}")

    def processor_s() -> float:
        fields = (process / "stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    (process / "clear_refs").write_text("5")  # Resets the peak to the current resident size.
    before, seconds = processor_s(), wall_seconds(draw)
    peak_kb = (process / "status").read_text().partition("VmHWM:")[2].split()[0]
    return Draw(seconds, processor_s() - before, int(peak_kb) * 1024 / 1e6)
