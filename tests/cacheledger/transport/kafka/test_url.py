import pytest

from cacheledger.core.errors import BadInput
from cacheledger.transport.kafka import KafkaUrl, client_settings


def test_one_url_holds_every_setting():
    url = KafkaUrl.parse(" kafka://me:a%2Fb+c@one:9093,[::1]/events?partitions=6&Retention=7D&group=g\n")
    assert (url.servers, url.topic, url.group) == (("one:9093", "[::1]:9092"), "events", "g")
    assert (url.partitions, url.replication, url.retention_ms) == (6, None, 604_800_000)
    assert (url.user, url.password) == ("me", "a/b+c")


def test_a_password_means_tls_unless_the_url_says_otherwise():
    assert KafkaUrl.parse("kafka://me:pw@host/t").security == "SASL_SSL"
    assert KafkaUrl.parse("kafka://me:pw@host/t?security=sasl_plaintext").security == "SASL_PLAINTEXT"


def test_a_password_file_is_read_as_editors_save_it_and_never_shown(tmp_path):
    (tmp_path / "password").write_bytes(b"\xef\xbb\xbfhunter2\r\n")
    url = KafkaUrl.parse(f"kafka://me@host/t?password_file={tmp_path}/password")
    assert url.password == "hunter2"
    assert "hunter2" not in f"{url} {url!r} {client_settings(url)}"


def test_a_token_endpoint_means_oauthbearer_over_tls():
    query = (
        "token_url=https://id/v2/token?p=1&scope=api://kafka/.default&extensions=logicalCluster=lkc-1,pool=2"
    )
    url = KafkaUrl.parse(f"kafka://me:hunter2@host/t?{query}")
    assert (url.security, url.mechanism) == ("SASL_SSL", "OAUTHBEARER")
    assert (url.oauth.token_url, url.oauth.scope) == ("https://id/v2/token?p=1", "api://kafka/.default")
    settings = client_settings(url)
    assert settings["sasl_oauth_token_provider"].extensions() == {"logicalCluster": "lkc-1", "pool": "2"}
    assert "hunter2" not in f"{url} {url!r} {settings}"


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("kafka://me:hunter2@host:9092", "expected kafka://"),
        ("http://me:hunter2@host/t", "expected kafka://"),
        ("kafka://me:x/hunter2@host/t", "percent-encoded"),
        ("kafka://me:1/a?hunter2=@host/t", "percent-encoded"),
        ("kafka://me:hunter2/t", "host:port"),
        ("kafka://host:99999/t", "host:port"),
        ("kafka://host/two words", "topic's name"),
        ("kafka://host/t?password=hunter2", "unknown setting 'password'"),
        ("kafka://host/t?partitions=0", "whole number"),
        ("kafka://host/t?group=a&group=b", "exactly one value"),
        ("kafka://host/t?retention=7", "a number and a unit"),
        ("kafka://host/t?security=TLS", "security is one of"),
        ("kafka://host/t?security=SASL_SSL", "needs user:password"),
        ("kafka://me:hunter2@host/t?security=SSL", "needs a user, and security="),
        ("kafka://me@host/t?password_file=hunter2", "does not name a file"),
        (f"kafka://host/t?security=PLAINTEXT&cafile={__file__}", "cafile needs security"),
        (f"kafka://me:hunter2@host/t?cafile={__file__}", "must be unencrypted PEM"),
        ("kafka://me:hunter2@host/t?mechanism=oauthbearer", "either token_url or token_file"),
        (f"kafka://me:hunter2@host/t?token_url=https://id/t&token_file={__file__}", "either token_url or"),
        (f"kafka://me:hunter2@host/t?token_file={__file__}", "takes no user"),
        ("kafka://me@host/t?token_url=https://id/t", "needs client-id:secret"),
        ("kafka://me:hunter2@host/t?token_url=http://id/t", "only for localhost"),
        ("kafka://me:hunter2@host/t?token_url=https://me:hunter2%40id/t", "no login in it"),
        ("kafka://me:hunter2@host/t?token_url=https://[id/t", "https:// address"),
        ("kafka://me:hunter2@host/t?token_url=https://id/t&extensions=a=b%01auth=c", "name=value"),
        ("kafka://me:hunter2@host/t?token_url=https://id/t&security=SSL", "needs security=SASL_SSL"),
        ("kafka://me:hunter2@host/t?mechanism=PLAIN&scope=a", "only for mechanism=OAUTHBEARER"),
        ("kafka://me:hunter2@host/t?mechanism=AWS_MSK_IAM", "takes no user or password"),
        ("kafka://host/t?mechanism=AWS_MSK_IAM&security=SASL_PLAINTEXT", "needs security=SASL_SSL"),
    ],
)
def test_a_bad_url_names_the_cause_and_not_the_password(url, cause):
    with pytest.raises(BadInput, match=cause) as raised:
        client_settings(url)
    assert "hunter2" not in str(raised.value)
