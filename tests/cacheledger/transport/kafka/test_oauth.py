from contextlib import closing

import pytest

from cacheledger.core.errors import BadInput, Unavailable
from cacheledger.transport.kafka import KafkaUrl
from cacheledger.transport.kafka.oauth import RETRY_S, TokenProvider
from tests.support.clock import FakeClock
from tests.support.managed_kafka import IdentityProvider
from tests.support.servers import free_ports


@pytest.fixture
def provider():
    with closing(IdentityProvider()) as started:
        yield started


def tokens(provider, clock=None, address=None):
    url = f"kafka://{provider.login()}127.0.0.1/t?token_url={address or provider.url}/token"
    return TokenProvider(KafkaUrl.parse(url).oauth, clock or FakeClock())


def test_a_token_is_renewed_at_half_its_life_and_used_to_its_end_in_an_outage(provider):
    clock = FakeClock()
    source = tokens(provider, clock)
    first = source.token()
    clock.sleep(1799)
    assert source.token() == first
    clock.sleep(1)
    assert [first, source.token()] == provider.tokens

    provider.answer = 503, {}
    clock.sleep(3599)
    assert source.token() == provider.tokens[1]
    clock.sleep(1)
    for _ in range(5):
        with pytest.raises(Unavailable, match="HTTP 503"):
            source.token()
    assert provider.requests == 3

    provider.answer = None
    clock.sleep(RETRY_S)
    assert source.token() == provider.tokens[2]


def test_a_token_that_a_broker_refused_is_replaced(provider):
    clock = FakeClock()
    source = tokens(provider, clock)
    first = source.token()
    source.renew_soon()
    clock.sleep(RETRY_S)
    assert source.token() != first


@pytest.mark.parametrize("lifetime", [{}, {"expires_in": "3599"}, {"expires_in": None}])
def test_a_lifetime_may_be_missing_or_text(provider, lifetime):
    provider.answer = 200, {"access_token": "abc", **lifetime}
    assert tokens(provider).token() == "abc"


@pytest.mark.parametrize(
    ("answer", "error", "words"),
    [
        ((400, {"error": "invalid_scope", "error_description": "hunter2"}), BadInput, "invalid_scope"),
        ((401, {"error": "hunter2"}), BadInput, "HTTP 401"),
        ((307, {}), Unavailable, "HTTP 307"),
        ((200, ["hunter2"]), Unavailable, "no bearer token"),
        ((200, {"access_token": 7}), Unavailable, "no bearer token"),
        ((200, {"access_token": "hunter2\x01a=b"}), Unavailable, "no bearer token"),
        ((200, {"access_token": "hunter2", "expires_in": "soon"}), Unavailable, "no bearer token"),
    ],
)
def test_a_bad_answer_is_named_and_never_quoted(provider, answer, error, words):
    provider.answer = answer
    with pytest.raises(error, match=words) as raised:
        tokens(provider).token()
    assert "hunter2" not in str(raised.value)
    assert provider.requests == 1


def test_an_endpoint_that_is_down_is_an_outage(provider):
    with pytest.raises(Unavailable, match="does not answer"):
        tokens(provider, address=f"http://127.0.0.1:{free_ports(1)[0]}").token()


def test_a_token_file_is_read_at_each_login(tmp_path):
    file = tmp_path / "token"
    file.write_text("first\n")
    source = TokenProvider(KafkaUrl.parse(f"kafka://127.0.0.1/t?token_file={file}").oauth)
    assert source.token() == "first"
    file.write_text("")
    with pytest.raises(Unavailable, match="token_file"):
        source.token()
    file.write_text("second")
    assert source.token() == "second"
