"""Real services for the tests: each starts on first use, on loopback, and stops with the run."""

import gc
import os
import re
import shutil
import sys
from contextlib import closing
from importlib.util import find_spec

import pytest
from xdist.scheduler import LoadScopeScheduling

from cacheledger.home import Home
from ledger.ledger import Ledger
from tests.conformance.drivers import ENGINES
from tests.conformance.shared_servers import SharedServers
from tests.support import browser as browsers
from tests.support import compose as composing
from tests.support import data, focus, installs, monitoring, tiers
from tests.support import gateways as proxies
from tests.support import kafka as brokers
from tests.support import oidc as providers
from tests.support import pgbouncer as poolers
from tests.support import postgres as clusters
from tests.support import seaweedfs as object_stores
from tests.support import trino as query_engines
from tests.support.demo import copy_of_demo
from tests.support.managed_kafka import AWS_VARIABLES, IdentityProvider, ManagedKafka

ENGINE_NAMES = tuple(each.name for each in ENGINES)
SHARED_SERVERS = pytest.StashKey[SharedServers]()


def engine_of(nodeid):
    """The name of the engine whose shared servers a test may use, or None."""
    for name in ENGINE_NAMES:
        if re.match(rf"tests/{name}_hooks/real/|tests/conformance/.*[\[-]{name}[\]-]", nodeid):
            return name
    return None


class ByFile(LoadScopeScheduling):
    """Gives a worker whole files, so that their servers start once. One worker gets all of an engine."""

    def _split_scope(self, nodeid):
        return engine_of(nodeid) or nodeid.partition("::")[0]


def pytest_configure(config):
    # The tests start Python many times, and without bytecode each start compiles every module again.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    sys.dont_write_bytecode = False
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"  # No test may ask the host's cloud for credentials.
    if hasattr(config, "workerinput"):
        # Every core has a worker, so more DuckDB threads only wait for each other. It counts cores by this.
        os.environ["SLURM_CPUS_ON_NODE"] = "1"
    gc.set_threshold(20_000, 20, 50)
    for tier in sorted({*tiers.FIXTURE_TIERS.values(), *ENGINE_NAMES}):
        config.addinivalue_line("markers", f"{tier}: needs the real {tier}, and is skipped without it")


def pytest_itemcollected(item):
    if engine := engine_of(item.nodeid):
        item.add_marker(engine)
    for name in getattr(item, "fixturenames", ()):
        if name in tiers.FIXTURE_TIERS:
            item.add_marker(tiers.FIXTURE_TIERS[name])


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """Each engine's tests take long, so they come first, and go to different workers."""
    items.sort(key=lambda item: (*ENGINE_NAMES, None).index(engine_of(item.nodeid)))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_teardown(item, nextitem):
    """An engine's servers take gigabytes, so they stop after its last test."""
    try:
        return (yield)
    finally:
        is_last = nextitem is None or engine_of(nextitem.nodeid) != engine_of(item.nodeid)
        if is_last and SHARED_SERVERS in item.config.stash:
            item.config.stash[SHARED_SERVERS].close()


def pytest_xdist_make_scheduler(config, log):
    return ByFile(config, log)


def pytest_terminal_summary(terminalreporter):
    if missing := tiers.missing(terminalreporter.stats.get("skipped", ())):
        terminalreporter.section("tiers skipped", yellow=True)
        for name, how_to_get in sorted(missing.items()):
            terminalreporter.line(f"{name}: {how_to_get}")


@pytest.fixture(scope="session")
def postgres():
    """The run's cluster. A test that stops it starts it again."""
    tiers.require("postgres", clusters.binaries(), clusters.HOW_TO_GET)
    cluster = clusters.Postgres()
    try:
        cluster.start()
        yield cluster
    finally:
        cluster.remove()


@pytest.fixture
def postgres_url(postgres):
    """An empty database of this test's own."""
    return postgres.create_database()


@pytest.fixture
def pgbouncer(postgres_url, tmp_path_factory):
    """A pooler in front of this test's database."""
    tiers.require("pgbouncer", poolers.binary(), poolers.HOW_TO_GET)
    pooler = poolers.PgBouncer(tmp_path_factory.mktemp("pgbouncer"), postgres_url)
    pooler.start()
    yield pooler
    pooler.kill()


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.postgres)])
def database_url(request, tmp_path):
    """Runs the test once on each database."""
    if request.param == "postgres":
        return request.getfixturevalue("postgres_url")
    return f"sqlite:///{tmp_path / 'ledger.sqlite'}"


@pytest.fixture(scope="session")
def kafka(tmp_path_factory):
    """The run's broker. A test that stops it starts it again."""
    tiers.require("kafka", brokers.installed(), brokers.HOW_TO_GET)
    broker = brokers.Kafka(tmp_path_factory.mktemp("kafka"))
    broker.start()
    yield broker
    broker.kill()


@pytest.fixture(scope="module")
def managed_kafka(tmp_path_factory):
    tiers.require("kafka", brokers.installed(), brokers.HOW_TO_GET)
    with closing(IdentityProvider()) as provider:
        broker = ManagedKafka(tmp_path_factory.mktemp("managed"), provider)
        broker.start()
        yield broker
        broker.kill()


@pytest.fixture
def three_brokers(tmp_path):
    tiers.require("kafka", brokers.installed(), brokers.HOW_TO_GET)
    with brokers.three_brokers(tmp_path / "brokers") as cluster:
        yield cluster


@pytest.fixture(scope="session")
def seaweedfs(tmp_path_factory):
    """The run's S3 server. A test that stops it starts it again."""
    tiers.require("seaweedfs", object_stores.binary(), object_stores.HOW_TO_GET)
    server = object_stores.SeaweedFS(tmp_path_factory.mktemp("seaweedfs"))
    server.start()
    yield server
    server.kill()


@pytest.fixture(scope="module")
def trino(tmp_path_factory):
    """A coordinator and a worker. They are slow to start, so all their tests are in one file."""
    tiers.require("trino", query_engines.installed(), query_engines.HOW_TO_GET)
    with closing(query_engines.Trino(tmp_path_factory.mktemp("trino"))) as cluster:
        cluster.start()
        yield cluster


@pytest.fixture
def aws(monkeypatch):
    """Made-up credentials in the environment, and no other source of any."""
    tiers.require("aws", find_spec("botocore"), "install the `dev` extra again, for botocore")
    for name in [each for each in os.environ if each.startswith("AWS_")]:
        monkeypatch.delenv(name)
    files = ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG")
    nothing_else = dict.fromkeys(files, os.devnull) | {"AWS_EC2_METADATA_DISABLED": "true"}
    for name, value in (AWS_VARIABLES | nothing_else).items():
        monkeypatch.setenv(name, value)


@pytest.fixture(scope="session")
def oidc():
    """The class that runs an OpenID Connect provider."""
    tiers.require("oidc", providers.installed(), providers.HOW_TO_GET)
    return providers.OidcProvider


@pytest.fixture(scope="session")
def focus_validator():
    """The function that runs focus-validator on a file."""
    tiers.require("focus", focus.installed(), focus.HOW_TO_GET)
    return focus.validate


@pytest.fixture(scope="session")
def gateways():
    """The module with the classes that run LiteLLM and sglang-router."""
    tiers.require("gateways", proxies.installed(), proxies.HOW_TO_GET)
    return proxies


@pytest.fixture(scope="session")
def shared_servers(pytestconfig, tmp_path_factory):
    with closing(SharedServers(tmp_path_factory)) as servers:
        pytestconfig.stash[SHARED_SERVERS] = servers
        yield servers


@pytest.fixture(scope="module")
def browser():
    # Playwright keeps an event loop running, which would break asyncio.run in other modules' tests.
    tiers.require("browser", browsers.executable(), browsers.HOW_TO_GET)
    with browsers.chromium() as started:
        yield started


@pytest.fixture
def page(browser):
    with browser.new_context(viewport=browsers.VIEWPORT) as context:
        yield context.new_page()


@pytest.fixture(scope="session")
def go():
    """The path of the Go toolchain."""
    tiers.require("go", shutil.which("go"), "put Go on the PATH (apt-get install golang-go)")
    return shutil.which("go")


@pytest.fixture(scope="session")
def compose():
    """A function that gives compose.yaml as Docker Compose reads it."""
    tiers.require("compose", composing.command(), composing.HOW_TO_GET)
    return composing.config


@pytest.fixture(scope="session")
def promtool():
    """The path of Prometheus's own checker."""
    tiers.require("promtool", monitoring.promtool(), monitoring.HOW_TO_GET)
    return monitoring.promtool()


@pytest.fixture(scope="session")
def pythons():
    """The interpreter of each supported Python, by version."""
    tiers.require("pythons", installs.pythons(), installs.HOW_TO_GET)
    return installs.pythons()


@pytest.fixture(scope="session")
def shared_data():
    return data.shared_data()


@pytest.fixture
def home(tmp_path):
    return Home(tmp_path / "home")


@pytest.fixture
def ledger(home):
    """An empty embedded ledger."""
    with Ledger(home) as opened:
        yield opened


@pytest.fixture
def each_ledger(tmp_path, database_url):
    """An empty ledger, once on each database."""
    with Ledger(Home(tmp_path / "home", database_url)) as opened:
        opened.home.keys("checkpoint")
        yield opened


@pytest.fixture(scope="session")
def demo_ledger(tmp_path_factory):
    """The demo, loaded once. Tests may look people up in it, and change nothing else."""
    with Ledger(copy_of_demo(tmp_path_factory)) as opened:
        yield opened
