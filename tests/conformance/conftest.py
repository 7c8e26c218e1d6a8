"""Runs each test once for each engine, and for each of its routes if the test takes one."""

import pytest

from tests.conformance.drivers import CHAT_ROUTES, ENGINES


def pytest_generate_tests(metafunc):
    if "engine" not in metafunc.fixturenames:
        return
    if "route" in metafunc.fixturenames:
        cases = [(each, route) for each in ENGINES for route in each.routes]
        metafunc.parametrize(
            ("engine", "route"), cases, ids=[f"{each.name}-{route}" for each, route in cases]
        )
    else:
        metafunc.parametrize("engine", ENGINES, ids=[each.name for each in ENGINES])
    if "chat_route" in metafunc.fixturenames:
        metafunc.parametrize("chat_route", CHAT_ROUTES)


@pytest.fixture
def observing(shared_servers, engine):
    with shared_servers.observing(engine).without_faults() as rig:
        yield rig


@pytest.fixture
def enforcing(shared_servers, engine):
    with shared_servers.enforcing(engine).without_faults() as rig:
        yield rig


@pytest.fixture
def plugin_off(shared_servers, engine):
    """A server to compare with. Flush its cache before you measure."""
    return shared_servers.plugin_off(engine)
