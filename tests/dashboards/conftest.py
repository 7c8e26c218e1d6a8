import pytest

from cacheledger.clock import now_ms
from cacheledger.home import Home
from cacheledger_app.demo.loader import load_demo
from ledger.analytics import projections
from ledger.ledger import Ledger
from tests.support.dashboard import DashboardServer


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    """The dashboards on the demo's data. Tests only read it."""
    home = Home(tmp_path_factory.mktemp("demo") / "home")
    with Ledger(home) as ledger:
        load_demo(ledger, now_ms())
        projections.catch_up(ledger)
    with DashboardServer(home) as dashboard:
        yield dashboard
