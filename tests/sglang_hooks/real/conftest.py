import pytest

from tests.sglang_hooks.real.rig import enforcing_server
from tests.support.servers import free_ports
from tests.support.sglang import ADMIN_KEY


@pytest.fixture(scope="session")
def enforcing(tmp_path_factory):
    """One enforcing server for every module that asks. A test leaves no switch off and no policy changed."""
    flags = ("--chunked-prefill-size", "128", "--schedule-policy", "lpm", "--admin-api-key", ADMIN_KEY)
    [port] = free_ports(1)
    with enforcing_server(tmp_path_factory.mktemp("enforcing"), flags, CACHELEDGER_ENGINE_LISTEN=port) as rig:
        rig.metrics_port = port
        yield rig
