import pytest

from tests.support.dashboard import DashboardServer


@pytest.fixture(scope="session")
def demo(demo_ledger):
    """One dashboard server on the demo's data, shared by the browser tests. They only read it."""
    with DashboardServer(demo_ledger.home) as dashboard:
        yield dashboard
