"""The conformance suite's servers, for this engine's own tests."""

import pytest

from tests.conformance.drivers import VLLM


@pytest.fixture(scope="module")
def observing(shared_servers):
    with shared_servers.observing(VLLM).without_faults() as rig:
        yield rig


@pytest.fixture(scope="module")
def enforcing(shared_servers):
    with shared_servers.enforcing(VLLM).without_faults() as rig:
        yield rig


@pytest.fixture(scope="module")
def plugin_off(shared_servers):
    return shared_servers.plugin_off(VLLM)
