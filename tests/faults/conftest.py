import secrets
from contextlib import closing

import pytest
from kafka import KafkaAdminClient

from cacheledger.home import Home
from cacheledger.transport.kafka import KafkaUrl, connect, ensure_topic
from tests.faults import scale

pytest.register_assert_rewrite("tests.faults.audit", "tests.faults.fleet")

from tests.faults.fleet import running  # noqa: E402

collect_ignore = [] if scale.ALL else ["full"]


@pytest.fixture
def embedded(tmp_path):
    """A fleet on the spool and SQLite."""
    with running(tmp_path, Home(tmp_path / "home")) as fleet:
        yield fleet


@pytest.fixture
def served(tmp_path, kafka, postgres_url):
    """A fleet on Kafka and PostgreSQL."""
    url = kafka.topic_url(partitions=4, group=secrets.token_hex(4))
    ensure_topic(url)
    with running(tmp_path, Home(tmp_path / "home", postgres_url, url)) as fleet:
        fleet.url = KafkaUrl.parse(url)
        yield fleet


@pytest.fixture
def admin(served):
    with closing(connect(KafkaAdminClient, served.url)) as client:
        yield client


@pytest.fixture(params=["embedded", *(["served"] if scale.ALL else [])])
def either(request):
    return request.getfixturevalue(request.param)
