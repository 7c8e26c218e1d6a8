import pytest

from cacheledger.demo.loading import load_demo
from ledger import projections
from ledger.clock import now_ms
from ledger.home import Home
from ledger.ledger import Ledger
from tests.support.dashboard import Dashboard


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    """The dashboards on the demo's data. Tests only read it."""
    home = Home(tmp_path_factory.mktemp("demo") / "home")
    with Ledger(home) as ledger:
        load_demo(ledger, now_ms())
        projections.catch_up(ledger)
    with Dashboard(home) as dashboard:
        yield dashboard
